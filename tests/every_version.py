"""Calls of every standard operator at every version, made from ONNX's cases of the newest."""

import collections
import functools
import re

import attrs
import numpy as np
from onnx import TensorProto, defs, helper, numpy_helper, parser

import opdock
from onnx_suite import data_of, floats, node_cases
from opdock_core.planning import spec_of
from operator_cases import OUR_CASES, STUMP

IMAGE = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
DOUBLED = IMAGE.repeat(2, 2).repeat(2, 3)
WORDS, NUMBERS = np.array(["dog", "eel", "cat"], object), np.int64([1, 7, 0])
ONE, GATE = floats([[1]]), 1 / (1 + np.exp(-1.0))
CLASSES = {"classes_strings": ["cat", "dog"]}


def _body(text):
    return parser.parse_graph(f"body {text}")


BRANCHES = {
    f"{name}_branch": _body(f"() => (float[1] y) {{ y = Constant<value = float[1] {{{n}}}>() }}")
    for name, n in (("then", 1), ("else", 2))
}
NEGATING = _body("(int64 i, bool c, float x) => (bool d, float y) { d = Identity(c)  y = Neg(x) }")
SUMMING = _body("(float s, float x) => (float t) { t = Add(s, x) }")
FOREST = {key.replace("target_", "class_"): x for key, x in STUMP.items() if key != "n_targets"}
LABELS = {"classlabels_ints": [4, 5]}
#: A version, inputs, attributes and the results by its text, where no case of ONNX's will do.
MORE_CASES = {
    "Concat": [(1, [IMAGE, IMAGE], {}, [np.concatenate([IMAGE, IMAGE], 1)])],
    "DepthToSpace": [(1, [floats([[[1]], [[2]], [[3]], [[4]]])], {"blocksize": 2}, None)],
    "GlobalLpPool": [(1, [floats([[1, 4]])], {"p": 0.5}, [floats([[9]])])],
    "GroupNormalization": [(18, [IMAGE, floats(0), floats(3)], {"num_groups": 1}, [IMAGE * 0 + 3])],
    "If": [(1, [np.array(False)], BRANCHES, [floats(2)])],
    "LSTM": [
        (
            1,
            [ONE, ONE.repeat(4, 1), ONE.repeat(4, 1)],
            {"hidden_size": 1},
            [floats([[[GATE * np.tanh(GATE * np.tanh(1))]]])],
        )
    ],
    "Loop": [(1, [np.array(3), np.array(True), floats(2)[0, ...]], {"body": NEGATING}, None)],
    "LpPool": [(1, [floats([[1, 4, 9]])], {"p": 0.5, "kernel_shape": [2]}, [floats([[9, 25]])])],
    "PRelu": [(1, [-IMAGE, floats(2)], {}, [-2 * IMAGE])],
    "Pad": [(1, [floats(1)], {"paddings": [1, 0], "value": 5.0}, [floats(5, 1)])],
    "RNN": [(1, [ONE, ONE, ONE], {"hidden_size": 1}, [np.tanh(ONE[None])])],
    "Resize": [
        (10, [IMAGE, floats(1, 1, 2, 2)], {}, [DOUBLED]),
        (11, [IMAGE, floats(), floats(1, 1, 2, 2)], {}, [DOUBLED]),
    ],
    "RoiAlign": [(10, [IMAGE * 0 + 1, floats([0, 0, 2, 2]), np.int64([0])], {}, None)],
    "Scan": [
        (
            8,
            [None, floats(0), floats([1, 2])],
            {"body": SUMMING, "num_scan_inputs": 1},
            [floats(3)],
        ),
        (9, [floats(0)[0, ...], floats(1, 2)], {"body": SUMMING, "num_scan_inputs": 1}, None),
    ],
    "Tile": [(1, [IMAGE, floats(2), floats(1)], {}, [np.concatenate([IMAGE, IMAGE], 1)])],
    "Upsample": [(1, [IMAGE], {"height_scale": 2.0, "width_scale": 2.0}, [DOUBLED])],
    "ai.onnx.ml.CastMap": [(1, [{1: 2.0}], {}, [floats([2])])],
    "ai.onnx.ml.CategoryMapper": [
        (1, [WORDS], {"cats_strings": ["dog"], "cats_int64s": [5]}, [np.int64([5, -1, -1])])
    ],
    "ai.onnx.ml.DictVectorizer": [(1, [{3: 2.0}], {"int64_vocabulary": [1, 3]}, None)],
    "ai.onnx.ml.LabelEncoder": [
        (1, [WORDS], CLASSES, [np.int64([1, -1, 0])]),
        (1, [NUMBERS], CLASSES, [np.array(["dog", "_Unused", "cat"], object)]),
    ],
    "ai.onnx.ml.LinearClassifier": [
        (1, [floats([1])], {"coefficients": [1.0, 2.0], **LABELS}, [np.int64([5])])
    ],
    "ai.onnx.ml.OneHotEncoder": [(1, [NUMBERS], {"cats_int64s": [7]}, [floats([0], [1], [0])])],
    "ai.onnx.ml.SVMClassifier": [
        (1, [floats([1])], {"coefficients": [1.0, 2.0], "rho": [0.0], **LABELS}, None)
    ],
    "ai.onnx.ml.TreeEnsembleClassifier": [
        (1, [floats([1, 2])], {**FOREST, "classlabels_int64s": [4, 5]}, None)
    ],
    "ai.onnx.ml.ZipMap": [(1, [floats([1, 2])], {"classlabels_int64s": [4, 5]}, None)],
}
#: The cases that are valid only in the version that they were written for.
NOT_PORTABLE = re.compile(
    r"test_(gemm_(linear|high_rank)|group_normalization|prelu|if|loop|scan).*"
    r"|(Global)?LpPool|GroupNormalization|Resize|Tile"
)
#: The cases whose results differ in older versions. `test_old_opsets` has those.
CHANGED = re.compile(r"test_((log)?softmax|hardmax|hamming|onehot_negative|cast.*FNUZ).*")


