"""An outside code generator, written against the first release's docs and docstrings.

It interprets loops in NumPy, and fails on any term, dtype or field that the release did not
describe for the operators that it registered. It must never need an edit.
"""

import math

import attrs
import numpy as np

import opdock
from opdock_graph import compiling

F32 = np.float32
FIELDS = {
    "Access": "dtype step group",
    "Address": "position offset constant passed",
    "Formula": "terms accesses rank groups",
    "Lookup": "size stride node op",
    "Loop": "formula length sizes strides addresses steps lookups product relay",
    "Product": "taps run width pitch bits block zero_point coarse",
    "Relay": "rows row_bytes",
    "Term": "op arguments detail",
}
FUNCTIONS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "neg": np.negative,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "where": np.where,
    "pow": np.power,
    **{name: getattr(np, f"logical_{name}") for name in ("and", "or", "xor", "not")},
    **{name: getattr(np, name) for name in ("ceil", "exp", "fabs", "floor", "log", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "tanh", "maximum", "minimum")},
    "erf": np.vectorize(math.erf, [F32]),
    "roundeven": np.rint,
    "at_least": lambda x, bound: np.where(x < bound, bound, x),
    "at_most": lambda x, bound: np.where(x > bound, bound, x),
    "sigmoid": lambda x: F32(1 / (1 + np.exp(-np.float64(x)))),
    "expm1_negative": lambda x: np.expm1(np.where(x > 0, F32(0), x)),
    "to_float": F32,
    "to_float16": lambda x: F32(np.asarray(x).astype("float16")),
    "to_bfloat16": lambda x: F32(np.asarray(x).astype(opdock.as_dtype("bfloat16"))),
    "fma": lambda a, b, c: a * b + c,
    "to_int": lambda x: np.asarray(x).astype("int32"),
    "pair": lambda low, high: np.int32(low) & 0xFFFF | np.int32(high) << 16,
}
REDUCTIONS = {
    "sum": lambda x: F32(x.sum(-1, np.float64, keepdims=True)),
    "max": lambda x: x.max(-1, keepdims=True, initial=-np.inf),
    "min": lambda x: x.min(-1, keepdims=True, initial=np.inf),
}
HELD_AS_FLOATS = ("bfloat16", "float16", "int16", "int8", "uint8")


def vocabulary(family, floats):
    """Return the terms and the dtypes that the loops of a set of operators can hold."""
    later = {"fma", "pair", "to_int", "to_float16", "to_bfloat16"}
    terms = {"load", "constant", "count", "gather", *REDUCTIONS, *FUNCTIONS} - later
    terms |= {f"to_{name}" for name in floats if name != "float32"}
    dtypes = {"bool", "int32", "int64", "uint8", *floats}
    if family != "OPS":
        terms |= {"fma", "product"}
    if family in ("QUANTIZED_OPS", "DECODER_OPS"):
        terms, dtypes = terms | {"pair", "to_int"}, dtypes | {"int8", "int16"}
    return terms | ({"scatter"} if family == "DECODER_OPS" else set()), dtypes


