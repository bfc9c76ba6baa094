"""A call of each of ONNX Runtime's own operators, which ONNX's suite does not have."""

import numpy as np

from one_node import codes, normal

f32, i32, u8 = np.float32, np.int32, np.uint8


def _quantized(*shape, scale=0.02):
    return codes(u8, *shape), f32(scale), u8(100)


_X, _ROW, _OUTPUT = normal(2, 3, 8), normal(8), (f32(0.0371), u8(90))
_IDS, _MASK = i32([[1, 6, 2], [0, 0, 3]]), i32([[1, 0, 1], [1, 1, 0]])
_COLUMNS = codes(u8, 8, 24), np.abs(normal(24)) / 200, codes(u8, 24)
_CACHE = normal(2, 1, 2, 4, 32)

_IMAGE, _FILTERS = normal(2, 5, 5, 4), normal(6, 4, 3, 3)
_GROUPS, _SLOPES = {"activation": 1, "groups": 2}, {"alpha": 0.3, "beta": 0.6}
_TABLES = codes(u8, 7, 8), codes(u8, 5, 8), None, codes(u8, 8), codes(u8, 8, seed=1)
_CODING = [[x, x, None, x, x] for x in (f32(0.02), u8(100))]

_CASES = {
    "Attention": ([_X, normal(8, 24) / 3, normal(24), _MASK], {"num_heads": 2}),
    "BiasAdd": ([_X, _ROW, -_X], {}),
    "BiasGelu": ([_X, _ROW], {}),
    "BiasSplitGelu": ([_X, _ROW], {}),
    "CDist": ([normal(3, 4), normal(5, 4)], {}),
    "CausalConvWithState": ([_X, normal(3, 1, 4)], {}),
    "DequantizeLinear": (_quantized(2, 3), {}),
    "DynamicQuantizeMatMul": ([_X, *_COLUMNS], {}),
    "EmbedLayerNormalization": ([_IDS, None, normal(7, 8), normal(5, 8), None, _ROW, _ROW], {}),
    "ExpandDims": ([_X, i32(1)], {}),
    "FastGelu": ([_X, _ROW], {}),
    "FusedConv": ([normal(2, 4, 5, 5), normal(6, 4, 3, 3), normal(6)], {"activation": "Relu"}),
    "FusedGemm": ([normal(3, 4), normal(4, 5)], {"activation": "Relu"}),
    "FusedMatMul": ([_X, normal(2, 5, 8)], {"transB": 1, "alpha": 0.25}),
    "GatedAdd": ([_X, -_X, normal(2, 3, 1)], {}),
    "GatedRMSNorm": ([_X, normal(4), -_X], {}),
    "GatherBlockQuantized": (
        [codes(u8, 6, 32), np.int64([5, 0]), normal(6, 4)],
        {"block_size": 16},
    ),
    "GatherND": ([_X, i32([[1, 2]])], {}),
    "Gelu": ([_X], {}),
    "GemmFastGelu": ([_X, normal(8, 4)], {}),
    "GridSample": ([_IMAGE, normal(2, 3, 3, 2)], {}),
    "GroupNorm": ([_IMAGE, normal(4), -normal(4)], _GROUPS),
    "GroupQueryAttention": (
        [normal(1, 3, 256), None, None, *_CACHE, i32([6]), i32(7)],
        {"num_heads": 4, "kv_num_heads": 2, "num_outputs": 3},
    ),
    "LinearAttention": ([_X] * 3, {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}),
    "LinearAttentionGate": ([_X, _ROW, -_ROW], {}),
    "MatMulBnb4": (
        [_X, codes(u8, 16), normal(2)],
        {"K": 8, "N": 4, "block_size": 16, "quant_type": 1},
    ),
    "MatMulIntegerToFloat": ([codes(u8, 3, 8), _COLUMNS[0], f32(0.02), _COLUMNS[1]], {}),
    "MatMulNBits": (
        [normal(2, 48), codes(u8, 5, 3, 8), normal(15) / 16],
        {"K": 48, "N": 5, "block_size": 16},
    ),
    "MultiHeadAttention": ([_X, _X[::-1], -_X, None, _MASK], {"num_heads": 2}),
    "NhwcConv": ([_IMAGE, normal(6, 3, 3, 4)], {}),
    "NhwcFusedConv": ([_IMAGE, _FILTERS], {"activation": "Relu"}),
    "NhwcMaxPool": ([codes(u8, 2, 5, 5, 4)], {"kernel_shape": [2, 2]}),
    "Pad": ([_ROW, np.int64([1, 2])], {}),
    "QAttention": (
        [codes(u8, 2, 3, 8), _COLUMNS[0], normal(24), f32(0.001), _COLUMNS[1], _MASK],
        {"num_heads": 2},
    ),
    "QEmbedLayerNormalization": ([_IDS, None, *_TABLES, _MASK, *_CODING[0], *_CODING[1]], {}),
    "QGemm": ([*_quantized(2, 4), *_quantized(4, 3), None, *_OUTPUT], {}),
    "QLinearAdd": ([*_quantized(2, 9), *_quantized(9, scale=0.013), *_OUTPUT], {}),
    "QLinearAveragePool": ([*_quantized(2, 3, 4, 5), *_OUTPUT], {"kernel_shape": [2, 2]}),
    "QLinearConcat": ([*_OUTPUT, *_quantized(2, 3), *_quantized(2, 4, scale=0.01)], {"axis": 1}),
    "QLinearConv": ([*_quantized(2, 4, 5, 5), *_quantized(6, 4, 1, 1), *_OUTPUT], {}),
    "QLinearGlobalAveragePool": ([*_quantized(2, 3, 4, 5), *_OUTPUT], {}),
    "QLinearLeakyRelu": ([*_quantized(9), *_OUTPUT], {"alpha": 0.3}),
    "QLinearMatMul": ([*_quantized(2, 4), *_quantized(4, 3), *_OUTPUT], {}),
    "QLinearMul": ([*_quantized(2, 9), *_quantized(9), *_OUTPUT], {}),
    "QLinearSigmoid": ([*_quantized(9), *_OUTPUT], {}),
    "QLinearSoftmax": ([*_quantized(2, 9), f32(1 / 256), u8(0)], {"opset": 13}),
    "QLinearWhere": ([_ROW > 0, *_quantized(2, 8), *_quantized(8, scale=0.013), *_OUTPUT], {}),
    "QuantizeLinear": ([_X, f32(0.02), u8(100)], {}),
    "QuickGelu": ([_X], {}),
    "Range": ([i32(1), i32(5)], {}),
    "RotaryEmbedding": ([_X, np.int64([4]), np.cos(normal(12, 4)), np.sin(normal(12, 4))], {}),
    "ScaledSiLU": ([_X], {"alpha": 0.3}),
    "SimplifiedLayerNormalization": ([_X, _ROW], {}),
    "SkipGroupNorm": ([_IMAGE, normal(4), -normal(4), normal(2, 4)], _GROUPS),
    "SkipLayerNormalization": ([_X, _X[::-1], _ROW, -_ROW], {}),
    "SkipSimplifiedLayerNormalization": ([_X, _X[::-1], _ROW], {}),
    "TransposeMatMul": ([_X, _X], {"transB": 1}),
    "Trilu": ([_X], {}),
    "Unique": ([i32([2, 1, 1, 3])], {}),
}
#: Inputs and attributes, by operator.
CONTRIB_CASES = {f"com.microsoft.{op}": case for op, case in _CASES.items()}
CONTRIB_CASES |= {
    "Affine": ([_X], _SLOPES),
    "Crop": ([_IMAGE], {"border": [1, 0, 1, 2]}),
    "DynamicSlice": ([_X, np.int64([1]), np.int64([2])], {}),
    "ImageScaler": ([_IMAGE], {"bias": [1.0, 2.0, 3.0, 4.0, 5.0]}),
    "MemcpyFromHost": ([_X], {}),
    "MemcpyToHost": ([_X], {}),
    "ParametricSoftplus": ([_X], _SLOPES),
    "Scale": ([_X], {"scale": 0.3}),
    "ScaledTanh": ([_X], _SLOPES),
    "SimplifiedLayerNormalization": _CASES["SimplifiedLayerNormalization"],
}
