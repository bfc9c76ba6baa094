"""Operators that only move elements."""

import numpy as np

from jit.cases.drawing import LEAST, MOST, SIZES, case, i64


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
    mode = d.kind.choice(["constant", "constant", "edge", "reflect", "wrap"])
    if mode != "constant":
        # Something must be left to copy from.
        shape = [size + 1 for size in shape]
    return [d.floats(shape), i64(befores + afters), value, axes and i64(axes)], {"mode": mode}


@case("Gather")
def _gather(d):
    shape = [d.size() for _ in range(d.kind.randint(1, 3))]
    axis, wanted = d.axis(len(shape)), [d.size() for _ in range(d.kind.randint(0, 2))]
    size = shape[axis] = max(shape[axis], int(0 not in wanted))
    indices = d.integers(wanted, -size, max(size, 1), d.kind.choice(["int32", "int64"]))
    return [d.floats(shape), indices], {"axis": axis}


@case("TensorScatter")
def _tensor_scatter(d):
    shape = d.shape(2)
    axis = d.kind.randrange(1, len(shape))
    cache, length = d.floats(shape), min(shape[axis], d.size())
    starts = d.integers(shape[:1], 0, shape[axis] - length + 1, np.int64) if d.flip(0.8) else None
    shape[axis] = length
    return [cache, d.floats(shape), starts], {"axis": axis - len(shape) * d.flip()}


@case("ConstantOfShape")
def _filled(d):
    value = {"value": np.float32([d.kind.choice([1.5, -np.inf])])} if d.flip() else {}
    return [i64(d.shape())], value


@case("Range")
def _range(d):
    dtype = d.kind.choice(["i2", "i4", "i8"])
    bounds = [d.source().randint(-40, 40) for _ in "ab"] + [d.source().choice([1, 1, 2, 7, -1, -3])]
    return [np.array(each, dtype) for each in bounds], {}


@case("Trilu")
def _trilu(d):
    k = i64(bound(d.source())) if d.flip(0.8) else None
    return [d.movable(d.shape(2)), k], {"upper": +d.flip()}
