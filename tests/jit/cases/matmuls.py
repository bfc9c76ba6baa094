"""Matmuls, attention and quantisation."""

import numpy as np

from jit.cases.drawing import MOST, SIZES, case


def _matmul_sizes(d):
    """Some sizes pass a block of rows, a block of the inner axis or several panels."""
    rows = d.size(among=[*SIZES, 6, 13, 97, 251, 300, 530])
    inner = d.size(among=[*SIZES, 64, 257, 1030, 2051])
    return rows, inner, d.size(among=[*SIZES, 15, 31, 65, 130])


@case("MatMul")
def _matmul(d):
    rows, inner, columns = _matmul_sizes(d)
    batch = [d.size(among=[0, 1, 1, 2, 2, 3, 3]) for _ in range(d.kind.randint(0, 2))]
    a = [inner] if d.flip(0.2) else [*d.narrowed(batch), rows, inner]
    b = [inner] if d.flip(0.2) else [*d.narrowed(batch), inner, columns]
    return [d.floats(a), d.weights(b, (inner + 1) ** -0.5)], {}


@case("Gemm")
def _gemm(d):
    rows, inner, columns = _matmul_sizes(d)
    trans_a, trans_b = d.flip(), d.flip()
    a = d.floats([inner, rows] if trans_a else [rows, inner])
    b = d.weights([columns, inner] if trans_b else [inner, columns], (inner + 1) ** -0.5)
    c = d.weights(d.narrowed([rows, columns])) if d.flip(0.7) else None
    factors = {name: d.kind.choice([1.0, 1.0, 0.0, -0.5]) for name in ("alpha", "beta")}
    return [a, b, c], {"transA": +trans_a, "transB": +trans_b, **factors}


def _as_heads(make, batch, heads, tokens, size, packed):
    return make([batch, tokens, heads * size] if packed else [batch, heads, tokens, size])


@case("Attention")
def _attention(d):
    groups, repeats, packed = d.kind.choice([1, 2, 3]), d.kind.choice([1, 1, 2, 3]), d.flip()
    batch, queries = d.size(among=[0, 1, 1, 1, 2, 2, 3]), d.size(among=[0, 1, 1, 1, 2, 7, 101])
    keys, size, width = d.size(), d.size(among=[1, 3, 8, 16]), d.size(among=[1, 5, 16, 64])
    past = d.size() if d.flip() else None
    forms = (groups * repeats, queries, size), (groups, keys, size), (groups, keys, width)
    inputs = [_as_heads(d.weights, batch, *form, packed) for form in forms]
    total = max(0, keys + (past or 0) - d.source().choice([0, 0, 0, 2]))
    shape = [*d.narrowed([batch, groups * repeats, queries]), total][: 4 * d.flip(0.9)]
    inputs.append(d.kind.choice([d.bools, d.floats, lambda shape: None])(shape))
    inputs += [None if past is None else d.weights([batch, groups, past, n]) for n in (size, width)]
    choices = {
        "is_causal": [0, 1],
        "left_window_size": [-1, -1, 0, 2, MOST],
        "right_window_size": [-1, -1, -1, 0, 3],
        "scale": [None, 0.3],
        "softcap": [0.0, 0.0, 1.5],
        "num_outputs": [1, 3],
    }
    attributes = {name: d.kind.choice(among) for name, among in choices.items()}
    counts = {"q_num_heads": groups * repeats, "kv_num_heads": groups}
    return inputs, attributes | (counts if packed else {})


@case("RotaryEmbedding")
def _rotary(d):
    heads, half, spare = d.kind.choice([1, 3]), d.kind.choice([1, 3, 16]), d.kind.choice([0, 0, 3])
    batch, tokens, packed = d.size(among=[0, 1, 1, 2, 3]), d.size(), d.flip()
    x = _as_heads(d.floats, batch, heads, tokens, 2 * half + spare, packed)
    rows, places = [d.source().choice([1, batch]), tokens], d.size(least=1)
    ids = d.integers(rows, 0, places, np.int64) if d.flip() else None
    tables = [d.weights([*rows, half] if ids is None else [places, half]) for _ in range(2)]
    attributes = {"interleaved": +d.flip(), "rotary_embedding_dim": 2 * half * bool(spare)}
    return [x, *tables, ids], attributes | {"num_heads": heads if packed else None}


