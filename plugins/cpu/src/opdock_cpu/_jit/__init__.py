"""Engine JIT: generated vector code and threads. LLVM is imported only to compile a region."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

from opdock_core import CPU, Call, DeviceUnavailableError, Registry
from opdock_core.planning import signal_error
from opdock_graph import CompileOptions, Graph, add_compiler, compiling

# NumPy takes several passes for each of the first, and one for each of the second.
_COSTLY = (
    "AveragePool BatchNormalization Conv ConvTranspose Elu EluGradient Erf Exp Gelu HardSigmoid "
    "HardSwish InstanceNormalization LayerNormalization LeakyRelu Log LogSoftmax MaxPool Mish "
    "PRelu RMSNormalization ReluGradient Selu Sigmoid SigmoidGradient Softmax Softplus Swish "
    "Tanh TanhGradient"
)
_CHEAP = "Abs Add Ceil Clip Div Floor Max Mean Min Mul Neg Reciprocal Relu Round Sqrt Sub Sum Where"
#: The fewest elements for which a lone call repays compiling and launching.
_MIN_ELEMENTS = dict.fromkeys(_COSTLY.split(), 1 << 15) | dict.fromkeys(_CHEAP.split(), 1 << 19)
_MIN_IN_BODY = 1 << 12


def register(registry: Registry) -> None:
    families = compiling.PRODUCT_OPS, compiling.QUANTIZED_OPS, compiling.DECODER_OPS
    ops = sorted(compiling.OPS.union(*families))
    add_compiler(registry, CPU, _compile, engine="JIT", ops=ops, accepts=_accepts, priority=50)


def _accepts(call: Call) -> str | None:
    return compiling.declines(call) or _too_small(call) or _obstacle()


def _too_small(call: Call) -> str | None:
    if call.by_name or call.origin == "graph":
        return None
    least = _MIN_IN_BODY if call.origin == "body" else _MIN_ELEMENTS.get(call.op)
    if least is None:
        return "gains nothing on this operator alone, and was not asked for by name"
    shapes = [spec.shape or () for spec in call.inputs if spec]
    if all(None not in shape and math.prod(shape) < least for shape in shapes):
        return f"leaves calls of fewer than {least:,} elements, unless it is asked for by name"
    return None


@functools.cache
def _obstacle() -> str | None:
    """Say why no generated code can run in this process. The user is told once."""
    try:
        from opdock_cpu._jit import pool

        pool.check()
    except (ImportError, OSError, RuntimeError, DeviceUnavailableError) as error:
        if signal_error():
            raise
        warnings.warn(
            f"Engine JIT cannot work here, so slower engines take its place: {error}\n"
            "Set OPDOCK_DISABLE_ENGINES=JIT to do without it quietly.",
            stacklevel=1,
        )
        return f"cannot work here: {error}"
    return None


def _compile(region: Graph, options: CompileOptions) -> Callable[..., Any]:
    from opdock_cpu._jit.program import compile_region

    return compile_region(region, options)