@attrs.frozen(eq=False)
class Case:
    name: str
    schema: opdock.Schema
    inputs: list
    attributes: dict
    outputs: int = 1
    #: What ONNX expects of the version that the case was written for.
    expected: list | None = None

    def __str__(self):
        return f"{self.name} at version {self.schema.version}"


def all_versions():
    """Return the schemas of all standard operators, old ones too."""
    return [
        opdock.registry.schema(f"{each.domain}.{each.name}".lstrip("."), each.since_version)
        for each in defs.get_all_schemas_with_history()
    ]


@functools.cache
def _written_cases():
    found = collections.defaultdict(list)
    for op, (inputs, attributes) in OUR_CASES.items():
        given = dict(attributes)
        count = given.pop("num_outputs", 1)
        found[op].append(Case(op, opdock.registry.schema(op), inputs, given, count))
    for op, calls in MORE_CASES.items():
        for version, inputs, attributes, expected in calls:
            schema = opdock.registry.schema(op, version)
            found[op].append(Case(op, schema, inputs, attributes, 1, expected))
    for test in node_cases():
        node, *others = test.model.graph.node
        if others or test.model.graph.initializer or "" in node.output:
            continue
        op, (feeds, expected) = f"{node.domain}.{node.op_type}".lstrip("."), data_of(test)
        opset = next(x.version for x in test.model.opset_import if x.domain == node.domain)
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        inputs, schema = [feeds.get(name) for name in node.input], opdock.registry.schema(op, opset)
        found[op].append(Case(test.name, schema, inputs, attributes, len(node.output), expected))
    return found


def _rewritten(case, schema):
    """Return the case as another version spells it, or None if that version has no such call."""
    if NOT_PORTABLE.fullmatch(case.name) or (
        case.name == "Scan" and 8 in (case.schema.version, schema.version)
    ):
        return None
    inputs, attributes = [], dict(case.attributes)
    for position, x in enumerate(case.inputs):
        name = case.schema.input(position).name.lower()
        if name in schema.attributes and name not in case.schema.attributes:
            if x is not None and x.size:
                is_list = schema.attributes[name].type.startswith("list")
                attributes[name] = x.ravel().tolist() if is_list else x.item()
            x = None
        inputs.append(x)
    while inputs and inputs[-1] is None:
        inputs.pop()
    try:
        schema.check_output_count(case.outputs)
        bound = schema.bind_types(schema.pad_inputs(list(map(spec_of, inputs))))
    except opdock.ArgumentError:
        return None
    if schema.version == 1 and "to" in attributes:
        attributes["to"] = TensorProto.DataType.Name(attributes["to"])
    if schema.version == 1 and "p" in attributes and "Pool" in schema.name:
        attributes["p"] = float(attributes["p"])
    if "consumed_inputs" in schema.attributes:
        attributes["consumed_inputs"] = [0] * len(inputs)
    required = {name for name, attribute in schema.attributes.items() if attribute.required}
    if not required <= attributes.keys() <= schema.attributes.keys():
        return None
    for position, y in enumerate(case.expected or ()):
        allowed = schema.output_types(position, bound)
        if y is not None and allowed is not None and spec_of(y).type_name not in allowed:
            return None
    expected = None if CHANGED.fullmatch(case.name) else case.expected
    return Case(case.name, schema, inputs, attributes, case.outputs, expected)


def cases_of(schema):
    written = _written_cases()[schema.name]
    found = (case if case.schema is schema else _rewritten(case, schema) for case in written)
    return [case for case in found if case is not None]


def _value_info(name, x, ranked):
    if isinstance(x, dict):
        values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        return helper.make_value_info(name, helper.make_map_type_proto(TensorProto.INT64, values))
    tensor = (x or [floats()])[0] if isinstance(x, list) else x
    if not isinstance(tensor, np.ndarray):
        return helper.make_empty_tensor_value_info(name)
    code = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    if isinstance(x, list):
        return helper.make_tensor_sequence_value_info(name, code, None)
    return helper.make_tensor_value_info(name, code, x.shape if ranked else None)


def model_of(case, *, weights=slice(0), ranked=True):
    """Return a model of the case's one node, and its feeds. `weights` picks inputs to build in."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(case.inputs)]
    feeds = {name: x for name, x in zip(names, case.inputs, strict=True) if name}
    fixed = [name for name in names[weights] if isinstance(feeds.get(name), np.ndarray)]
    tensors = [numpy_helper.from_array(feeds.pop(name), name) for name in fixed]
    outputs = [f"y{i}" for i in range(case.outputs)]
    domain, _, op = case.schema.name.rpartition(".")
    node = helper.make_node(op, names, outputs, domain=domain)
    formal = defs.get_schema(op, case.schema.version, domain).attributes
    node.attribute.extend(
        helper.make_attribute(name, value, attr_type=int(formal[name].type))
        for name, value in case.attributes.items()
    )
    inputs = [_value_info(name, x, ranked) for name, x in feeds.items()]
    graph = helper.make_graph(
        [node], op, inputs, list(map(helper.make_empty_tensor_value_info, outputs)), tensors
    )
    imports = [helper.make_opsetid(*x) for x in {"": 21, domain: case.schema.version}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds
