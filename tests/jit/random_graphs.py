"""Small random graphs, each with several sets of inputs and what its nodes give one by one.

A node is proposed at random, and kept only if NUMPY can run it for every set.
"""

import random

import numpy as np

from jit.cases import LEAST, MOST, bound, i64
from jit.comparing import assert_close, call, declared, session_of
from opdock import Graph, Node, OpdockError, Value

_MAX_ELEMENTS = 60_000
_PROPOSALS = []


class _RefusedError(Exception):
    pass


class RandomGraph:
    def __init__(self, seed, count):
        self.chance = random.Random(seed)
        self._numbers = np.random.default_rng(seed)
        self._count = count
        self._nodes, self._inputs, self._constants = [], [], {}
        #: Each value's array, for each set of inputs.
        self.values = {}
        self._floats, self._weights = [], []
        self._fixes = self.chance.random() < 0.8
        among = [0] * (self.chance.random() < 0.25) + [1, 1, 2, 2, 3, 4, 5, 6, 9, 17]
        sizes = [self.chance.choices(among, k=count) for _ in range(3)]
        sizes += [[self.chance.choice(among)] * count for _ in range(2)]
        shape = self.chance.choices(sizes, k=self.chance.choice([1, 2, 2, 3, 3, 3, 4]))
        self._floats.append(self.fresh(list(zip(*shape, strict=True)), constant=False))
        for _ in range(self.chance.randint(3, 12)):
            self._grow()
        read = {name for node in self._nodes for name in node.inputs}
        self.outputs = [n for n in self._floats[1:] if n not in read or self.chance.random() < 0.15]
        self.graph = Graph(self._nodes, self._inputs, map(Value, self.outputs), self._constants)

    def _grow(self):
        marks = len(self._nodes), len(self._inputs)
        while True:
            x = self._floats[-1] if self.chance.random() < 0.7 else self.any()
            try:
                self._floats.append(self.chance.choice(_PROPOSALS)(self, x))
                return
            except _RefusedError:
                del self._nodes[marks[0] :], self._inputs[marks[1] :]

    def _define(self, arrays):
        self.values[name := f"v{len(self.values)}"] = arrays
        return name

    def constant(self, array):
        self._constants[name := self._define([array] * self._count)] = array
        return name

    def given(self, arrays):
        self._inputs.append(declared(name := self._define(arrays), arrays, self._fixes))
        return name

    def fresh(self, shapes, constant=True, scale=1.0):
        arrays = [np.asarray(self._numbers.normal(0, scale, s), np.float32) for s in shapes]
        if constant and len(set(map(tuple, shapes))) == 1 and self.chance.random() < 0.7:
            self._weights.append(self.constant(arrays[0]))
            return self._weights[-1]
        return self.given(arrays)

    def indices(self, limits, shape):
        if 0 in limits:
            raise _RefusedError
        return self.given([np.asarray(self._numbers.integers(-n, n, shape)) for n in limits])

    def any(self):
        return self.chance.choice(self._floats * 2 + self._weights[-3:])

    def shapes(self, x):
        return [array.shape for array in self.values[x]]

    def rank(self, x, least=0):
        if (rank := self.values[x][0].ndim) < least:
            raise _RefusedError
        return rank

    def axis(self, x):
        return self.chance.randrange(-self.rank(x, 1), self.rank(x))

    def size(self, x, axis):
        return self.add("Gather", self.add("Shape", x), [axis])

    def add(self, op, *inputs, pick=0, **attributes):
        """An input is a name, None, or a list of integers."""
        names = [self.constant(i64(x)) if isinstance(x, list) else x or "" for x in inputs]
        calls = [[self.values[n][i] if n else None for n in names] for i in range(self._count)]
        try:
            results = [call(op, arrays, attributes, "NUMPY") for arrays in calls]
        except OpdockError:
            raise _RefusedError from None
        for y in (y for each in results for y in each):
            if y.size > _MAX_ELEMENTS or y.ndim > 5 or not np.all(abs(y) < 1e4):
                raise _RefusedError
        outputs = [self._define(list(arrays)) for arrays in zip(*results, strict=True)]
        self._nodes.append(Node(op, names, outputs, attributes))
        return outputs[pick]

    def check(self, session, place=np.asarray):
        for index in [*range(self._count), *self.chance.sample(range(self._count), 1)]:
            feeds = {value.name: place(self.values[value.name][index]) for value in self._inputs}
            arrays = [self.values[name][index] for name in self._floats]
            scale = max(1, *(abs(x).max(initial=0) for x in arrays))
            try:
                expected = [self.values[name][index] for name in self.outputs]
                assert_close(session.run(None, feeds), expected, 2 * scale)
            except Exception as error:
                error.add_note(self._listing(index))
                raise

    def _listing(self, index):
        def shown(name):
            x = self.values[name][index]
            kind = "constant " * (name in self._constants)
            return f"{name}={x.tolist()}" if x.dtype.kind == "i" else f"{kind}{name}{list(x.shape)}"

        lines = [
            f"{', '.join(map(shown, node.outputs))} = {node.op}"
            f"({', '.join(map(shown, filter(None, node.inputs)))}) {dict(node.attributes)}"
            for node in self._nodes
        ]
        inputs = {value.name: value.shape for value in self._inputs}
        return "\n".join([f"set {index} of {inputs} -> {self.outputs}", *lines])


