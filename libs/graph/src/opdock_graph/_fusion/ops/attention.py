"""Attention as two matmuls around a softmax, and rotary positions.

Tensors here have the axes batch, head of keys, head of queries within it, token and channel.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

from opdock_core import Call, dtype_code
from opdock_graph._fusion.expressions import FLOAT, Expr, View, call
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.library_calls import add_call
from opdock_graph._fusion.matmul_formats import Panels
from opdock_graph._fusion.ops.layout import concatenated, gathered
from opdock_graph._fusion.ops.matmul import matmul_of_values
from opdock_graph._fusion.ops.reductions import softmax
from opdock_graph._fusion.ops.table import SINGLES, LoweringContext, lowers
from opdock_graph._fusion.schedule import Schedule
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner

_WITHIN_FLOAT32 = (None, *map(dtype_code, ("float16", "bfloat16", "float32")))
#: No sequence is as long, and sums of it still fit a word.
_WIDEST_WINDOW = 1 << 48
_MAX_FUSED_HEAD = 512
_BY_TOKEN = [0, 3, 1, 2, 4]


def _heads(schedule: Schedule, x: Tensor, count: int | None) -> Tensor:
    """Return (batch, heads, tokens, size), with a fixed number of heads."""
    r, x = schedule.reasoner, x if _has_bias(schedule, x) else schedule.repeatable(x)
    if count is None or len(x.shape) == 4:
        return x.broadcast([x.shape[0], r.integer(x.shape[1]), *x.shape[2:]], r)
    size = r.integer(x.shape[2]) // count
    x = x.broadcast([*x.shape[:2], count * size], r)
    return schedule.reshape(x, [*x.shape[:2], count, size]).permuted([0, 2, 1, 3])


def _terms(x: Tensor) -> list[Tensor]:
    """Return the stored tensors that `x` adds up; or none, if it is anything but their sum."""

    def loaded(expr: Expr) -> Expr:
        return expr.arguments[0] if expr.op == "cast" and expr.dtype == FLOAT else expr

    parts = [*map(loaded, x.expr.arguments)] if x.expr.op == "+" and x.axis is None else []
    is_sum = all(part.op == "load" and part.dtype in SINGLES for part in parts)
    return [Tensor(part, x.shape) for part in parts] if is_sum else []


def _has_bias(schedule: Schedule, x: Tensor) -> bool:
    """Whether it is a projection whose bias a kernel for attention can add as it reads it."""
    return bool(schedule.capabilities.library_dtypes and _terms(schedule.latest(x)))


def _grouped(schedule: Schedule, x: Tensor, groups: Dim) -> Tensor:
    return schedule.reshape(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])


def _is_plain(node: Call) -> str | None:
    given, (past_key, past_value, lengths) = node.attributes, node.inputs[4:]
    if lengths or any(node.wanted[3:]):
        return "takes no nonpad_kv_seqlen, and gives no scores"
    if given["softmax_precision"] not in _WITHIN_FLOAT32:
        return "computes the softmax in float32"
    if not math.isfinite(given["scale"] or 1):
        return "takes only a finite scale"
    counts = given["q_num_heads"], given["kv_num_heads"], given["kv_num_heads"]
    stated = (
        x.shape[1] == count
        for x, count in zip(node.inputs, counts, strict=False)
        if count and x and x.shape and x.ndim == 4
    )
    is_valid = (
        all(stated)
        and bool(past_key) == bool(past_value)
        and given["qk_matmul_output_mode"] in range(4)
        and min(given["left_window_size"], given["right_window_size"]) >= -1
    )
    return None if is_valid else "needs attributes and a past that agree with the inputs"


@lowers(
    "Attention",
    dtypes=frozenset(["float32", "bool"]),
    check=_is_plain,
    needs=[Panels],
    library_dtypes=SINGLES | {"bool"},
)
def _attention(
    ctx: LoweringContext,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *cache: Tensor | None,
) -> list[Tensor]:
    schedule, given, is_packed = ctx.schedule, ctx.attributes, len(q.shape) == 3
    q = _heads(schedule, q, given["q_num_heads"])
    k, v = (_heads(schedule, x, given["kv_num_heads"]) for x in (k, v))
    past, groups = 0 if cache[0] is None else cache[0].shape[2], k.shape[1]
    present = [_extended(ctx, output, cache[output - 1], x) for output, x in ((1, k), (2, v))]
    k, v = (x.broadcast([x.shape[0], groups, *x.shape[2:]], schedule.reasoner) for x in present)
    shape = [*q.shape[:3], k.shape[2]]
    q, k, v = (_grouped(schedule, x, groups) for x in (q, k, v))

    left, right = given["left_window_size"], 0 if given["is_causal"] else given["right_window_size"]
    if schedule.capabilities.library_dtypes and 0 not in (q.shape[4], shape[3]):
        if all(schedule.reasoner.at_least(_MAX_FUSED_HEAD, x.shape[4]) for x in (q, v)):
            y = _in_one_call(ctx, [q, k, v], mask, shape, past=past, left=left, right=right)
            return [
                schedule.reshape(y.permuted(_BY_TOKEN) if is_packed else y, ctx.shape),
                *present,
            ]

    scores = matmul_of_values(schedule, q, k.permuted([0, 1, 2, 4, 3]))
    scores = _scaled(ctx, schedule.reshape(scores, [*q.shape[:4], shape[3]]), q.shape[4])
    if mask is not None:
        scores = _masked(schedule, scores, mask, shape)
    if max(left, right) >= 0:
        scores = _hidden(schedule, scores, _band(schedule, shape[2], shape[3], past, left, right))
    shares, peak = softmax(schedule, scores, 4)
    shares = schedule.elementwise(
        lambda x, peak: call("where", call("==", peak, -math.inf), 0, x), shares, peak
    )

    y = schedule.reshape(matmul_of_values(schedule, shares, v), [*q.shape[:4], v.shape[4]])
    if is_packed:
        y = y.permuted(_BY_TOKEN)
    elif q.shape[2] != 1:
        # Joining the heads takes a copy, so it has the order that is likeliest to be wanted next.
        y = schedule.materialize(y, _BY_TOKEN)
    return [schedule.reshape(y, ctx.shape), *present]


def _in_one_call(
    ctx: LoweringContext,
    qkv: list[Tensor],
    mask: Tensor | None,
    shape: Sequence[Dim],
    **window: Any,
) -> Tensor:
    """The scores are never stored."""
    schedule, r, (q, k, v) = ctx.schedule, ctx.schedule.reasoner, qkv
    sizes = [r.integer(x.shape[4]) for x in (q, v)]
    ends = [(q.shape[3], sizes[0]), (k.shape[3], sizes[0]), (k.shape[3], sizes[1])]
    terms: list[Sequence[Tensor | None]] = [
        _terms(schedule.latest(x)) or (schedule.materialize(x), None) for x in qkv
    ]
    spread = [
        [x and x.broadcast([*q.shape[:3], *end], r) for x in pair]
        for pair, end in zip(terms, ends, strict=True)
    ]
    hides = mask is not None and mask.dtype == "bool"
    if mask is not None:
        if hides:
            mask = schedule.elementwise(lambda x: call("where", x, 0.0, -math.inf), mask)
        mask = _spread_mask(schedule, schedule.materialize(mask), shape, q.shape[1])
    given = ctx.attributes
    return add_call(
        schedule,
        "attention",
        schedule.allocate([*q.shape[:4], sizes[1]], _BY_TOKEN, ctx.dtype),
        [*(pair[0] for pair in spread), *(pair[1] for pair in spread), mask],
        scale=1 / math.sqrt(sizes[0]) if given["scale"] is None else given["scale"],
        softcap=given["softcap"],
        mask_hides=hides,
        past=window["past"],
        **{side: min(window[side], _WIDEST_WINDOW) for side in ("left", "right")},
    )


def _extended(ctx: LoweringContext, output: int, past: Tensor | None, new: Tensor) -> Tensor:
    if past is None:
        return new
    shape = [*new.shape[:2], past.shape[2] + new.shape[2], new.shape[3]]
    whole = ctx.place(output) or ctx.schedule.allocate(shape, dtype=past.dtype)
    return concatenated(ctx.schedule, [past, new], 2, whole)


def _scaled(ctx: LoweringContext, scores: Tensor, size: Dim) -> Tensor:
    scale, cap = ctx.attributes["scale"], ctx.attributes["softcap"]
    if scale is None:
        scale = 1 / math.sqrt(max(ctx.schedule.reasoner.integer(size), 1))
    if cap > 0:
        return ctx.schedule.elementwise(lambda x: call("tanh", x * scale / cap) * cap, scores)
    return ctx.schedule.elementwise(lambda x: x * scale, scores)


def _masked(schedule: Schedule, scores: Tensor, mask: Tensor, shape: Sequence[Dim]) -> Tensor:
    spread = _spread_mask(schedule, mask, shape, scores.shape[1])
    if mask.dtype == "bool":
        return _hidden(schedule, scores, spread)
    return schedule.elementwise(operator.add, scores, spread)


def _spread_mask(schedule: Schedule, mask: Tensor, shape: Sequence[Dim], groups: Dim) -> Tensor:
    """Return the attention mask with the axes of the scores.

    `shape` is that of the scores, with one axis of heads. Keys past the mask are hidden.
    """
    r, is_bool = schedule.reasoner, mask.dtype == "bool"
    shown = f"[{','.join(map(r.show, mask.shape))}]"
    if mask.shape and not r.at_least(mask.shape[-1], shape[3]):
        border = [*[(0, 0)] * len(mask.shape[1:]), (0, shape[3] - mask.shape[-1])]
        mask = schedule.elementwise(lambda x: x.cast(FLOAT), mask) if is_bool else mask
        mask = schedule.padded(mask, border, 0.0 if is_bool else -math.inf, None)
    pairs = zip(reversed(mask.shape), reversed(shape), strict=False)
    if len(mask.shape) > 4 or not all(r.equal(m, n) or r.equal(m, 1) for m, n in pairs):
        wanted = ",".join(map(r.show, shape))
        raise ValueError(f"attn_mask has the shape {shown}, but must broadcast to [{wanted}].")
    mask = (schedule.repeatable(mask)).broadcast(shape, r)
    return _grouped(schedule, mask, groups)


def _hidden(schedule: Schedule, scores: Tensor, visible: Tensor) -> Tensor:
    """Return the scores with the keys that are not visible masked out.

    `visible` holds booleans, or ones and zeros.
    """

    def formula(x: Expr, flag: Expr) -> Expr:
        return call("where", flag if visible.dtype == "bool" else call("!=", flag, 0), x, -math.inf)

    return schedule.elementwise(formula, scores, visible)


def _band(schedule: Schedule, queries: Dim, keys: Dim, past: Dim, left: int, right: int) -> Tensor:
    """Return 1 where a query sees a key. Each row is the one before, moved along by one."""
    line, own, general = schedule.allocate([queries + keys + 2]), queries + past, Reasoner()
    first = 0 if left < 0 else general.maximum(own - min(left, _WIDEST_WINDOW), 0)
    stop = queries + keys
    stop = stop if right < 0 else general.minimum(own + min(right, _WIDEST_WINDOW) + 1, stop)
    schedule.fill(line, 0.0)
    schedule.fill(line.sliced(0, first, stop - first), 1.0)
    strides = -1 if queries != 1 else 0, 1 if keys != 1 else 0
    return Tensor.of(View(line.view.buffer, queries, strides), [queries, keys])


def _has_tables(node: Call) -> str | None:
    ranks = [x.ndim for x in node.inputs[1:] if x]
    return (
        None if ranks in ([3, 3], [2, 2, 2]) else "takes tables of rank 3, or 2 with position_ids"
    )


@lowers(
    "RotaryEmbedding", dtypes=frozenset(["float32", "int64"]), check=_has_tables, needs=["gather"]
)
def _rotary(
    ctx: LoweringContext, x: Tensor, cos: Tensor, sin: Tensor, ids: Tensor | None
) -> Tensor:
    schedule, r, given = ctx.schedule, ctx.schedule.reasoner, ctx.attributes
    x = schedule.materialize(x)
    whole = ctx.place(0) or schedule.allocate(x.shape, schedule.order_of(x))
    x, y = (_heads(schedule, each, given["num_heads"]) for each in (x, whole))
    size = r.integer(x.shape[3])
    half, odd = divmod(given["rotary_embedding_dim"] or size, 2)
    if odd or not 0 <= 2 * half <= size:
        raise ValueError(f"{2 * half + odd} of a head's {size} values cannot be rotated.")
    cos, sin = (_by_token(ctx, table, ids, [x.shape[0], x.shape[2], half]) for table in (cos, sin))
    cuts = [(0, half, 2), (1, half, 2)] if given["interleaved"] else [(0, half), (half, half)]
    parts = [*(x.sliced(3, *cut) for cut in cuts), cos, sin]
    formulas = lambda a, b, c, s: c * a - s * b, lambda a, b, c, s: s * a + c * b
    for cut, formula in zip(cuts, formulas, strict=True):
        schedule.store(schedule.elementwise(formula, *parts), y.sliced(3, *cut))
    schedule.store(*(each.sliced(3, 2 * half, size - 2 * half) for each in (x, y)))
    return whole


def _by_token(
    ctx: LoweringContext, table: Tensor, ids: Tensor | None, shape: Sequence[Dim]
) -> Tensor:
    """Return a table that broadcasts over the heads. `shape` is (batch, tokens, pairs)."""
    r = ctx.schedule.reasoner
    table = table if ids is None else gathered(ctx, table, 0, ids)
    batch, *rest = table.shape
    if not (r.equal(batch, shape[0]) or r.equal(batch, 1)) or not all(
        map(r.equal, rest, shape[1:])
    ):
        found, wanted = (",".join(map(r.show, each)) for each in (table.shape, shape))
        raise ValueError(f"a cache gives the tokens the shape [{found}], but must give [{wanted}].")
    table = ctx.schedule.repeatable(table)
    return table.broadcast(shape, r).permuted([0, None, 1, 2])
