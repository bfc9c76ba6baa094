"""ONNX Runtime's operators on quantised tensors, one at a time."""

import ml_dtypes
import numpy as np
import pytest

import opdock
from contrib import MS, check
from one_node import assert_agrees, assert_same, codes, normal, onnx_runtime

f32, i32, i8, u8 = np.float32, np.int32, np.int8, np.uint8
both_signs = pytest.mark.parametrize("dtype", [u8, i8])


def quantized(dtype, *shape, scale=0.02):
    """7-bit codes: without VNNI, ONNX Runtime's sums of two 8-bit products saturate."""
    return codes(dtype, *shape) // 2, f32(scale), dtype(9)


def output(dtype):
    return f32(0.0371), dtype(21)


@both_signs
@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (11, 1), (11, None)])
def test_softmax(dtype, opset, axis):
    inputs = *quantized(dtype, 2, 3, 4, scale=0.05), f32(1 / 256), dtype(np.iinfo(dtype).min)
    attributes = {"opset": opset} | ({} if axis is None else {"axis": axis})
    assert_agrees(MS + "QLinearSoftmax", *inputs, **attributes)


@both_signs
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"channels_last": 1, "strides": [2, 1]},
        {"pads": [1, 0, 1, 1]},
        {"pads": [1, 0, 1, 1], "count_include_pad": 1},
        {"strides": [2, 2], "ceil_mode": 1},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ],
    ids=str,
)
def test_average_pool(dtype, attributes):
    inputs = *quantized(dtype, 2, 4, 6, 5), *output(dtype)
    check("QLinearAveragePool", *inputs, kernel_shape=[3, 2], **attributes)


def test_a_window_counts_nothing_past_the_padding():
    inputs = u8([[[10, 20, 30]]]), f32(1), u8(0), f32(1), u8(0)
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    check("QLinearAveragePool", *inputs, expected=[u8([[[15, 30]]])], **window)
    assert onnx_runtime(MS + "QLinearAveragePool", *inputs, **window)[0].tolist() == [[[15, 15]]]


@both_signs
def test_where(dtype):
    operands = *quantized(dtype, 2, 5), *quantized(dtype, 5, scale=0.013)
    check("QLinearWhere", normal(3, 1, 5) > 0, *operands, *output(dtype))


@pytest.mark.parametrize("channels_last", [0, 1])
def test_conv(channels_last):
    inputs = *quantized(u8, 2, 4, 5, 4), *quantized(i8, 6, 2, 3, 3, scale=0.002), *output(u8)
    check("QLinearConv", *inputs, i32(range(6)), group=2, channels_last=channels_last)


def test_matmul_means_what_the_standard_one_does():
    inputs = *quantized(u8, 2, 4), *quantized(u8, 4, 3), *output(u8)
    check("QLinearMatMul", *inputs, expected=onnx_runtime("QLinearMatMul", *inputs))


@both_signs
def test_the_zero_point_of_qgemm_decides_whether_it_gives_codes(dtype):
    inputs = *quantized(dtype, 2, 4), *quantized(dtype, 4, 3), None
    check("QGemm", *inputs, f32(0.05))
    check("QGemm", *inputs, None, dtype(1))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(32, 16), (7, 5)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_bitsandbytes_weights(quant_type, depth, columns, transposed):
    count = depth * columns
    weights = codes(u8, (count + 1) // 2), normal(-(-count // 16))
    a = normal(2, 3, depth if transposed else columns)
    sizes = {"K": depth, "N": columns, "block_size": 16, "quant_type": quant_type}
    (matrix,) = onnx_runtime(MS + "MatMulBnb4", np.eye(depth, dtype=f32), *weights, **sizes)
    expected = [a @ (matrix if transposed else matrix.T)]
    check("MatMulBnb4", a, *weights, transB=transposed, expected=expected, **sizes)


@both_signs
@pytest.mark.parametrize("segments", [False, True])
def test_embeddings(dtype, segments):
    ids, mask = i32([[1, 6, 2], [0, 0, 3]]), i32([[1, 1, 0], [1, 0, 0]])
    shapes = (7, 8), (5, 8), (2, 8) if segments else None, (8,), (8,)
    weights = [
        (None,) * 3 if shape is None else quantized(dtype, *shape, scale=0.01 * at)
        for at, shape in enumerate(shapes, 1)
    ]
    tables, scales, zeros = zip(*weights, strict=True)
    inputs = ids, ids % 2 if segments else None, *tables, mask, *scales, *zeros
    check("QEmbedLayerNormalization", *inputs, num_outputs=2)


@pytest.mark.parametrize("dtype", [i32, np.int64])
def test_a_row_that_a_quantised_table_lacks_is_zeros(dtype):
    inputs = codes(u8, 6, 16), dtype([[6, -7], [-6, 5]]), normal(6, 2)
    check("GatherBlockQuantized", *inputs, block_size=16)


@pytest.mark.parametrize("rows", [1, 6])
def test_a_float8_table_may_have_one_scale_for_all_rows(rows):
    table, scales = normal(6, 16).astype(ml_dtypes.float8_e4m3fn), normal(rows, 1)
    y = opdock.Functional[MS + "GatherBlockQuantized"](table, [5, 0], scales, block_size=0)
    assert_same(y, (table.astype(f32) * scales)[[5, 0]])
