"""What is saved is what was read; what was traced runs elsewhere."""

import attrs
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opdock
from one_node import session_of
from onnx_suite import assert_all_same, floats, node_cases, parse
from opdock import ArgumentError, Graph, ModelError, Node, Session, Value
from opdock import Functional as F
from opdock_graph._export.bodies_as_functions import is_standard
from opdock_graph._ir.graph import Header

X = floats([1, -2], [3, 4])
MATRIX = "float32", ["n", 2]
DTYPES = [opdock.dtype_from_code(code) for code in range(1, 29)]


@pytest.fixture
def saved(tmp_path):
    def save(graph, check=True):
        graph.save(path := tmp_path / "model.onnx")
        if check:
            onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)

    return save


def opsets(proto):
    return {entry.domain: entry.version for entry in proto.opset_import}


def assert_runs(proto, feeds, expected):
    for session in (session_of(proto), Session(proto, engine="NUMPY,DEFAULT")):
        assert_all_same(session.run(None, feeds), expected)


def test_the_header_and_the_metadata_survive_loading_pruning_and_saving(saved):
    proto = parse(
        "g (float[n] x) => (float[n] y) <float[n] a> { [one] a = Neg(x)  y = Abs(a) }", 15
    )
    proto.producer_name, proto.producer_version, proto.domain = "maker", "1.2", "org.example"
    proto.model_version, proto.doc_string, proto.graph.doc_string = 7, "A model.", "A graph."
    proto.ir_version = 9
    helper.set_model_props(proto, {"voice": "é", "empty": ""})
    again = saved(opdock.load(proto).prune())
    assert onnx.printer.to_text(again) == onnx.printer.to_text(proto)
    assert again.graph.doc_string == "A graph."


def test_functions_overloads_references_and_subgraphs_are_written_as_they_were_read(saved):
    proto = parse("""g (float[2, 2] x, bool c) => (float[2, 2] y, float[2, 2] z) {
        y = local.Outer <slope = 0.5> (x, c)
        z = local.Leaky:twice (x)
    }
    <domain: "local", opset_import: ["": 20]>
    Leaky <alpha> (x) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Outer <slope> (x, c) => (y) {
        y = If (c) <then_branch = t () => (float[2, 2] a) {
                        a = local.Leaky <alpha: float = @slope> (x)
                    }, else_branch = e () => (float[2, 2] b) { b = Neg(x) }>
    }
    <domain: "local", overload: "twice", opset_import: ["": 21]>
    Leaky <alpha: float = 2.0> (x) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }
    """)
    again = saved(opdock.load(proto))
    assert onnx.printer.to_text(again) == onnx.printer.to_text(proto)
    expected = [floats([1, -1], [3, 4]), floats([1, -4], [3, 4])]
    assert_all_same(Session(again).run(None, {"x": X, "c": np.array(True)}), expected)


def test_pruning_drops_the_functions_that_are_no_longer_called(saved):
    proto = parse("""g (float[2, 2] x) => (float[2, 2] y) { a = local.Twice(x)  y = local.Less(a) }
    <domain: "local", opset_import: ["": 21]>
    Twice (x) => (y) { two = Constant <value_float = 2.0> ()  y = Mul(x, two) }
    <domain: "local", opset_import: ["": 21]>
    Less (x) => (y) { y = Neg(x) }
    """)
    head = saved(opdock.load(proto).prune(["a"]))
    assert [function.name for function in head.functions] == ["Twice"]
    assert_runs(head, {"x": X}, [2 * X])


@pytest.mark.parametrize("with_header", [True, False])
def test_a_function_whose_name_has_a_dot_stays_in_its_domain(saved, with_header):
    proto = parse("""g (float[2, 2] x) => (float[2, 2] y) { y = local.Outer(x) }
    <domain: "local", opset_import: ["": 21]>
    Inner (x) => (y) { y = Neg(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Outer (x) => (y) { y = local.Inner(x) }
    """)
    proto.functions[0].name = proto.functions[1].node[0].op_type = "Inner.1"
    graph = opdock.load(proto)
    again = saved(graph if with_header else attrs.evolve(graph, header=Header()))
    assert (again.functions[0].domain, again.functions[0].name) == ("local", "Inner.1")
    assert_runs(again, {"x": X}, [-X])


