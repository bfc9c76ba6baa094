"""Random calls of each operator that JIT takes.

A seed fixes the kind of a call: its attributes, ranks and dtypes. Its samples differ in sizes.
"""

import functools
import math
import random

import numpy as np

LEAST, MOST = -(2**63), 2**63 - 1
SIZES = [0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0], np.float32)
CASES = {}


class Draw:
    """`kind` gives the same numbers for each sample, so its use must not depend on `run`."""

    def __init__(self, op, seed, sample):
        self.op = op
        self.kind = random.Random(f"{op} {seed}")
        self.run = random.Random(f"{op} {seed} {sample}")
        self._seed = seed
        self._made = 0
        self._special = self.run.random() < 0.25

    def flip(self, chance=0.5):
        return self.kind.random() < chance

    def source(self):
        """Return a generator for a number that may, or may not, differ among the samples."""
        steady = random.Random(self.kind.random())
        return steady if self.flip(0.35) else self.run

    def size(self, least=0, among=SIZES):
        return max(least, self.source().choice(among))

    def shape(self, least_rank=0, most_rank=4):
        rank = self.kind.randint(least_rank, most_rank)
        shape = [self.size(among=SIZES[: 16 if rank < 4 else 12]) for _ in range(rank)]
        if shape and self.run.random() < 0.15:
            # Long enough for several tasks, and so for a second thread.
            shape[self.run.randrange(rank)] *= 150_001 // max(1, math.prod(shape))
        return shape

    def narrowed(self, shape):
        """Return a shape that broadcasts to `shape`."""
        kept = shape[self.kind.choice([0, self.kind.randint(0, len(shape))]) :]
        return [1 if self.source().random() < 0.3 else size for size in kept]

    def axis(self, rank):
        return self.kind.randrange(-rank, rank)

    def axes(self, rank, least=0):
        chosen = self.kind.sample(range(rank), self.kind.randint(least, rank))
        return [axis - rank * self.flip() for axis in chosen]

    def _generator(self, shape):
        # The content depends on the shape alone, so an input of one shape can be a constant.
        self._made += 1
        return np.random.default_rng([self._seed, self._made, *shape])

    def weights(self, shape, scale=1.0):
        return np.asarray(self._generator(shape).standard_normal(shape) * scale, np.float32)

    def floats(self, shape, scale=2.0):
        x = self.weights(shape, scale)
        for value in SPECIAL if self._special and x.size else ():
            if self.run.random() < 0.6:
                x.flat[self.run.randrange(x.size)] = value
        return x

    def halves(self, shape):
        """Return floats with many ties."""
        return np.asarray(np.round(self.floats(shape)) / 2, np.float32)

    def bools(self, shape):
        return np.asarray(self.weights(shape) > 0)

    def movable(self, shape):
        return self.bools(shape) if self.flip(0.2) else self.floats(shape)

    def integers(self, shape, low, high, dtype):
        return np.asarray(self._generator(shape).integers(low, high, shape, dtype))


def samples(op, seed, count):
    """Return the inputs of each sample, and the attributes that they share."""
    calls = [CASES[op](Draw(op, seed, sample)) for sample in range(count)]
    assert all(attributes == calls[0][1] for _, attributes in calls)
    return [inputs for inputs, _ in calls], calls[0][1]


def case(ops):
    return lambda function: CASES.update(dict.fromkeys(ops.split(), function))


def i64(values):
    return np.array(values, np.int64)


def _factors(d):
    names = {
        "Elu EluGradient LeakyRelu Swish": ["alpha"],
        "HardSigmoid": ["alpha", "beta"],
        "Selu": ["alpha", "gamma"],
    }
    chosen = next((names[ops] for ops in names if d.op in ops.split()), [])
    return {name: d.kind.choice([0.25, 1.0, 1.5, -0.5]) for name in chosen if d.flip(0.7)}


@case(
    "Abs Elu Erf Exp HardSigmoid HardSwish Identity IsNaN LeakyRelu Log Mish Neg Reciprocal Relu "
    "Selu Sigmoid Softplus Sqrt Swish Tanh"
)
def _unary(d):
    return [d.floats(d.shape())], _factors(d)


