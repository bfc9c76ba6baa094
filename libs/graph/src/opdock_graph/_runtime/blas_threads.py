"""Hold the BLAS that NumPy calls to a session's `threads`, for as long as a kernel runs.

BLAS has one setting for the whole process. While several kernels run, the lowest limit holds.
"""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock_core import CPU, Kernel
from opdock_core.planning import ForkSafeLock, Target

_Run: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
#: The operators whose kernels in the array library multiply matrices.
_MULTIPLYING = {
    *("AffineGrid", "Attention", "CausalConvWithState", "Conv", "ConvInteger", "ConvTranspose"),
    *("DeformConv", "Det", "DynamicQuantizeLSTM", "Einsum", "GRU", "Gemm", "GroupedMatMul"),
    *("Inverse", "LSTM", "LinearAttention", "LinearClassifier", "LinearRegressor", "MatMul"),
    *("MatMulInteger", "QLinearConv", "QLinearMatMul", "RNN", "SVMClassifier", "SVMRegressor"),
    "Solve",
}
#: BLAS starts no thread for inputs that are smaller than this.
_MIN_ELEMENTS = 1024
_LOCK = ForkSafeLock()
#: The limit of each kernel that is running.
_LIMITS: dict[object, int] = {}
#: While a limit holds, what each library's setting was before.
_SAVED: dict[Any, int] = {}


def limited(
    target: Target, op: str, kernel: Kernel | None, inputs: Sequence[Any]
) -> Callable[[_Run], _Run]:
    """Return a decorator for the runs of a kernel on such inputs. Most stay as they are."""
    threads = target.threads
    if threads is None or target.device.device_type != CPU:
        return lambda run: run
    # Nothing is known of a third party's kernel, or of a body.
    if kernel is not None and kernel.plugin == "opdock-cpu":
        is_large = sum(x.size for x in inputs if type(x) is np.ndarray) >= _MIN_ELEMENTS
        if not (is_large and kernel.engine == "NUMPY" and op.rpartition(".")[2] in _MULTIPLYING):
            return lambda run: run
    return lambda run: functools.partial(_run_limited, threads, run)


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _run_limited(threads: int, run: _Run, inputs: Sequence[Any]) -> Sequence[Any]:
    key = object()
    try:
        _LIMITS[key] = threads
        _apply()
        return run(inputs)
    finally:
        _LIMITS.pop(key, None)
        _apply()


def _apply() -> None:
    """Bring each library's setting in line with the limits. It may stop at any point."""
    with _LOCK:
        least = min(_LIMITS.copy().values(), default=None)
        for library in _libraries():
            current = library.get_num_threads() or 1
            own = _SAVED.setdefault(library, current)
            if (wanted := min(own, least or own)) != current:
                library.set_num_threads(wanted)
        if least is None:
            _SAVED.clear()


if hasattr(os, "register_at_fork"):
    # The kernels of other threads do not end in the child.
    os.register_at_fork(after_in_child=_LIMITS.clear)
