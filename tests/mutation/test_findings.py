"""One case of each kind of failure that damaged models have shown."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import opdock
from onnx_suite import floats, parse
from small_models import model, node, ramp

on_both_engines = pytest.mark.parametrize("engine", ["NUMPY,DEFAULT", "JIT,DEFAULT"])


@pytest.mark.parametrize("name", [b"Relu", b"acme", b"first", b"result", b"alpha", b"batch"])
def test_a_name_that_is_not_utf_8_is_damage(name):
    nodes = [node("Relu", "first", "a"), node("Elu", "a", "result", alpha=1.0)]
    content = model(nodes, {"first": ["batch"]}, "result").SerializeToString()
    with pytest.raises(opdock.ModelError, match="not UTF-8"):
        opdock.load(content.replace(name, b"\xff" + name[1:]))


@pytest.mark.parametrize("opset", [-1, 1 << 40])
def test_an_absurd_opset_is_damage(opset):
    with pytest.raises(opdock.ModelError, match=f"opset {opset}"):
        opdock.load(model([node("Relu", "x", "y")], {"x": [1]}, "y", opset=opset))


def test_an_output_of_a_subgraph_needs_a_name():
    proto = parse(
        "m (bool c) => (y) { y = If<then_branch=a () => (c) {}, else_branch=b () => (c) {}>(c) }"
    )
    proto.graph.node[0].attribute[0].g.output[0].name = ""
    with pytest.raises(opdock.ModelError, match="has no name"):
        opdock.load(proto)


@pytest.mark.parametrize(
    "indices", [[0, -1], [0, 4], [0], [[0], [1]], [[0, 0], [0, 2]], [0.0, 1.0]]
)
def test_the_indices_of_a_sparse_weight_must_fit_it(indices):
    proto = model([node("Relu", "w", "y")], {}, "y")
    parts = (numpy_helper.from_array(x, "w") for x in (floats(1, 2), np.array(indices)))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    with pytest.raises(opdock.ModelError, match="indices that do not fit"):
        opdock.load(proto)


@on_both_engines
@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("y, z = Split<num_outputs=-1>(x)", "num_outputs"),
        ("y, z = Split<num_outputs=4>(x)", "num_outputs"),
        ("y = RMSNormalization<stash_type=99>(x, x)", "99 is not an ONNX data type"),
        ("y = LayerNormalization<stash_type=7>(x, x)", "stash_type is 7"),
        (
            "s = Constant<value_ints=[1,1,4]>() a = Reshape(x, s) "
            "y = ConvTranspose<output_shape=[1,7]>(a, a)",
            "output_shape",
        ),
        ("s = Constant<value_floats=[3e38]>() y = Resize(x, , s)", "64 bits"),
        ("o = Optional<type=float[4]>() y = Relu(o)", "empty optional"),
        ("o = Optional<type=float[4]>() y = Shape(o)", "empty optional"),
        (
            "s = SequenceConstruct(x) y = SequenceMap<body=b (e) => (s) {}>(s)",
            "must give tensors",
        ),
        (
            "s = SequenceConstruct(x) y = Scan<num_scan_inputs=1, body=b (e) => (s) {}>(x)",
            "must be a tensor",
        ),
        (
            "s = SequenceConstruct(x) y = Loop<body=b (i, c, a) => (s, a) {}>(, , x)",
            "must be a boolean or an integer",
        ),
    ],
)
def test_a_node_that_cannot_run_is_explained(nodes, problem, engine):
    proto = parse(f"m (float[4] x) => (y) {{ {nodes} }}", 23)
    with pytest.raises(opdock.OpdockError, match=problem):
        opdock.Session(proto, engine=engine).run(None, {"x": ramp(4)})


@on_both_engines
@pytest.mark.parametrize(
    ("after", "columns"),
    [
        (node("Relu", "g", "y"), 0),
        (node("Slice", "g zero one", "y"), 2),
        (node("Slice", "g zero zero", "y"), 2),
        (node("Split", "g", "y unused", num_outputs=2), 2),
    ],
)
def test_a_bad_index_is_an_error_even_if_nothing_reads_what_it_gathers(after, columns, engine):
    inputs = {"x": [3, "n"], "i": ("int64", [2])}
    proto = model([node("Gather", "x i", "g"), after], inputs, "y", {"zero": [0], "one": [1]})
    session = opdock.Session(proto, engine=engine)
    for width in (2, columns):
        session.run(None, {"x": ramp(3, width), "i": [0, -3]})
        with pytest.raises(IndexError, match="'g'"):
            session.run(None, {"x": ramp(3, width), "i": [0, 3]})


@pytest.mark.parametrize("engine", ["NUMPY", "JIT"])
def test_a_power_of_one_half_is_that_of_c(engine):
    y = opdock.Functional.Pow(floats(-np.inf, -0.0, -1, 4), np.float32(0.5), engine=engine)
    np.testing.assert_array_equal(y, floats(np.inf, 0, np.nan, 2), strict=True)
    assert not np.signbit(y[1])


@pytest.mark.parametrize("engine", ["NUMPY", "JIT"])
@pytest.mark.parametrize("op", ["Elu", "Selu"])
def test_alpha_does_not_touch_zero(op, engine):
    assert opdock.Functional[op](floats(0), alpha=np.inf, engine=engine) == 0


@on_both_engines
def test_a_slope_cannot_make_its_input_larger(engine):
    with pytest.raises(ValueError, match="slope"):
        opdock.Functional.PRelu(ramp(3, 1), ramp(5), engine=engine)


@pytest.mark.parametrize(
    ("inputs", "y", "problem"), [("x", ["a"], "a name as y"), ("x x", "a", "Neg takes 1 input")]
)
def test_a_faulty_gradient_is_explained(inputs, y, problem):
    gradient = node("ai.onnx.preview.training.Gradient", "x", "g", xs=["x"], y=y)
    with pytest.raises(opdock.ModelError, match=problem):
        opdock.Session(model([node("Neg", inputs, "a"), gradient], {"x": [2]}, "g"))


def test_a_scan_of_no_iterations_over_sizes_that_clash_has_one_answer():
    body = "b (a, r) => (c, s) { c = Add(a, r) s = Neg(c) }"
    scan = f"z, y = Scan<num_scan_inputs=1, body={body}>(v, x)"
    proto = parse(f"m (float[n] v, float[t,k] x) => (y) {{ {scan} }}")
    feeds = {"v": ramp(4), "x": ramp(0, 5)}
    assert {opdock.Session(proto).run(None, feeds)[0].shape for _ in range(12)} == {(0, 5)}


@on_both_engines
def test_ceil_mode_drops_every_window_that_starts_in_the_last_padding(engine):
    window = {"kernel_shape": [2], "strides": [2], "pads": [0, 16], "ceil_mode": 1}
    y = opdock.Functional.MaxPool(floats(1, 2, 3).reshape(1, 1, 3), **window, engine=engine)
    assert y.tolist() == [[[2, 3]]]


@on_both_engines
def test_names_stay_text(engine):
    name = '"\n}; define void @f() { \\ %x */ #error'
    proto = model([node("Gather", "x i", "y")], {"x": [name], "i": ("int64", [name])}, "y")
    proto.graph.node[0].name = proto.graph.name = name
    session = opdock.Session(proto, engine=engine)
    assert session.run(None, {"x": floats(5, 6), "i": [1]})[0].tolist() == [6]
    with pytest.raises(IndexError) as caught:
        session.run(None, {"x": floats(5, 6), "i": [2]})
    assert repr(name) in str(caught.value)


def test_an_empty_array_with_a_vast_number_of_rows_takes_no_time(run_python):
    program = """
        import numpy as np, opdock
        from opdock import Functional as F

        def attend(x, k):
            return F.Softmax(x), F.MatMul(F.Softmax(F.MatMul(x, k)), k)

        graph = opdock.trace(attend, x=("float32", [None, None]), k=("float32", [None, None]))
        session = opdock.Session(graph, engine="JIT")
        for rows, size in [(3, 4), (1 << 40, 0)]:
            feeds = {"x": np.ones((rows, size), "f"), "k": np.ones((size, size), "f")}
            print([y.shape == (rows, size) for y in session.run(None, feeds)])
    """
    assert run_python(program).split() == ["[True,", "True]"] * 2


@on_both_engines
def test_attention_with_an_infinite_scale_is_nan(engine):
    attention = node("Attention", "x x x", "y", scale=-np.inf, softcap=2.0)
    session = opdock.Session(model([attention], {"x": [1, 1, 3, 4]}, "y", opset=23), engine=engine)
    assert np.isnan(session.run(None, {"x": ramp(1, 1, 3, 4)})[0]).all()


@on_both_engines
@pytest.mark.parametrize("op", ["InstanceNormalization", "LayerNormalization"])
@pytest.mark.parametrize("length", [3, 6, 7, 11])
def test_a_norm_of_large_equal_values_is_its_bias(op, length, engine):
    x, one = np.full((1, 1, length), 1e12, np.float32), np.float32([1])
    np.testing.assert_array_equal(opdock.Functional[op](x, one, one, engine=engine), x / x)