def test_functions_of_one_name_from_two_models_are_kept_apart(saved):
    a, b = (
        opdock.load(
            parse(f"""g (float[2, 2] x) => (float[2, 2] {op}) {{ {op} = local.F(x) }}
            <domain: "local", opset_import: ["": 21]>
            F (x) => (y) {{ y = {op}(x) }}""")
        )
        for op in ("Neg", "Abs")
    )
    both = Graph([*a.nodes, *b.nodes], a.inputs, [*a.outputs, *b.outputs])
    assert_runs(saved(both), {"x": X}, [-X, abs(X)])


def test_strings_survive_to_their_last_byte(saved):
    texts = [b"a\0", b"\0", b""]
    proto = parse("g () => (string[3] s) {}")
    proto.graph.initializer.add(name="s", data_type=8, dims=[3], string_data=texts)
    assert saved(opdock.load(proto)).graph.initializer[0].string_data == texts


def test_doc_strings_that_are_not_utf_8_are_escaped(saved):
    proto = parse("g (float[2] x) => (float[2] x) {}")
    proto.doc_string = proto.graph.doc_string = proto.producer_name = "cafe"
    again = saved(opdock.load(proto.SerializeToString().replace(b"cafe", b"caf\xe9")))
    assert again.doc_string == again.graph.doc_string == again.producer_name == r"caf\xe9"


def test_the_attributes_of_an_unknown_operator_keep_their_types(saved):
    proto = parse("g (float[2] x) => (float[2] y) { y = local.Unknown(x) }")
    kinds, tensor = onnx.AttributeProto, numpy_helper.from_array(X)
    of_type = helper.make_tensor_type_proto(onnx.TensorProto.INT8, ["n", 3])
    values = [1, 1.0, b"\xff", tensor, of_type, [1], [1.0], ["é"], [tensor], [of_type]]
    attributes = [helper.make_attribute(f"a{i}", value) for i, value in enumerate(values)]
    attributes += [
        helper.make_attribute(f"e{k}", [], attr_type=k) for k in (kinds.FLOATS, kinds.STRINGS)
    ]
    proto.graph.node[0].attribute.extend(attributes)
    assert list(saved(opdock.load(proto)).graph.node[0].attribute) == attributes


def test_sequence_map_and_optional_types_survive(saved):
    types = "seq(float[n, 2]) a, map(string, double[]) b, optional(seq(int8[3])) c, "
    types += "seq(map(int64, float[])) d, sparse_tensor(float[4]) e, bool f, float[?, 0] h"
    proto = parse(f"g ({types}) => ({types}) {{}}")
    again = saved(opdock.load(proto))
    assert list(again.graph.input) == list(again.graph.output) == list(proto.graph.input)