def codes(d, shape, dtype):
    limits = np.iinfo(dtype)
    return d.integers(shape, limits.min, limits.max + 1, dtype)


@case("QuantizeLinear DequantizeLinear")
def _linear_codes(d):
    shape, dtype = d.shape(1), d.kind.choice([np.int8, np.uint8])
    axis = d.axis(len(shape))
    each = d.kind.choice([[], [1], [shape[axis]]])
    scale = np.asarray(np.abs(d.weights(each)) / 50 + np.float32(0.01))
    zero = codes(d, each, dtype) if d.flip(0.8) else None
    x = d.floats(shape) if d.op == "QuantizeLinear" else codes(d, shape, dtype)
    return [x, scale, zero], {"axis": axis}


@case("DynamicQuantizeLinear")
def _dynamic_codes(d):
    return [np.asarray(d.floats(d.shape()) + d.run.choice([0, 0, -9, 9]))], {}


@case("MatMulInteger QLinearMatMul")
def _integer_matmul(d):
    rows, inner, columns = _matmul_sizes(d)
    batch = [d.size(among=[0, 1, 1, 2, 2, 3, 3]) for _ in range(d.kind.randint(0, 2))]
    left, right = d.kind.choices([np.int8, np.uint8], k=2)
    a = codes(d, [*d.narrowed(batch), rows, inner], left)
    b = codes(d, [*d.narrowed(batch), inner, columns], right)
    zeros = [
        codes(d, d.kind.choice([[], [1], [size]]), dtype) if d.flip(0.8) else None
        for size, dtype in ((rows, left), (columns, right))
    ]
    if d.flip():  # Weights of 7 bits are multiplied in another way.
        b, zeros[1] = (x if x is None else np.asarray(x // 4) for x in (b, zeros[1]))
    if d.op == "MatMulInteger":
        return [a, b, *zeros], {}
    return quantized_inputs(d, a, b, zeros, columns, inner), {}


def quantized_inputs(d, a, b, zeros, columns, inner):
    """Return the inputs of a QLinear operator, scaled so that few results saturate."""
    a_zero, b_zero = (
        np.zeros((), x.dtype) if zero is None else zero
        for x, zero in zip((a, b), zeros, strict=True)
    )
    each = d.kind.choice([[], [1], [columns]])
    shapes = a_zero.shape, b_zero.shape, each
    a_scale, b_scale, y_scale = (np.asarray(np.abs(d.weights(x)) + np.float32(1)) for x in shapes)
    y_scale = np.asarray(y_scale * np.float32(200 * (inner + 1) ** 0.5))
    y_zero = codes(d, each, d.kind.choice([np.int8, np.uint8]))
    if d.flip(0.3):  # As after a Relu. It needs no addition.
        y_zero = np.full_like(y_zero, np.iinfo(y_zero.dtype).min)
    return [a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero]


@case("com.microsoft.MatMulNBits")
def _nbits_matmul(d):
    bits, block = d.kind.choice([4, 4, 8]), d.kind.choice([16, 32, 32, 64, 128, 256])
    inner, columns = d.kind.choice([1, 16, 40, 256, 1030, 2560]), d.kind.choice([1, 5, 16, 65, 130])
    rows = [d.size(among=[0, 1, 1, 2, 3]), d.size(among=[1, 1, 1, 2, 3, 4, 13, 251])]
    blocks, flat = -(-inner // block), d.flip()
    b = codes(d, [columns, blocks, block * bits // 8], np.uint8)
    scales = d.weights([columns * blocks] if flat else [columns, blocks], inner**-0.5 / 2**bits)
    packed = codes(d, [columns, -(-blocks * bits // 8)], np.uint8)
    zeros = d.kind.choice([None, packed, d.weights(scales.shape) + 2 ** (bits - 1)])
    a, bias = d.floats([*rows[d.kind.randrange(3) :], inner], 1.0), d.weights([columns])
    attributes = {"K": inner, "N": columns, "bits": bits, "block_size": block}
    return [a, b, scales, zeros, None, bias if d.flip() else None], attributes
