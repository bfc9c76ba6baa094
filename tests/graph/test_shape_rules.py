"""Inference, held against the real outputs of ONNX's cases."""

import attrs
import numpy as np
import pytest

import opdock
from one_node import normal
from onnx_suite import data_of, node_cases, parse
from opdock_core._schemas.standard import standard_names
from opdock_graph import ModelError
from opdock_graph._runtime.subgraph_runners import RUNNERS
from opdock_graph._shapes.rules import SHAPES
from opdock_graph._sizes import Size, substitute
from opdock_graph._tracing.builder import Builder


def inferred(case, sizes, constant_host_inputs):
    """Return the facts of the outputs, and the real value of each symbol of the inputs."""
    graph, (feeds, _) = opdock.load(case.model), data_of(case)
    builder, symbols = Builder(opdock.registry.target("cpu")), {}
    host_inputs = {
        name
        for node in graph.nodes
        for position, name in enumerate(node.inputs)
        if opdock.registry.schema(node.op, node.opset).input(position).host
    }
    for value in graph.inputs:
        x = feeds.get(value.name)
        if value.container or value.name in host_inputs:
            builder.define_input(value)
            if constant_host_inputs and not value.container:
                builder.facts[value.name] = builder.facts[builder.name_of(x)]
            continue
        shape = {"fixed": x.shape, "symbolic": (None,) * x.ndim, "unranked": None}[sizes]
        builder.define_input(attrs.evolve(value, shape=shape))
    for symbol, (name, axis) in builder.sources.items():
        symbols[symbol] = feeds[name].shape[axis]
    builder.add(graph.nodes[0])
    return [builder.facts[value.name] for value in graph.outputs], symbols


def single_nodes():
    for case in node_cases():
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type not in (*RUNNERS, "Constant"):
            yield case


@pytest.mark.parametrize("constant_host_inputs", [True, False])
@pytest.mark.parametrize("sizes", ["fixed", "symbolic", "unranked"])
def test_inference_never_contradicts_a_real_output(sizes, constant_host_inputs):
    wrong, untyped, unranked, inexact, total = [], [], [], [], 0
    for case in single_nodes():
        facts, symbols = inferred(case, sizes, constant_host_inputs)
        for fact, real in zip(facts, data_of(case)[1], strict=True):
            if not isinstance(real, np.ndarray):
                continue
            total += 1
            dtype = np.dtype(object) if real.dtype.kind == "U" else real.dtype
            found = [substitute(size, symbols) for size in fact.shape or ()]
            fits = fact.shape is None or len(found) == real.ndim
            fits &= all(
                isinstance(a, Size) or a == b for a, b in zip(found, real.shape, strict=False)
            )
            if not fits or (fact.dtype is not None and fact.dtype != dtype):
                wrong.append((case.name, fact, real.dtype, real.shape))
            untyped += [case.name] * (fact.dtype is None)
            unranked += [case.name] * (fact.shape is None)
            inexact += [case.name] * (tuple(found) != real.shape)
    assert not wrong
    assert len(untyped) < 0.01 * total, untyped
    if constant_host_inputs and sizes != "unranked":
        assert len(unranked) < 0.01 * total, unranked
        assert len(inexact) < (0.05 if sizes == "fixed" else 0.08) * total, inexact


def test_every_standard_operator_has_a_shape_rule():
    adapted = {"Scatter", "Upsample"}
    no_tensor = {"Optional", "SequenceEmpty", "ai.onnx.ml.ZipMap"}
    replaced = {"Constant", "ai.onnx.preview.training.Gradient"}
    assert standard_names() - set(SHAPES) == {*RUNNERS, *adapted, *no_tensor, *replaced}


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "problem"),
    [
        ("Gemm", [(2, 3, 4), (5, 6)], {}, "inner sizes"),
        ("Gemm", [(2, 3), (1, 3, 4)], {}, "B must have rank 2"),
        ("Gemm", [(), (1, 4)], {}, "A must have rank 1 or more"),
        ("Gemm", [(3,), (3, 4), (1, 4)], {}, "C has rank 2"),
        ("Conv", [(1, 1, 4, 4), (1, 1, 2, 2)], {"kernel_shape": [2]}, "length of kernel_shape"),
        ("DepthToSpace", [(1, 6, 2, 2)], {"blocksize": 2}, "remainder"),
        ("DepthToSpace", [(1, 4, 2, 2)], {"blocksize": -2}, "positive"),
        ("SpaceToDepth", [(1, 1, 4, 3)], {"blocksize": 2}, "remainder"),
        ("Einsum", [(2, 3), (4, 5)], {"equation": "ij,jk->ik"}, "broadcast"),
        ("Einsum", [(2, 3)], {"equation": "ijk->i"}, "rank 3"),
        ("Einsum", [(2, 3)], {"equation": "ij->k"}, "must be in an input"),
        ("LSTM", [(5, 1, 3), (1, 8, 4), (1, 8, 2)], {}, "axis 2 of W"),
        ("Attention", [(1, 3, 2, 4), (1, 2, 2, 4), (1, 2, 2, 4)], {}, "heads"),
        ("GroupNormalization", [(1, 6, 2), (6,), (6,)], {"num_groups": 4}, "num_groups"),
        ("GridSample", [(1, 1, 4, 4), (1, 2, 2, 3)], {}, "last size of the grid"),
        ("SwiGLU", [(2, 3), (3,)], {}, "rank 2"),
        ("Resize", [(2, 3)], {}, "either scales or sizes"),
    ],
)
def test_shapes_that_cannot_work_are_refused_before_anything_runs(op, shapes, attributes, problem):
    def call(a, b=None, c=None):
        return opdock.Functional[op](*(a, b, c)[: len(shapes)], **attributes)

    inputs = {name: ("float32", shape) for name, shape in zip("abc", shapes, strict=False)}
    with pytest.raises(opdock.OpdockError, match=problem):
        opdock.trace(call, **inputs)


@pytest.mark.parametrize("scale", [0.5, 0.6, 0.7, 1, 1.5, 2, 1 / 3])
def test_sizes_computed_from_a_resized_shape_are_the_real_ones(scale):
    session = opdock.Session(
        parse(f"""g (float[n] x) => (float[m] y, int64[1] size) <float[1] s = {{{scale}}}> {{
            y = Resize(x, , s)
            size = Shape(y)
        }}""")
    )
    for length in (3, 10, 11, 30):
        y, size = session.run(None, {"x": normal(length)})
        assert size.tolist() == [len(y)]


def test_items_of_a_sequence_keep_their_dtype_and_rank():
    def halves(x):
        parts = opdock.Functional.SplitToSequence(x, np.int64(2), axis=1)
        return opdock.Functional.SequenceAt(parts, np.int64(0))

    (output,) = opdock.trace(halves, x=("float16", ["batch", 4])).outputs
    assert (output.dtype, output.shape) == (np.float16, ("batch", None))


def test_a_model_with_a_node_that_cannot_run_names_it():
    with pytest.raises(ModelError, match=r"TopK.*'v'.*K is larger"):
        opdock.Session(
            parse("g (float[3] x) => (float[n] v) <int64[1] k = {4}> { v, i = TopK(x, k) }")
        )


def test_dividing_by_a_size_of_zero_gives_what_the_kernel_gives():
    model = parse("""g (float[n, 0] x) => (int64[2] y) <int64[2] c = {6, 4}> {
        shape = Shape(x)  y = Div(c, shape)
    }""")
    (y,) = opdock.Session(model).run(None, {"x": normal(2, 0)})
    assert y.tolist() == opdock.Functional.Div([6, 4], [2, 0], engine="NUMPY").tolist()
