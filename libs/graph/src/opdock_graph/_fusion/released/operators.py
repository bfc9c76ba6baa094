"""The operators and dtypes that released generators take."""

from collections.abc import Sequence

from opdock_core import Call
from opdock_graph._fusion.ops import other_dtype, other_result
from opdock_graph._fusion.ops.table import LOWERINGS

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

_MOVING = "Expand Flatten Identity Reshape Slice Split Squeeze Transpose Unsqueeze Where"
#: What an operator takes besides floats.
_BESIDES = {
    **dict.fromkeys([*_MOVING.split(), "And", "Attention", "Not", "Or", "Xor"], ("bool",)),
    **dict.fromkeys(QUANTIZED_OPS, ("int8", "uint8")),
    **dict.fromkeys(["RotaryEmbedding", "TensorScatter"], ("int64",)),
    "Cast": ("bool", "int32", "int64", "uint8"),
    "Gather": ("int32", "int64"),
    "com.microsoft.MatMulNBits": ("uint8",),
}


def declines(call: Call, *, floats: Sequence[str] = ("float32",)) -> str | None:
    """Say why a call of one of these operators cannot be fused, as `accepts` does.

    For `OPS`, `floats` may add "float16" and "bfloat16". Terms are float32 all the same: a load
    widens, and a term "to_float16" or "to_bfloat16" rounds the result of each such node.
    """
    floats = floats if call.op in OPS else ("float32",)
    reason = other_dtype(call, {*floats, *_BESIDES.get(call.op, ())} & LOWERINGS[call.op].dtypes)
    if call.op == "Gather" and call.inputs[0] and call.inputs[0].type_name != "float32":
        reason = reason or "gathers only float32"
    if call.op == "Pad" and call.attributes["mode"] != "constant":
        reason = reason or "pads only with one constant"
    if call.op == "Where" and call.inputs[1] and call.inputs[1].type_name == "bool":
        reason = reason or "chooses among floats"
    reason = reason or other_result(call, floats if call.op == "Cast" else ["float32"])
    check = LOWERINGS[call.op].check
    return reason or (check(call) if check else None)
