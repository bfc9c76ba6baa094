"""Each operator, as expressions on a schedule."""

import importlib
import pkgutil
from collections.abc import Sequence

from opdock_core import Call, dtype_code
from opdock_graph._fusion.ops.table import LOWERINGS

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

#: Operators on floats whose loops have a `Product`.
PRODUCT_OPS = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul"])
#: Operators whose loops load or store 8- and 16-bit integers, which terms hold as floats.
QUANTIZED_OPS = frozenset(
    ["DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "QuantizeLinear"]
)
#: Operators of language models. They need all that the other sets do, and also `Lookup.op`,
#: the term "scatter" and `Product.bits`.
DECODER_OPS = frozenset(
    ["Attention", "RotaryEmbedding", "TensorScatter", "com.microsoft.MatMulNBits"]
)
_OPS = """
Abs Add And AveragePool BatchNormalization Cast Ceil Clip Concat ConstantOfShape Div Elu
EluGradient Equal Erf Exp Expand Flatten Floor Gather Gelu GlobalAveragePool GlobalMaxPool
Greater GreaterOrEqual HardSigmoid HardSwish Identity InstanceNormalization IsNaN
LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Max MaxPool Mean Min Mish Mul
Neg Not Or PRelu Pad Pow RMSNormalization Reciprocal ReduceL1 ReduceL2 ReduceMax
ReduceMean ReduceMin ReduceSum ReduceSumSquare Relu ReluGradient Reshape Round Selu
Sigmoid SigmoidGradient Slice Softmax Softplus Split Sqrt Squeeze Sub Sum Swish Tanh
TanhGradient Transpose Unsqueeze Where Xor
"""
#: Operators on floats that need no product. Generators register these sets whole, so none may grow.
OPS = frozenset(_OPS.split())


def declines(call: Call, *, floats: Sequence[str] = ("float32",)) -> str | None:
    """Say why a call of one of these operators cannot be fused, as `accepts` does.

    For `OPS`, `floats` may add "float16" and "bfloat16". Terms are float32 all the same: a load
    widens, and a term "to_float16" or "to_bfloat16" rounds the result of each such node.
    """
    entry = LOWERINGS[call.op]
    floats = floats if call.op in OPS else ("float32",)
    dtypes = [name for kind in entry.dtypes for name in (floats if kind == "float32" else [kind])]
    specs = (x for i, x in enumerate(call.inputs) if x and not call.schema.input(i).host)
    if any(spec.type_name not in dtypes for spec in specs):
        return f"takes {' or '.join(dtypes)}"
    if call.op == "Cast" and call.attributes["to"] not in map(dtype_code, floats):
        return f"casts only to {' or '.join(floats)}"
    return entry.check(call) if entry.check else None