@case("Ceil Floor Round")
def _rounding(d):
    return [d.halves(d.shape())], {}


@case("Gelu")
def _gelu(d):
    return [d.floats(d.shape())], {"approximate": d.kind.choice(["none", "tanh"])}


def _operands(d, make, count):
    shape = d.shape()
    return [make(d.narrowed(shape)) for _ in range(count)]


@case("Add Div EluGradient Mul ReluGradient SigmoidGradient Sub TanhGradient")
def _binary(d):
    return _operands(d, d.floats, 2), _factors(d)


@case("Equal Greater GreaterOrEqual Less LessOrEqual")
def _comparison(d):
    return _operands(d, d.halves, 2), {}


@case("Max Mean Min Sum")
def _variadic(d):
    return _operands(d, d.floats, d.kind.randint(1, 4)), {}


@case("And Not Or Xor")
def _logic(d):
    return _operands(d, d.bools, 1 if d.op == "Not" else 2), {}


@case("Where")
def _where(d):
    shape = d.shape()
    return [make(d.narrowed(shape)) for make in (d.bools, d.floats, d.floats)], {}


@case("PRelu")
def _prelu(d):
    shape = d.shape()
    return [d.floats(shape), d.weights(d.narrowed(shape))], {}


@case("Clip")
def _clip(d):
    return [d.floats(d.shape()), *(d.weights([]) if d.flip(0.7) else None for _ in "ab")], {}


@case("Pow")
def _pow(d):
    exponent = d.source().choice([0, 1, 2, 3, 4, -1, 0.25, 2.5])
    return [d.floats(d.shape()), np.array(exponent, np.float32)], {}


@case("Cast")
def _cast(d):
    dtype, shape = np.dtype(d.kind.choice(["?", "f4", "i4", "i8", "u1"])), d.shape()
    if dtype.kind in "iu":
        return [d.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)], {"to": 1}
    return [d.floats(shape).astype(dtype)], {"to": 1}


@case("Flatten")
def _flatten(d):
    shape = d.shape()
    return [d.movable(shape)], {"axis": d.kind.randint(-len(shape), len(shape))}


@case("Reshape")
def _reshape(d):
    factors, allowzero = d.shape(1), d.flip()

    def grouped(factors):
        sizes = [1] * d.kind.randint(1, 4)
        for factor in factors:
            sizes[d.kind.randrange(len(sizes))] *= factor
        return sizes

    factors = [max(size, not allowzero) for size in factors]
    old, new = grouped(factors), grouped(factors)
    axis, guessed = d.kind.randrange(len(new)), d.source().random() < 0.5
    if not allowzero and new[0] == old[0]:
        new[0] = 0
    if guessed and 0 not in factors:
        new[axis] = -1
    return [d.movable(old), i64(new)], {"allowzero": int(allowzero)}


@case("Squeeze")
def _squeeze(d):
    shape = d.shape(1)
    axes = d.axes(len(shape), 1)
    for axis in axes:
        shape[axis] = 1
    return [d.movable(shape), i64(axes) if d.flip(0.7) else None], {}


@case("Unsqueeze")
def _unsqueeze(d):
    shape, count = d.shape(0, 3), d.kind.randint(1, 2)
    rank, source = len(shape) + count, d.source()
    axes = [axis - rank * source.randrange(2) for axis in source.sample(range(rank), count)]
    return [d.movable(shape), i64(axes)], {}


@case("Transpose")
def _transpose(d):
    shape = d.shape(1)
    perm = {"perm": d.kind.sample(range(len(shape)), len(shape))} if d.flip(0.8) else {}
    return [d.movable(shape)], perm


@case("Expand")
def _expand(d):
    shape = d.shape()
    return [d.movable(d.narrowed(shape)), i64(d.narrowed(shape))], {}


def bound(source):
    far = [LEAST, MOST, -(2**31), 2**31 - 1, -40, 40]
    return source.choice(far) if source.random() < 0.35 else source.randint(-6, 6)