def check_graph(seed, count, place=np.asarray, **keywords):
    made = RandomGraph(seed, count)
    session = session_of(made.graph, seed, **keywords)
    made.check(session, place)
    return session


def proposal(weight):
    return lambda function: _PROPOSALS.extend([function] * weight)


def _partner(g, x):
    """Return an old value, or a new one that broadcasts with `x` in ways that come and go."""
    if g.chance.random() < 0.6:
        return g.any()
    first = g.chance.randint(0, g.rank(x))
    chances = [g.chance.choice([0, 0, 0.5, 1]) for _ in range(first, g.rank(x))]
    wider = g.chance.choice([1, 1, 3])
    return g.fresh(
        [
            [
                1 if g.chance.random() < p else wider if n == 1 else n
                for n, p in zip(shape[first:], chances, strict=True)
            ]
            for shape in g.shapes(x)
        ]
    )


@proposal(3)
def _unary(g, x):
    # JIT does not take Sin, so that one splits a region in two.
    return g.add(g.chance.choice(["Abs", "Exp", "Neg", "Relu", "Sigmoid", "Sin", "Tanh"]), x)


@proposal(7)
def _binary(g, x):
    op = g.chance.choice(["Add", "Max", "Mul", "Sub"])
    return g.add(op, *g.chance.sample([x, _partner(g, x)], 2))


@proposal(1)
def _where(g, x):
    # Only inputs are compared, since a rounding error would flip the answer.
    mask = g.add("Less", g.fresh(g.shapes(x), constant=False), g.fresh([()] * len(g.values[x])))
    if g.chance.random() < 0.5:
        mask = g.add("Transpose", g.add("Not", g.add("Transpose", mask)))
    return g.add("Where", mask, x, _partner(g, x))


@proposal(3)
def _transpose(g, x):
    return g.add("Transpose", x, perm=g.chance.sample(range(g.rank(x, 2)), g.rank(x)))


@proposal(2)
def _change_rank(g, x):
    op = g.chance.choice(["Flatten", "Squeeze", "Squeeze", "Unsqueeze"])
    return g.add(op, x, axis=g.axis(x)) if op == "Flatten" else g.add(op, x, [g.axis(x)])


@proposal(3)
def _reshape(g, x):
    sizes = [g.size(x, axis) for axis in range(g.rank(x, 1))]
    if g.chance.random() < 0.3:
        g.chance.shuffle(sizes)
    at, way = g.chance.randrange(len(sizes)), g.chance.randrange(4)
    if way == 0 and at:
        sizes[at - 1 : at + 1] = [g.add("Mul", sizes[at - 1], sizes[at])]
    elif way == 1:
        factor = [g.chance.choice([2, 3])]
        sizes[at : at + 1] = g.chance.sample([g.add("Div", sizes[at], factor), factor], 2)
    elif way == 2:
        sizes[at : at + 2] = [[-1]]
    shape = g.add("Concat", *sizes, axis=0) if g.chance.random() < 0.8 else g.add("Shape", g.any())
    return g.add("Reshape", x, shape, allowzero=g.chance.randrange(2))


@proposal(1)
def _expand(g, x):
    return g.add("Expand", x, g.add("Shape", _partner(g, x)))


def _arithmetic(g):
    other = g.any()
    op = g.chance.choice(["Add", "Div", "Max", "Min", "Mod", "Mul", "Sub"])
    return g.add(op, g.size(other, g.axis(other)), [g.chance.choice([-2, -1, 1, 2, 3])])


