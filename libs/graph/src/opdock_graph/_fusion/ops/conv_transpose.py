"""ConvTranspose: output j * stride + p is a convolution, at j, with every stride-th tap from p."""

import itertools
import math
import operator
from collections.abc import Sequence

import attrs

from opdock_core import Call
from opdock_graph._fusion.expressions import View, constant
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.matmul_formats import Depthwise, Panels
from opdock_graph._fusion.ops.convolution import by_channel, offsets_of, taps_of
from opdock_graph._fusion.ops.matmul import contract
from opdock_graph._fusion.ops.table import LoweringContext, lowers
from opdock_graph._fusion.ops.windows import under_tap, with_border
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._fusion.weights import is_fixed
from opdock_graph._shapes.rules.nn import Window, transposed_windows
from opdock_kernel.classes import frozen

#: With fewer outputs than this, the last axis's phases are columns too.
_MIN_OUTPUTS = 16


def _is_dense(call: Call) -> str | None:
    return None if set(call.attributes["dilations"] or [1]) == {1} else "takes no dilation"


@frozen
class _Phases:
    """Neighbouring values of p, out of `stride`, that have as many taps."""

    first: int
    count: int
    taps: int
    stride: int


def _phases(taps: int, stride: int) -> list[_Phases]:
    """Group the phases of a transposed convolution by their number of taps.

    Filling up the shorter phases with zeros would waste work, and turn infinities into NaN.
    """
    fewer, longer = divmod(taps, stride)
    both = _Phases(0, longer, fewer + 1, stride), _Phases(longer, stride - longer, fewer, stride)
    return [run for run in both if run.count]


@lowers("ConvTranspose", check=_is_dense, needs=[Panels], cost="costly")
def _conv_transpose(ctx: LoweringContext, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    schedule, r, groups = ctx.schedule, ctx.schedule.reasoner, ctx.attributes["group"]
    cuts = transposed_windows(r, x.shape[2:], w.shape[2:], dict(ctx.attributes))
    counts = [-(-r.integer(cut.taps) // cut.stride) for cut in cuts]
    windows = [
        Window(n, 1, 1, n - 1, n - 1, (cut.before + cut.count + cut.stride - 1) // cut.stride)
        for n, cut in zip(counts, cuts, strict=True)
    ]
    padded, outputs = with_border(schedule, x, windows, 0.0), w.shape[1]
    w = schedule.reshape(schedule.materialize(w), [groups, w.shape[0] // groups, *w.shape[1:]])
    sizes = [(window.count, cut.stride) for window, cut in zip(windows, cuts, strict=True)]
    stored = schedule.allocate([x.shape[0], *itertools.chain(*sizes), groups, outputs])
    for phases in itertools.product(*(_phases(r.integer(cut.taps), cut.stride) for cut in cuts)):
        part = stored
        for axis, run in enumerate(phases, 1):
            part = part.sliced(2 * axis, run.first, run.count)
        _store_phases(schedule, part, padded, windows, w, bias, phases)
    whole = schedule.reshape(stored, [x.shape[0], *map(math.prod, sizes), ctx.shape[1]])
    for axis, cut in enumerate(cuts, 1):
        whole = whole.sliced(axis, cut.before, cut.count)
    return whole.permuted([0, len(cuts) + 1, *range(1, len(cuts) + 1)])


def _by_phase(w: Tensor, phases: Sequence[_Phases]) -> Tensor:
    """Return the weights as `contract` takes them.

    Each spatial axis becomes two: the phases, and the taps, last first.
    """
    offset, strides, sizes = w.view.offset, list(w.view.strides[:3]), list(w.shape[:3])
    for step, run in zip(w.view.strides[3:], phases, strict=True):
        offset += ((run.taps - 1) * run.stride + run.first) * step
        strides += [-step * run.stride * (run.taps > 1), step * (run.count > 1)]
        sizes += [run.taps, run.count]
    w = Tensor.of(View(w.view.buffer, offset, tuple(strides)), sizes)
    lead = [axis for phase in range(4, len(sizes), 2) for axis in (None, phase)]
    return w.permuted([None, *lead, 0, None, *range(3, len(sizes), 2), 1, 2])


def _store_phases(
    schedule: Schedule,
    part: Tensor,
    padded: Tensor,
    windows: Sequence[Window],
    w: Tensor,
    bias: Tensor | None,
    phases: Sequence[_Phases],
) -> None:
    """Compute a part, whose axes are the batch, each j and p, the group and its outputs."""
    r, rank, (groups, inputs, outputs) = schedule.reasoner, len(part.shape), w.shape[:3]
    bias = bias and schedule.reshape(schedule.repeatable(bias), [groups, outputs])
    if not all(run.taps for run in phases):
        schedule.store((bias or Tensor(constant(0), ())).broadcast(part.shape, r), part)
        return
    b, pairs = _by_phase(w, phases), list(zip(windows, phases, strict=True))
    corner = under_tap(
        padded, windows, [r.integer(each.taps) - run.taps for each, run in pairs]
    ).view
    spatial = (s for stride in corner.strides[2:] for s in (stride, 0))
    rows = View(
        corner.buffer, corner.offset, (corner.strides[0], *spatial, inputs * (groups != 1), 0)
    )
    shorter = [attrs.evolve(window, taps=run.taps) for window, run in pairs]
    if groups != 1 and inputs == outputs == 1 and schedule.capabilities.has(Depthwise):
        b = b.permuted([*range(rank - 2), None, *range(rank - 1, len(b.shape) - 2), rank - 2])
        result = by_channel(
            schedule, part.shape, rank - 2, rows, offsets_of(schedule, padded, shorter), b
        )
    else:
        if groups == 1 and is_fixed(b) and schedule.estimate(outputs) < _MIN_OUTPUTS:
            part, b, bias = _with_phases_as_columns(schedule, part, b, bias)
        result = contract(
            schedule, part.shape, rank - 1, rows, *taps_of(schedule, padded, shorter, inputs), b
        )
    schedule.store(schedule.elementwise(operator.add, result, bias) if bias else result, part)


def _with_phases_as_columns(
    schedule: Schedule, part: Tensor, b: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Join the last axis's phases to the outputs. In the result they are neighbours already."""
    (*outer, count, _, outputs), last = part.shape, len(b.shape) - 1
    b = b.permuted([*range(len(outer)), None, *range(len(outer) + 1, last), len(outer), last])
    if outputs != 1:
        b = schedule.weights.computed([b], "dense", b.shape, b.dtype, lambda array: array)
    bias = bias and bias.broadcast([count, outputs], schedule.reasoner)
    return (
        schedule.reshape(part, [*outer, 1, 1, count * outputs]),
        schedule.reshape(b, [*b.shape[:-2], count * outputs]),
        bias and schedule.reshape(bias, [count * outputs]),
    )