@case("Slice")
def _slice(d):
    shape, source = d.shape(1), d.source()
    axes = d.axes(len(shape), 1)
    steps = [source.choice([1, 1, 2, 3, -1, -1, -2, 7, LEAST, MOST]) for _ in axes]
    steps = steps if d.flip(0.8) else None
    pairs = [[bound(source), bound(source)] for _ in axes]
    for pair, step in zip(pairs, steps or [1] * len(axes), strict=True):
        if source.random() < 0.5:
            pair[:] = source.randint(0, 2), MOST
            pair[:] = pair if step > 0 else (-1 - pair[0], LEAST)
    starts, ends = map(i64, zip(*pairs, strict=True))
    return [d.movable(shape), starts, ends, i64(axes), steps and i64(steps)], {}


@case("Split")
def _split(d):
    shape, count = d.shape(1, 3), d.kind.randint(1, 3)
    axis, sizes = d.axis(len(shape)), [d.size(among=SIZES[:11]) for _ in range(count)]
    stated = d.flip()
    shape[axis] = sum(sizes) if stated else sizes[0] * count - (sizes[0] > 2)
    return [d.movable(shape), i64(sizes) if stated else None], {"axis": axis, "num_outputs": count}


@case("Concat")
def _concat(d):
    shape = d.shape(1, 3)
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.kind.randint(1, 4)):
        shape[axis] = d.size()
        parts.append(d.floats(shape))
    return parts, {"axis": axis}


@case("Pad")
def _pad(d):
    shape, source = d.shape(1, 3), d.source()
    axes = d.axes(len(shape), 1) if d.flip() else None
    befores, afters = [], []
    for axis in axes or range(len(shape)):
        befores.append(max(source.choice([0, 0, 1, 2, 5, -1, -2]), -shape[axis]))
        afters.append(max(source.choice([0, 0, 1, 3, -1]), -shape[axis] - min(befores[-1], 0)))
    value = d.weights([]) if d.flip() else None
    return [d.floats(shape), i64(befores + afters), value, axes and i64(axes)], {}


@case("Gather")
def _gather(d):
    shape = [d.size() for _ in range(d.kind.randint(1, 3))]
    axis, wanted = d.axis(len(shape)), [d.size() for _ in range(d.kind.randint(0, 2))]
    size = shape[axis] = max(shape[axis], int(0 not in wanted))
    indices = d.integers(wanted, -size, max(size, 1), d.kind.choice(["int32", "int64"]))
    return [d.floats(shape), indices], {"axis": axis}


@case("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare")
def _reduce(d):
    shape = d.shape()
    axes = i64(d.axes(len(shape))) if d.flip(0.85) else None
    return [d.floats(shape), axes], {"keepdims": +d.flip(), "noop_with_empty_axes": +d.flip(0.3)}


@case("GlobalAveragePool GlobalMaxPool")
def _global_pool(d):
    return [d.floats(d.shape(3))], {}


@case("LogSoftmax Softmax")
def _softmax(d):
    shape = d.shape(1)
    return [d.floats(shape, d.run.choice([1, 50]))], {"axis": d.axis(len(shape))}


@case("LayerNormalization RMSNormalization")
def _layer_norm(d):
    shape = d.shape(1)
    axis, count = d.axis(len(shape)), 1 + (d.flip() and d.op == "LayerNormalization")
    weights = [d.weights(d.narrowed(shape[axis:])) for _ in range(count)]
    return [d.floats(shape), *weights], {"axis": axis, "epsilon": 0.01}


@case("BatchNormalization InstanceNormalization")
def _channel_norm(d):
    batched = d.op == "BatchNormalization"
    shape = d.shape(2 if batched else 3)
    weights = [d.weights(shape[1:2]) for _ in range(4 if batched else 2)]
    return [d.floats(shape), *weights[:-1], abs(weights[-1])], {"epsilon": 0.01}


def _product_sizes(d):
    """Some sizes pass a block of rows, a block of the inner axis or several panels."""
    rows = d.size(among=[*SIZES, 6, 13, 97, 251, 300, 530])
    inner = d.size(among=[*SIZES, 64, 257, 1030, 2051])
    return rows, inner, d.size(among=[*SIZES, 15, 31, 65, 130])


