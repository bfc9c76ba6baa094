"""Checks of every dtype that any back end of the fuser can be held to."""

import itertools

import numpy as np

import opdock
from jit.cases import samples
from jit.comparing import call
from opdock import Functional as F
from opdock import Graph, Node, Value
from opdock_graph._fusion.expressions import call as apply
from opdock_graph._fusion.lazy_tensor import Tensor
from opdock_graph._fusion.ops.table import LOWERINGS, Lowering
from opdock_graph.fuser import DTYPES, SCALAR_OPS
from opdock_kernel.scalar_ops import evaluate, result_dtype

EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 1e-4, "float64": 1e-11}


def edges(dtype):
    """Return the values of a dtype at which arithmetic and conversions go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = {0, 1, 2, 7, 33, 100, -1, -2, -7, low, low + 1, high - 1, high, high // 2 + 1}
        return np.array(sorted(n for n in values if low <= n <= high), dtype)
    sizes = [0, 1e-40, 0.4, 1, 1.5, 2.5, 200.7, 7e4, 2.0**31, 3e9, 2.0**63, 1e19, 3e38, np.inf]
    with np.errstate(over="ignore"):
        return np.array([np.nan, *sizes, *np.negative(sizes)]).astype(opdock.as_dtype(dtype))


def uses_of(dtype):
    """Yield each scalar operator that takes a dtype, with the dtype of its result."""
    for op, row in SCALAR_OPS.items():
        operands = ["bool"] * (op == "where") + [dtype] * (row.arity - (op == "where"))
        for to in sorted(DTYPES) if op == "cast" else [None]:
            try:
                yield op, result_dtype(op, operands, to)
            except TypeError:
                continue


def operands_of(op, flags, a, b):
    return [flags, a, b] if op == "where" else [a, b, a][: SCALAR_OPS[op].arity]


def _lowering(ctx, *inputs):
    op, to = ctx.attributes["op"], ctx.attributes["to"]
    operands = operands_of(op, *(x.expr for x in inputs))
    return Tensor(operands[0].cast(to) if op == "cast" else apply(op, *operands), ctx.shape)


def check_scalar_ops(registry, monkeypatch, dtype, device="cpu", **options):
    """Hold JIT's emitters to the table, for each operator on a dtype and each pair of edges."""

    @registry.declare("check.Term", infer=lambda flags, a, b, op, to: (to, a.shape))
    def declared(flags, a, b, *, op: str, to: str): ...

    monkeypatch.setitem(LOWERINGS, "check.Term", Lowering(_lowering))
    (ours,) = (k for k in registry.kernels("Add") if (k.engine, k.device_type) == ("JIT", device))
    opdock.add_compiler(
        registry, device, ours.function.compiler.compile, engine="JIT", ops=["check.Term"]
    )
    a, b = map(np.array, zip(*itertools.product(edges(dtype), repeat=2), strict=True))
    feeds, uses = {"flags": np.arange(len(a)) % 3 == 0, "a": a, "b": b}, list(uses_of(dtype))
    nodes = [Node("check.Term", feeds, [f"{op} {to}"], {"op": op, "to": to}) for op, to in uses]
    inputs = [Value(name, x.dtype, x.shape) for name, x in feeds.items()]
    graph = Graph(nodes, inputs, [Value(node.outputs[0]) for node in nodes])
    session = opdock.Session(graph, device, registry=registry, **options)
    for (op, to), found in zip(uses, session.run(None, feeds), strict=True):
        expected, note = evaluate(op, to, *operands_of(op, *feeds.values())), f"{op} to {to}"
        assert found.dtype == expected.dtype
        if "float" not in to:
            np.testing.assert_array_equal(found, expected, note)
            continue
        # Only a product can be exact where the separate one overflows.
        kept = np.isfinite(evaluate("*", to, a, b)) if op == "fma" else ...
        rounds = op == "fma" or SCALAR_OPS[op].cost > 1
        pair = (x.astype(np.float64)[kept] for x in (found, expected))
        np.testing.assert_allclose(*pair, rtol=5e-7 * rounds, atol=3e-45 * rounds, err_msg=note)


def retyped_calls(op, seed):
    """Yield a call of an operator in each dtype besides float32 that it and the fuser take."""
    if "float16" not in LOWERINGS[op].dtypes:
        return
    (inputs,), attributes = samples(op, 200 + seed, 1)
    schema = opdock.registry.schema(op)
    floats = [i for i, x in enumerate(inputs) if x is not None and x.dtype == np.float32]
    allowed = [schema.types[schema.input(i).type] for i in floats]
    for dtype in (
        sorted(LOWERINGS[op].dtypes.intersection(*allowed) - {"float32"}) if floats else ()
    ):

        def converted(x, dtype=dtype):
            whole = np.nan_to_num(x * 9, posinf=99, neginf=-99).astype(np.int64)
            return np.asarray(x if "float" in dtype else whole).astype(opdock.as_dtype(dtype))

        yield [converted(x) if i in floats else x for i, x in enumerate(inputs)], attributes


def check_retyped(op, inputs, attributes, found):
    """A half is computed in float32, and rounded once."""
    kinds = call(op, inputs, attributes, "NUMPY")
    wide = [x.astype("f4") if x is not None and "float16" in x.dtype.name else x for x in inputs]
    # Clip's default bounds depend on the dtype.
    exact = kinds if op == "Clip" else call(op, wide, attributes, "NUMPY")
    note = f"{op} {attributes} {[x if x is None else (x.dtype, x.shape) for x in inputs]}"
    for y, kind, value in zip(found, kinds, exact, strict=True):
        assert (y.dtype, y.shape) == (kind.dtype, kind.shape), note
        if (epsilon := EPSILON.get(y.dtype.name)) is None:
            np.testing.assert_array_equal(y, value, note)
            continue
        with np.errstate(over="ignore"):
            pair = y.astype(np.float64), value.astype(y.dtype).astype(np.float64)
        np.testing.assert_allclose(*pair, epsilon, atol=min(epsilon, 5e-5), err_msg=note)


def masked_wave(ids, x):
    """Make a mask of int64 ids, and choose between Sin and Cos with it."""
    causal = F.Trilu(F.Expand(True, F.Shape(x)), upper=0)
    even = F.Equal(F.Mod(F.Add(ids, F.Range(0, x.shape[1], 1)), 2), 0)
    return F.Where(F.And(F.And(F.Greater(ids, 0), even), causal), F.Sin(x), F.Cos(x))


def check_masked_wave(make_session):
    specs = {"ids": ("int64", ["b", "t"]), "x": ("float32", ["b", "t"])}
    session = make_session(opdock.trace(masked_wave, **specs))
    for shape in [(3, 5), (40, 37), (1, 1)]:
        rng = np.random.default_rng(0)
        ids, x = rng.integers(-3, 9, shape), rng.normal(0, 9, shape).astype(np.float32)
        mask = np.tril((ids > 0) & ((ids + np.arange(shape[1])) % 2 == 0))
        (y,) = session.run(None, {"ids": ids, "x": x})
        np.testing.assert_allclose(y, np.where(mask, np.sin(x), np.cos(x)), atol=1e-6)
    assert [step.engine for step in session.placement()] == ["JIT"]