@proposal(3)
def _slice(g, x):
    step = g.chance.choice([1, 1, 1, 2, 3, -1, -2])
    usual = (g.chance.randint(0, 1), MOST) if step > 0 else (-1, LEAST)
    ends = [
        g.chance.choice([lambda n=n: [n]] * 3 + [lambda: [bound(g.chance)], lambda: _arithmetic(g)])
        for n in usual
    ]
    return g.add("Slice", x, ends[0](), ends[1](), [g.axis(x)], [step])


@proposal(2)
def _cut_to_size(g, x):
    """Cut a table to the input's size, as a model does with its positions or its mask."""
    table = g.fresh([(20, 20)] * len(g.values[x]), scale=0.4)
    ends = g.add("Concat", g.size(x, -1), g.size(x, -min(g.rank(x), 2)), axis=0)
    if g.chance.random() < 0.5:
        return g.add("MatMul", x, g.add("Slice", table, [0, 0], ends))
    return g.add("Add", x, g.add("Slice", table, [0, 0], ends, [1, 0]))


@proposal(1)
def _split(g, x):
    return g.add("Split", x, axis=g.axis(x), num_outputs=2, pick=g.chance.randrange(2))


@proposal(2)
def _concat(g, x):
    return g.add("Concat", *g.chance.sample([x, g.any()], 2), axis=g.axis(x))


@proposal(1)
def _pad(g, x):
    pads = g.chance.choices([-1, 0, 1, 2], k=2)
    value = g.add("ReduceMax", g.any(), keepdims=0) if g.chance.random() < 0.3 else None
    return g.add("Pad", x, pads, value, [g.axis(x)])


@proposal(2)
def _gather(g, x):
    axis, shape = g.axis(x), g.chance.choice([(), (1,), (3,), (19,), (2, 3)])
    return g.add("Gather", x, g.indices([s[axis] for s in g.shapes(x)], shape), axis=axis)


@proposal(1)
def _scale_by_size(g, x):
    return g.add("Mul", x, g.add("Cast", _arithmetic(g), to=1))


@proposal(4)
def _reduce(g, x):
    op = g.chance.choice(["ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum"])
    axes = g.chance.sample(range(g.rank(x, 1)), min(g.rank(x), g.chance.choice([1, 1, 1, 2])))
    return g.add(op, x, axes, keepdims=int(g.chance.random() < 0.7))


@proposal(3)
def _normalise(g, x):
    op, axis = g.chance.choice(["LayerNormalization", "LogSoftmax", "Softmax"]), g.axis(x)
    if op != "LayerNormalization":
        return g.add(op, x, axis=axis)
    return g.add(op, x, g.fresh([s[axis:] for s in g.shapes(x)]), axis=axis, epsilon=0.5)


@proposal(4)
def _matmul(g, x):
    rank, way, width = g.rank(x, 1), g.chance.randrange(4), g.chance.choice([1, 2, 5, 16, 35])
    if way == 0:
        return g.add("MatMul", *g.chance.sample([x, g.any()], 2))
    if way == 1 and rank > 1:
        turned = g.add("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
        return g.add("MatMul", g.chance.choice([x, g.any()]), turned)
    if way == 2:
        return g.add("MatMul", g.fresh([(width, s[-2:][0]) for s in g.shapes(x)], scale=0.4), x)
    return g.add("MatMul", x, g.fresh([(s[-1], width) for s in g.shapes(x)], scale=0.4))


@proposal(4)
def _window(g, x):
    rank = g.rank(x, 3) - 2
    op = g.chance.choice(["AveragePool", "Conv", "Conv", "ConvTranspose", "MaxPool"])
    kernel, channels = g.chance.choices([1, 2, 3, 3], k=rank), [s[1] for s in g.shapes(x)]
    moves = {
        "pads": [g.chance.randrange(size) for size in kernel * 2],
        "strides": g.chance.choices([1, 1, 2], k=rank),
    }
    if op.endswith("Pool"):
        return g.add(op, x, kernel_shape=kernel, ceil_mode=g.chance.randrange(2), **moves)
    width = g.chance.choice([1, 3, 17])
    if op == "Conv" and len(set(channels)) == 1 and g.chance.random() < 0.4:
        shapes, moves["group"] = [(n * min(width, 2), 1, *kernel) for n in channels], channels[0]
    else:
        shapes = [(*((width, n) if op == "Conv" else (n, width)), *kernel) for n in channels]
    return g.add(op, x, g.fresh(shapes, scale=0.3), **moves)