@case("MatMul")
def _matmul(d):
    rows, inner, columns = _product_sizes(d)
    batch = [d.size(among=[0, 1, 1, 2, 2, 3, 3]) for _ in range(d.kind.randint(0, 2))]
    a = [inner] if d.flip(0.2) else [*d.narrowed(batch), rows, inner]
    b = [inner] if d.flip(0.2) else [*d.narrowed(batch), inner, columns]
    return [d.floats(a), d.weights(b, (inner + 1) ** -0.5)], {}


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


@case("TensorScatter")
def _tensor_scatter(d):
    shape = d.shape(2)
    axis = d.kind.randrange(1, len(shape))
    cache, length = d.floats(shape), min(shape[axis], d.size())
    starts = d.integers(shape[:1], 0, shape[axis] - length + 1, np.int64) if d.flip(0.8) else None
    shape[axis] = length
    return [cache, d.floats(shape), starts], {"axis": axis - len(shape) * d.flip()}


@case("Gemm")
def _gemm(d):
    rows, inner, columns = _product_sizes(d)
    turn_a, turn_b = d.flip(), d.flip()
    a = d.floats([inner, rows] if turn_a else [rows, inner])
    b = d.weights([columns, inner] if turn_b else [inner, columns], (inner + 1) ** -0.5)
    c = d.weights(d.narrowed([rows, columns])) if d.flip(0.7) else None
    factors = {name: d.kind.choice([1.0, 1.0, 0.0, -0.5]) for name in ("alpha", "beta")}
    return [a, b, c], {"transA": +turn_a, "transB": +turn_b, **factors}


def _window(d, dilates=True):
    """Return the kernel's shape, the attributes, and spatial sizes that the kernel fits in."""
    rank = d.kind.choice([1, 1, 2, 2, 2, 3])
    each = functools.partial(d.kind.choices, k=rank)
    kernel = each([1, 2, 3, 3, 4, 5, 7][: 10 - 2 * rank])
    attributes = {"strides": each([1, 1, 1, 2, 3]), "dilations": each([1, 1, 1, 2, 3])}
    if not dilates:
        attributes["dilations"] = [1] * rank
    if d.flip(0.3):
        # The commonest window in real models, and one that may get a method of its own.
        kernel, attributes = [3] * rank, {"strides": [1] * rank, "dilations": [1] * rank}
    pads = [d.kind.randrange(size) for size in kernel * 2]
    mode = d.kind.choice(["NOTSET"] * 4 + ["VALID", "SAME_UPPER", "SAME_LOWER"])
    attributes |= {"pads": pads} if mode == "NOTSET" else {"auto_pad": mode}
    spans = [(k - 1) * step + 1 for k, step in zip(kernel, attributes["dilations"], strict=True)]
    slack = {"NOTSET": pads[:rank], "VALID": [0] * rank}.get(mode, spans)
    extras = [0, 0, 1, 2, 3, 6, 13, 30, 300][: 11 - 2 * rank + (rank == 2)]
    sizes = [max(1, a - b) + d.size(among=extras) for a, b in zip(spans, slack, strict=True)]
    return kernel, attributes, sizes


def _batch(d):
    return d.size(among=[0, 1, 1, 1, 1, 2, 2, 3])


@case("MaxPool AveragePool")
def _pool(d):
    kernel, attributes, sizes = _window(d)
    attributes |= {"kernel_shape": kernel, "ceil_mode": +d.flip()}
    if d.op == "AveragePool":
        attributes["count_include_pad"] = +d.flip()
    return [d.floats([_batch(d), d.size(), *sizes])], attributes


@case("Conv")
def _conv(d):
    kernel, attributes, sizes = _window(d)
    groups, steady = d.kind.choice([1, 1, 1, 2, 3, 17]), random.Random(d.kind.random())
    among = [1] if groups > 1 and d.flip() else [1, 2, 3, 8, 19, 64, 130][: 7 if groups < 2 else 4]
    inputs, outputs = map((steady if d.flip(0.7) else d.run).choice, [among] * 2)
    x = d.floats([_batch(d), inputs * groups, *sizes])
    w = d.weights([outputs * groups, inputs, *kernel], (inputs * math.prod(kernel)) ** -0.5)
    return [x, w, d.weights(w.shape[:1]) if d.flip() else None], {"group": groups, **attributes}


