"""Lay out a program's intermediate values in one block, sharing memory by lifetime."""

from collections.abc import Sequence

from opdock_graph._fusion.attention_chains import Stage
from opdock_graph._fusion.expressions import Buffer
from opdock_graph._fusion.loop_order import Estimate
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import Reasoner

_ALIGNMENT = 64


def _buffers(stage: Stage) -> list[Buffer]:
    views = (view for x, target in stage.stores for view in (target, *x.expr.all_views()))
    touched, passed = dict.fromkeys(view.buffer for view in views), stage.passed
    return [b for b in touched if b.position is None and not b.is_constant and b not in passed]


def lay_out(stages: Sequence[Stage], estimate: Estimate) -> tuple[dict[Buffer, Dim], Dim]:
    """Return each buffer's offset, and the size of the whole.

    Buffers take turns in slots. A slot is as large as its largest buffer, whatever the sizes are.
    """
    used = list(map(_buffers, stages))
    last = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    slot_of: dict[Buffer, int] = {}
    sizes: list[dict[Dim, None]] = []
    free: list[int] = []

    def misfit(slot: int, nbytes: Dim) -> float:
        have, need = max(map(estimate, sizes[slot])) + 1, estimate(nbytes) + 1
        return max(have / need, need / have)

    for index, buffers in enumerate(used):
        for buffer in (buffer for buffer in buffers if buffer not in slot_of):
            nbytes = buffer.count * buffer.itemsize
            # Of slots that fit equally, the one that was freed last is likeliest to be in cache.
            slot = min(reversed(free), key=lambda slot: misfit(slot, nbytes), default=len(sizes))
            if slot in free:
                free.remove(slot)
            else:
                sizes.append({})
            slot_of[buffer], sizes[slot][nbytes] = slot, None
        free += [slot_of[buffer] for buffer in buffers if last[buffer] == index]
    starts: list[Dim] = [0]
    for candidates in sizes:
        largest: Dim = 0
        for nbytes in candidates:
            largest = Reasoner().maximum(largest, nbytes)
        starts.append(starts[-1] + (largest + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT)
    return {buffer: starts[slot] for buffer, slot in slot_of.items()}, starts[-1]