@pytest.mark.parametrize("external_data", [False, True])
def test_weights_of_every_dtype_survive(tmp_path, external_data):
    numbers = np.resize([1, 0, 1, 1], (3, 683)).T
    weights = {
        dtype.name: numbers.astype(str).astype(object) if dtype.hasobject else numbers.astype(dtype)
        for dtype in DTYPES
    }
    weights["float8_e8m0fnu"] = (numbers + 1).astype("float8_e8m0fnu")  # It has no zero.
    weights |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3))}
    path = tmp_path / "model.onnx"
    Graph([], [], map(Value, weights), weights).save(path, external_data=external_data)
    onnx.checker.check_model(path, full_check=True)
    theirs = {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    for found in (theirs, opdock.load(path).constants):
        for name, array in weights.items():
            assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
            assert found[name].tolist() == array.tolist()


def test_a_model_of_ir_version_3_stays_one(saved):
    proto = parse(
        """g (float[2, 2] x, bool c, float w) => (float[2, 2] y) <float w = {2}> {
        y = If (c) <then_branch = t () => (float[2, 2] a) {
                        one = Constant <value = float {1}> ()  a = Add(x, one)
                    }, else_branch = e () => (float[2, 2] b) { b = Mul(x, w) }>
    }""",
        8,
    )
    proto.ir_version = 3
    again = saved(opdock.load(proto))
    assert again.ir_version == 3
    assert_runs(again, {"x": X, "c": np.array(True)}, [X + 1])


INDICES = np.array([[0, 0]])


@pytest.mark.parametrize(
    ("function", "opset"),
    [
        (lambda x: F.Relu(F.Gemm(x, X, transB=1)), 13),
        (lambda x: F.Cast(x, to=onnx.TensorProto.INT32), 13),
        (lambda x: F.Relu(F.Cast(x, to=onnx.TensorProto.INT32)), 14),
        (lambda x: F.Reshape(x, [x.shape[0] * 2]), 15),
        (lambda x: F.LayerNormalization(x, X[0]), 17),
        (lambda x: F.ReduceMean(x, [1]), 18),
        (lambda x: F.ReduceLogSumExp(x, [1]), 18),
        (lambda x: F.ScatterElements(x, INDICES, X[1:]), 13),
        (lambda x: F.ScatterElements(x, INDICES, X[1:], reduction="max"), 18),
        (lambda x: F.Pad(x, [1, 0, 1, 0], mode="wrap"), 19),
        (lambda x: F.Gelu(x), 20),
        (lambda x: F.Mod(x, 3.0, fmod=1), 13),
        (lambda x: F.opset(11).Softmax(F.opset(11).Unsqueeze(x, axes=[0]), axis=0), 11),
    ],
)
def test_a_trace_is_stamped_with_the_oldest_opset_that_means_the_same(saved, function, opset):
    proto = saved(opdock.trace(function, x=MATRIX))
    assert opsets(proto) == {"": opset}
    assert_runs(proto, {"x": X}, [function(X)])


@pytest.mark.parametrize(
    ("function", "opset"),
    [
        (lambda x: F.Gemm(F.Unsqueeze(x, [0]), X), 29),
        (lambda x: F.ScatterElements(x, INDICES, X[1:], reduction="mean"), 29),
        (lambda x: F.Mod(x, 3.0), 28),
        (lambda x: F.MaxPool(F.Unsqueeze(x, [0]), kernel_shape=[1], strides=[2], ceil_mode=1), 22),
    ],
)
def test_what_only_a_new_opset_means_is_stamped_with_it(saved, function, opset):
    proto = saved(opdock.trace(function, x=MATRIX))
    assert opsets(proto) == {"": opset}
    assert_all_same(Session(proto, engine="NUMPY").run(None, {"x": X}), [function(X)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.Gelu(F.opset(11).Softmax(x, axis=0)),
        lambda x: F.Scatter(x, INDICES, X[1:]),
        lambda x: F.ReluGradient(x, F.EluGradient(x, x, alpha=0.5)),
        lambda x: F.TanhGradient(x, F.SigmoidGradient(x, x)),
        lambda x: F["com.microsoft.BiasGelu"](x, X[0]),
    ],
)
def test_what_the_stamped_opset_lacks_is_saved_as_a_function(saved, function):
    proto = saved(opdock.trace(function, x=MATRIX))
    assert {each.domain for each in proto.functions} == {"opdock"}
    assert_runs(proto, {"x": X}, [function(X)])


def test_only_what_onnx_has_is_saved_as_onnxs(registry):
    for op in registry.list_ops():
        domain, _, bare = op.rpartition(".")
        assert is_standard(registry.schema(op)) == onnx.defs.has(bare, domain), op


@pytest.fixture
def acme(registry):
    @registry.op("acme.Affine")
    def affine(x, bias=None, *more, gain: float = 2.0, flip: bool = False):
        y = F.Mul(F.Neg(x) if flip else x, gain)
        return F.Sum(y, *([] if bias is None else [bias]), *more)

    @registry.op("acme.Pair", outputs=("Same", "Twice"))
    def pair(x):
        return x, F["acme.Affine"](x)


@pytest.mark.usefixtures("acme")
def test_a_composite_is_one_function_for_each_arity_and_set_of_attributes(saved):
    def function(x):
        affine = F["acme.Affine"]
        same = [affine(x), affine(F.Concat(x, x, axis=1)), affine(x, gain=2)]
        others = [affine(x, x), affine(x, None, x), affine(x, gain=3), affine(x, flip=True)]
        return [*same, *others]

    proto = saved(opdock.trace(function, x=MATRIX))
    assert len(proto.functions) == 5
    assert {each.domain for each in proto.functions} == {"acme"}
    assert_runs(proto, {"x": X}, [2 * X, 2 * np.hstack([X, X]), 2 * X, *[3 * X] * 3, -2 * X])


@pytest.mark.usefixtures("acme")
def test_composites_may_nest_and_differ_in_dtype_and_need_no_plugin_once_saved(saved):
    def function(x):
        return [*F["acme.Pair"](x), F["acme.Affine"](F.Cast(x, to=onnx.TensorProto.DOUBLE))]

    proto, expected = saved(opdock.trace(function, x=MATRIX)), [X, 2 * X, 2 * X.astype(float)]
    assert_runs(proto, {"x": X}, expected)
    without = Session(proto, engine="NUMPY", registry=opdock.Registry(plugins=True))
    assert_all_same(without.run(None, {"x": X}), expected)


@pytest.mark.usefixtures("acme")
def test_a_kernel_still_takes_a_saved_composite_with_its_attributes(saved, registry):
    proto = saved(opdock.trace(lambda x: F["acme.Affine"](x, gain=5), x=MATRIX))
    registry.kernel("acme.Affine", "cpu", engine="ACME")(lambda x, *rest, gain: x + gain)
    assert_all_same(Session(proto).run(None, {"x": X}), [X + 5])


def test_an_operator_with_no_body_is_saved_as_it_is(saved, registry):
    @registry.declare("acme.Opaque", version=3)
    def opaque(x, *, gains: list[float]): ...

    proto = saved(opdock.trace(lambda x: F["acme.Opaque"](x, gains=[]), x=MATRIX), check=False)
    assert (opsets(proto)["acme"], list(proto.functions)) == (3, [])
    assert proto.graph.node[0].attribute[0].type == onnx.AttributeProto.FLOATS


def test_a_node_saved_without_its_body_does_not_get_that_of_another(saved, registry):
    registry.op("acme.Odd")(lambda x: F.Neg(x) if x.shape[0] > 1 else x)
    graph = opdock.trace(lambda x, y: [F["acme.Odd"](x), F["acme.Odd"](y)], x=X, y=MATRIX)
    with pytest.warns(UserWarning, match="saved without its body"):
        proto = saved(graph, check=False)
    assert [bool(node.function) for node in opdock.load(proto).nodes] == [True, False]


def test_a_body_that_needs_sizes_is_saved_only_where_they_are_fixed(saved, registry):
    registry.op("acme.Odd")(lambda x: F.Neg(x) if x.shape[0] > 1 else x)
    assert_runs(saved(opdock.trace(lambda x: F["acme.Odd"](x), x=X)), {"x": X}, [-X])
    with pytest.warns(UserWarning, match=r"acme\.Odd .* is saved without its body"):
        saved(opdock.trace(lambda x: F["acme.Odd"](x), x=MATRIX), check=False)


@pytest.mark.usefixtures("acme")
def test_traced_branches_are_saved_with_names_of_their_own(saved):
    yes = opdock.trace(lambda: F["acme.Affine"](X))
    no = opdock.trace(lambda: F.Neg(X))

    def function(c, x):
        return F.Add(F.If(c, then_branch=yes, else_branch=no, num_outputs=1)[0], F.Add(x, X))

    proto = saved(opdock.trace(function, c=("bool", []), x=MATRIX))
    assert_runs(proto, {"c": np.array(True), "x": X}, [4 * X])


def test_a_graph_made_by_hand_gets_its_types_from_the_schemas(saved):
    nodes = [Node("Neg", ["a"], ["y"]), Node("LeakyRelu", ["x"], ["a"], {"alpha": 2})]
    proto = saved(Graph(nodes, [Value("x", X.dtype, ("n", 2))], [Value("y")]))
    assert_runs(proto, {"x": X}, [floats([-1, 4], [-3, -4])])


def test_what_a_file_cannot_hold_is_refused_by_name(saved):
    graph = Graph([Node("acme.Any", [], ["y"], {"table": {}})], [], [Value("y")])
    with pytest.raises(ModelError, match="attribute 'table' of node 'y' cannot be saved"):
        saved(graph)
    with pytest.raises(ArgumentError, match="Metadata is text, but has 'epoch': 3"):
        saved(Graph([], [], [], metadata={"epoch": 3}))


@pytest.mark.slow
def test_each_of_onnxs_cases_passes_the_checker_as_it_was_and_at_its_oldest_opset(saved):
    def is_valid(proto):
        try:
            onnx.checker.check_model(proto, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return False
        return True

    for case in node_cases():
        if "expanded" not in case.name and is_valid(case.model):
            graph = opdock.load(case.model)
            again = saved(graph)
            assert opsets(again) == opsets(case.model), case.name
            assert list(again.graph.output) == list(case.model.graph.output), case.name
            assert is_valid(saved(attrs.evolve(graph, header=Header()), check=False)), case.name