@case("ConvTranspose")
def _conv_transpose(d):
    kernel, attributes, sizes = _window(d, dilates=False)
    strides, inputs, outputs = attributes["strides"], d.size(1), d.size(1)
    sizes = [max(size, k) for size, k in zip(sizes, kernel, strict=True)]
    if d.flip():
        attributes["output_padding"] = [d.kind.randrange(stride) for stride in strides]
    if d.flip(0.3):
        sizes = [d.kind.randint(2, 6) for _ in kernel]
        fulls = [(n - 1) * s + k for n, s, k in zip(sizes, strides, kernel, strict=True)]
        attributes["output_shape"] = [full + d.kind.randint(-1, 1) for full in fulls]
        attributes.pop("pads", None)
    x, w = d.floats([_batch(d), inputs, *sizes]), d.weights([inputs, outputs, *kernel], 0.2)
    return [x, w, d.weights([outputs]) if d.flip() else None], attributes


def _codes(d, shape, dtype):
    limits = np.iinfo(dtype)
    return d.integers(shape, limits.min, limits.max + 1, dtype)


@case("QuantizeLinear DequantizeLinear")
def _linear_codes(d):
    shape, dtype = d.shape(1), d.kind.choice([np.int8, np.uint8])
    axis = d.axis(len(shape))
    each = d.kind.choice([[], [1], [shape[axis]]])
    scale = np.asarray(np.abs(d.weights(each)) / 50 + np.float32(0.01))
    zero = _codes(d, each, dtype) if d.flip(0.8) else None
    x = d.floats(shape) if d.op == "QuantizeLinear" else _codes(d, shape, dtype)
    return [x, scale, zero], {"axis": axis}


@case("DynamicQuantizeLinear")
def _dynamic_codes(d):
    return [np.asarray(d.floats(d.shape()) + d.run.choice([0, 0, -9, 9]))], {}


@case("MatMulInteger")
def _integer_matmul(d):
    rows, inner, columns = _product_sizes(d)
    batch = [d.size(among=[0, 1, 1, 2, 2, 3, 3]) for _ in range(d.kind.randint(0, 2))]
    left, right = d.kind.choices([np.int8, np.uint8], k=2)
    a = _codes(d, [*d.narrowed(batch), rows, inner], left)
    b = _codes(d, [*d.narrowed(batch), inner, columns], right)
    zeros = [
        _codes(d, d.kind.choice([[], [1], [size]]), dtype) if d.flip(0.8) else None
        for size, dtype in ((rows, left), (columns, right))
    ]
    if d.flip():  # Weights of 7 bits are multiplied in another way.
        b, zeros[1] = (x if x is None else np.asarray(x // 4) for x in (b, zeros[1]))
    return [a, b, *zeros], {}


@case("com.microsoft.MatMulNBits")
def _coded_matmul(d):
    bits, block = d.kind.choice([4, 4, 8]), d.kind.choice([16, 32, 32, 64, 128, 256])
    inner, columns = d.kind.choice([1, 16, 40, 256, 1030, 2560]), d.kind.choice([1, 5, 16, 65, 130])
    rows = [d.size(among=[0, 1, 1, 2, 3]), d.size(among=[1, 1, 1, 2, 3, 4, 13, 251])]
    blocks, flat = -(-inner // block), d.flip()
    b = _codes(d, [columns, blocks, block * bits // 8], np.uint8)
    scales = d.weights([columns * blocks] if flat else [columns, blocks], inner**-0.5 / 2**bits)
    packed = _codes(d, [columns, -(-blocks * bits // 8)], np.uint8)
    zeros = d.kind.choice([None, packed, d.weights(scales.shape) + 2 ** (bits - 1)])
    a, bias = d.floats([*rows[d.kind.randrange(3) :], inner], 1.0), d.weights([columns])
    attributes = {"K": inner, "N": columns, "bits": bits, "block_size": block}
    return [a, b, scales, zeros, None, bias if d.flip() else None], attributes


@case("ConstantOfShape")
def _filled(d):
    value = {"value": np.float32([d.kind.choice([1.5, -np.inf])])} if d.flip() else {}
    return [i64(d.shape())], value
