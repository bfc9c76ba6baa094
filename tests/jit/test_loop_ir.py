"""The verifier, the reference interpreter and the capabilities of a back end."""

import attrs
import numpy as np
import pytest

import opdock
from jit.cases import CASES, samples
from jit.comparing import assert_close, call, feeds_of, one_node
from jit.random_graphs import check_graph
from opdock import Functional as F
from opdock_graph import fuser

FORMATS = frozenset(
    [
        fuser.BlockQuantized,
        fuser.Panels,
        fuser.Strided,
        fuser.Columns,
        fuser.Depthwise,
        fuser.Winograd,
    ]
)
EVERYTHING = fuser.Capabilities(
    terms=frozenset([*fuser.SCALAR_OPS, "gather", "index", "scatter"]),
    dtypes=fuser.DTYPES,
    matmul=fuser.MatmulSupport(FORMATS, lambda columns: 8, 256),
    chains=True,
    channels_last=True,
    steps=frozenset([fuser.Branch, fuser.Repeat]),
)
EXPANDABLE = {op for op, row in fuser.SCALAR_OPS.items() if row.expansion}


def interpreted(registry, capabilities=EVERYTHING):
    """Add the engine REFERENCE, and return a list of the loops that it gets."""
    seen = []

    def generate(loops):
        seen.extend(loops)
        return fuser.interpret(loops)

    opdock.add_compiler(
        registry,
        opdock.CPU,
        lambda region, options: fuser.FusedRegion(region, options, generate, capabilities),
        engine="REFERENCE",
        ops=fuser.ops_for(capabilities),
        accepts=lambda call: fuser.declines(call, capabilities),
    )
    return seen


@pytest.mark.parametrize("op", sorted(CASES))
def test_the_interpreter_agrees_with_numpy_with_and_without_expansions(registry, op):
    terms = EVERYTHING.terms - (EXPANDABLE if len(op) % 2 or op == "MatMulInteger" else set())
    interpreted(registry, attrs.evolve(EVERYTHING, terms=terms))
    for seed in range(3):
        (inputs,), attributes = samples(op, seed, 1)
        graph = one_node(op, [inputs], attributes, fixes=seed % 2)
        found = opdock.Session(graph, engine="REFERENCE").run(None, feeds_of(graph, inputs))
        assert_close(found, call(op, inputs, attributes, "NUMPY"), 8)


@pytest.mark.parametrize("seed", range(20, 30))
def test_the_interpreter_runs_random_graphs(registry, seed):
    interpreted(registry)
    check_graph(seed, 2, engine="REFERENCE,NUMPY")


@pytest.mark.parametrize(
    ("size", "groups", "layout"), [(14, 1, "Winograd"), (7, 1, "Winograd"), (7, 17, "Depthwise")]
)
def test_the_interpreter_reads_each_format_of_a_convolution(registry, size, groups, layout):
    loops, rng = interpreted(registry), np.random.default_rng(0)
    x, w = (
        rng.standard_normal(shape, np.float32)
        for shape in ([2, 17, size, size], [17, 17 // groups, 3, 3])
    )
    attributes = {"group": groups, "pads": [1, 1, 1, 1]}
    graph = one_node("Conv", [[x, w]], attributes)
    found = opdock.Session(graph, engine="REFERENCE").run(None, {"x0": x})
    assert_close(found, call("Conv", [x, w], attributes, "NUMPY"), 8)
    assert [type(each.formula.matmul.b).__name__ for each in loops if each.contraction] == [layout]


def test_a_back_end_is_offered_only_what_it_has():
    plain = attrs.evolve(EVERYTHING, terms=EVERYTHING.terms - {"sin", "index"}, matmul=None)
    lost = set(fuser.ops_for(EVERYTHING)) - set(fuser.ops_for(plain))
    assert {"Conv", "MatMul", "Range", "Sin", "Tan", "Trilu"} <= lost
    assert lost.isdisjoint(["Add", "Cos", "Gather", "Softmax"])


def test_a_back_end_gets_no_dtype_that_it_lacks(registry):
    interpreted(registry, attrs.evolve(EVERYTHING, dtypes=frozenset(["bool", "float32", "int64"])))
    with pytest.raises(opdock.NoKernelError, match="takes float32 or int64"):
        F.Add(np.float64([1]), 1, engine="REFERENCE")
    with pytest.raises(opdock.NoKernelError, match="gives only bool, float32 or int64"):
        F.Cast(np.float32([1]), to=opdock.dtype_code("int8"), engine="REFERENCE")


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, {"dtype": "int32"}, "has the wrong dtype"),
        (1, {"dtype": "float64"}, "not defined for float64"),
        (1, {"arguments": (2,)}, "does not come before"),
        (2, {"arguments": (0,)}, "not defined for int64"),
        (2, {"arguments": (1, 1)}, "not defined for float32, float32"),
        (2, {"dtype": "bool"}, "must be float32"),
        (2, {"op": "cos"}, "beyond the back end"),
        (2, {"op": "gather", "detail": 1}, "needs an index"),
    ],
)
def test_the_verifier_refuses_a_loop_that_is_wrong(registry, index, change, message):
    capabilities = attrs.evolve(EVERYTHING, terms=EVERYTHING.terms - {"cos"})
    loops = interpreted(registry, capabilities)
    graph = opdock.trace(lambda x: F.Exp(F.Cast(x, to=1)), x=("int64", ["n"]))
    opdock.Session(graph, engine="REFERENCE").run(None, {"x": np.arange(3)})
    terms = list(loops[0].formula.terms)
    assert [(term.op, term.dtype) for term in terms] == [
        ("load", "int64"),
        ("cast", "float32"),
        ("exp", "float32"),
    ]
    terms[index] = attrs.evolve(terms[index], **change)
    wrong = attrs.evolve(loops[0], formula=attrs.evolve(loops[0].formula, terms=tuple(terms)))
    with pytest.raises(TypeError, match=message):
        fuser.verify(wrong, capabilities)
