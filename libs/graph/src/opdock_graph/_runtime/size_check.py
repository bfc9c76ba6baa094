"""Refuse a node whose result dwarfs its inputs, as broadcasting or an outer product can make it.

A kernel checks the sizes that come from its attributes and its data. Those that come from shapes
are checked here, when the shapes change, so that no call of a kernel pays for it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock_core import Call, OpdockError
from opdock_core.planning import Target, check_bytes, max_bytes, signal_error
from opdock_graph._shapes.facts import Fact

#: No smaller result is worth a shape rule's time.
_HARMLESS_BYTES = 1 << 30
#: But many results as large as such an input add up.
_LARGE_BYTES = 16 << 20
#: No limit is lower than this.
_MIN_LIMIT = 1 << 20


def check_result_size(target: Target, call: Call, label: str, inputs: Sequence[Any]) -> None:
    arrays = [x for x in inputs if type(x) is np.ndarray]
    most = 8
    for x in arrays:
        if not (count := x.size):
            # A kernel may still make indices, or sums, along the other axes.
            count = math.prod(filter(None, x.shape))
            check_bytes(count, f"In node {label!r}, a row of an input of shape {list(x.shape)}")
        most *= count + 1
    if most <= _MIN_LIMIT:
        return
    largest = max(x.nbytes for x in arrays)
    if largest < _LARGE_BYTES and most <= min(_HARMLESS_BYTES, max_bytes()):
        return
    from opdock_graph._shapes.rules import SHAPES
    from opdock_graph._tracing.builder import infer_call

    if call.op not in SHAPES or len(arrays) < sum(x is not None for x in inputs):
        return
    facts = [None if x is None else Fact(x.dtype, x.shape) for x in inputs]
    try:
        results = infer_call(target, call, facts)
    except (ValueError, OpdockError):
        if signal_error():
            raise
        return  # The kernel says what is wrong.
    for fact in results:
        if fact.count and fact.dtype is not None:
            what = f"In node {label!r}, the result of {call.op}, {fact.spec},"
            check_bytes(fact.count * fact.dtype.itemsize, what)