class _Run:
    """One loop, with its sizes and its arrays."""

    def __init__(self, loop, size, arrays, passed):
        self.loop, self.size, self.arrays, self.passed = loop, size, arrays, passed
        self.shape = [size(n) for n in (*loop.sizes, loop.length)]

    def memory(self, i, dtype=None):
        address = self.loop.addresses[i]
        if address.passed is not None:
            nbytes = math.prod(self.shape[:-1]) * self.size(self.loop.relay.row_bytes)
            key = self.loop.relay, address.passed
            whole = self.passed.setdefault(key, np.empty(nbytes, np.uint8))
        else:
            whole = address.constant if address.position is None else self.arrays[address.position]
        dtype = opdock.as_dtype(dtype or self.loop.formula.accesses[i].dtype)
        raw = np.empty(0, np.uint8) if whole is None else whole.reshape(-1).view(np.uint8)
        return raw[: raw.size // dtype.itemsize * dtype.itemsize].view(dtype)

    def offsets(self, i):
        """In bytes. An access with the step "zero" has one for each row."""
        access = self.loop.formula.accesses[i]
        shape = [*self.shape[:-1], 1 if access.step == "zero" else self.shape[-1]]
        strides = map(self.size, (*self.loop.strides[access.group], self.loop.steps[i]))
        steps = (a * b for a, b in zip(np.indices(shape, sparse=True), strides, strict=True))
        return np.broadcast_to(self.size(self.loop.addresses[i].offset) + sum(steps), shape)

    def read(self, i, offsets, dtype=None):
        memory = self.memory(i, dtype)
        return memory[offsets // memory.itemsize]

    def load(self, i, shift=0):
        x = self.read(i, self.offsets(i) + shift)
        return x.astype(F32) if x.dtype.name in HELD_AS_FLOATS else x

    def shift(self, lookup, indices):
        size = self.size(lookup.size)
        if np.any(indices >= size) or np.any(indices < (-size if lookup.op == "Gather" else 0)):
            raise IndexError(lookup.node)
        return np.int64(indices) % max(size, 1) * self.size(lookup.stride)

    def product(self):
        product, last = self.loop.product, len(self.loop.addresses) - 1
        run, dtype = self.size(product.run), self.loop.formula.accesses[-2].dtype
        within = np.add.outer([*map(self.size, product.taps)], 4 * np.arange(run)).ravel()
        words = np.arange(0, 4, np.dtype(dtype).itemsize)
        rows, matrices = (self.offsets(i)[..., 0].ravel() for i in (last - 1, last))
        result = np.zeros((len(rows), self.shape[-1]), F32 if dtype == "float32" else np.int32)
        for start in np.unique(matrices):
            a = self.read(
                last - 1, rows[matrices == start, None] + np.add.outer(within, words).ravel()
            )
            b = self.matrix(start, len(within), {"uint8": "int8"}.get(dtype, dtype), words)
            result[matrices == start] = np.float64(a) @ np.float64(b)
        return result.reshape(self.shape)

    def matrix(self, start, depth, dtype, words):
        product, last = self.loop.product, len(self.loop.addresses) - 1
        panel, column = np.divmod(np.arange(self.shape[-1]), product.width)

        def in_panels(count):
            return 4 * ((panel * count + np.arange(count)[:, None]) * product.width + column)

        if product.pitch is not None:
            places = np.add.outer(
                np.arange(depth) * self.size(product.pitch), 4 * np.arange(len(panel))
            )
            return self.read(last, start + places)
        if not product.bits:
            places = (in_panels(depth)[:, None] + words[:, None]).reshape(
                depth * len(words), len(panel)
            )
            return self.read(last, start + places, dtype)

        def by_block(i):
            table = self.read(i, self.offsets(i).flat[0] + in_panels(depth // product.block))
            return table.repeat(product.block, 0)

        packed = self.read(last, start + in_panels(depth * product.bits // 32), "uint32")
        codes = packed[:, None] >> np.arange(0, 32, product.bits)[:, None] & (1 << product.bits) - 1
        zero = by_block(last - 3) if product.zero_point is None else product.zero_point
        return (codes.reshape(depth, len(panel)) - zero) * by_block(last - 2)

    def __call__(self):
        loop, values, shift = self.loop, [], 0
        if not self.offsets(0).size:
            return
        lookups = iter(loop.lookups)
        for term in loop.formula.terms:
            arguments = [values[i] for i in term.arguments]
            if term.op == "load":
                value = self.load(term.detail)
            elif term.op == "gather":
                value = self.load(term.detail, self.shift(next(lookups), *arguments))
            elif term.op == "scatter":
                shift, value = self.shift(next(lookups), arguments[0]), arguments[1]
            elif term.op == "constant":
                value = F32(float.fromhex(term.detail))
            elif term.op == "count":
                value = F32(self.shape[-1])
            elif term.op == "product":
                value = self.product()
            elif term.reduces:
                value = REDUCTIONS[term.op](np.broadcast_to(*arguments, self.shape))
            else:
                value = FUNCTIONS[term.op](*arguments)
            assert value.dtype.name in ("bool", "float32", "int32", "int64"), term
            values.append(value)
        memory = self.memory(0)
        memory[(self.offsets(0) + shift) // memory.itemsize] = values[-1]


def _sizes(loop):
    yield from (loop.length, *loop.sizes, *loop.steps, *sum(loop.strides, ()))
    yield from (address.offset for address in loop.addresses)
    yield from (n for lookup in loop.lookups for n in (lookup.size, lookup.stride))
    if loop.product:
        yield from (*loop.product.taps, loop.product.run, loop.product.pitch or 0)
    if loop.relay:
        yield loop.relay.row_bytes


def _check(loop, terms, dtypes):
    formula = loop.formula
    parts = [loop, formula, *formula.terms, *formula.accesses, *loop.addresses, *loop.lookups]
    for part in filter(None, [*parts, loop.product, loop.relay]):
        name = type(part).__name__
        assert type(part) is getattr(compiling, name)
        assert " ".join(attrs.fields_dict(type(part))) == FIELDS[name]
    assert {term.op for term in formula.terms} <= terms
    assert {access.dtype for access in formula.accesses} <= dtypes


def register(registry, family, floats=("float32",), **keywords):
    """Add the engine OUTSIDE, for `OPS` and one more set. Return a list of the loops it gets."""
    terms, dtypes = vocabulary(family, floats)
    seen = []

    def generate(loops):
        seen.extend(loops)
        for loop in loops:
            _check(loop, terms, dtypes)
        wanted = [size for loop in loops for size in _sizes(loop)]

        def bind(values):
            size = dict(zip(wanted, values, strict=True)).__getitem__

            def launch(arrays):
                passed = {}
                for loop in loops:
                    _Run(loop, size, arrays, passed)()

            return launch

        return wanted, bind

    opdock.add_compiler(
        registry,
        opdock.CPU,
        lambda region, options: compiling.FusedRegion(region, options, generate, **keywords),
        engine="OUTSIDE",
        ops=compiling.OPS | getattr(compiling, family),
        accepts=lambda call: compiling.declines(call, floats=floats),
    )
    return seen
