"""Older opsets, each with its own meaning: eagerly, and in models that state more or less."""

import numpy as np
import pytest
from onnx import defs, helper, numpy_helper

import opdock
from one_node import assert_same, model_of, normal, onnx_runtime
from onnx_suite import assert_all_same, floats, parse, run
from opdock import Functional
from opdock_core._calls.old_opsets import adapter_for
from opdock_graph._ir import op_names

IMAGE, CUBE, MATRIX = normal(2, 4, 5, 6), normal(2, 3, 4), normal(3, 4)
GRID, ROIS = normal(2, 3, 3, 2), floats([0, 0, 4, 3], [1.5, 0.5, 5, 4])
CHANNELS = [normal(4, seed=1), normal(4, seed=2), normal(4, seed=3), normal(4) ** 2]
PLACES = [normal(3, 4, seed=1), normal(3, 4, seed=2), normal(3, 4, seed=3), normal(3, 4) ** 2]
HEADS = [normal(1, 2, 3, 4), normal(1, 2, 5, 4, seed=1), normal(1, 2, 5, 4, seed=2)]


def ints(*values):
    return np.array(values, np.int64)


def results(how, opset, op, inputs, attributes):
    count = attributes.get("num_outputs", 1)
    if how == "eager":
        found = Functional.opset(opset)[op](*inputs, **attributes)
        return list(found) if isinstance(found, tuple) else [found]
    model, feeds = model_of(op, *inputs, opsets={"": opset}, **attributes)
    for value in model.graph.input:
        if how == "symbolic":
            for dim in value.type.tensor_type.shape.dim:
                dim.dim_param = "n"
        elif how == "unranked":
            value.type.tensor_type.ClearField("shape")
        elif how == "untyped":
            value.ClearField("type")
    if how == "weights":
        model.graph.initializer.extend(
            numpy_helper.from_array(feeds.pop(name), name) for name in list(feeds)[1:]
        )
    return run(model, **feeds)[:count]


every_way = pytest.mark.parametrize(
    "how", ["eager", "fixed", "weights", "symbolic", "unranked", "untyped"]
)

LIKE_ONNX_RUNTIME = [
    (7, "Clip", [CUBE], {"min": -0.5, "max": 0.25}),
    (10, "Clip", [CUBE], {"min": 0.0}),
    (10, "Pad", [MATRIX], {"pads": [1, 0, 0, 2], "value": 1.5}),
    (7, "Pad", [MATRIX], {"pads": [1, 2, 0, -1], "mode": "edge"}),
    (9, "Slice", [CUBE], {"starts": [1, -3], "ends": [99, -1], "axes": [0, 2]}),
    (9, "Slice", [CUBE], {"starts": [1], "ends": [2]}),
    (9, "TopK", [CUBE], {"k": 2, "axis": 1, "num_outputs": 2}),
    (10, "TopK", [CUBE, ints(3)], {"num_outputs": 2}),
    (7, "Dropout", [CUBE], {"ratio": 0.3}),
    (11, "Dropout", [CUBE], {"ratio": 0.3}),
    (7, "Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    (9, "Upsample", [IMAGE, floats(1, 1, 2, 3)], {"mode": "linear"}),
    (10, "Resize", [IMAGE, floats(1, 1, 0.6, 1.7)], {}),
    (10, "Resize", [IMAGE, floats(1, 1, 0.6, 1.7)], {"mode": "linear"}),
    (11, "Resize", [IMAGE, floats(), floats(), ints(2, 4, 3, 9)], {"mode": "linear"}),
    (
        11,
        "Resize",
        [IMAGE, floats(), floats(1, 1, 0.5, 2)],
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn"},
    ),
    (9, "Scatter", [MATRIX, ints([1], [0], [3]), normal(3, 1)], {"axis": 1}),
    (17, "DFT", [normal(2, 4, 3, 1)], {}),
    (17, "DFT", [normal(2, 4, 3, 2), np.int64(8)], {"axis": 2, "inverse": 1}),
    *((16, "GridSample", [IMAGE, GRID], {"mode": m}) for m in ("bilinear", "nearest", "bicubic")),
    (10, "RoiAlign", [IMAGE, ROIS, ints(1, 0)], {"output_height": 2, "output_width": 3}),
    (7, "BatchNormalization", [IMAGE, *CHANNELS], {"epsilon": 0.1}),
    (7, "BatchNormalization", [CUBE, *PLACES], {"spatial": 0}),
    (13, "BatchNormalization", [IMAGE, *CHANNELS], {}),
    (17, "HammingWindow", [np.int64(7)], {"periodic": 0}),
    (7, "Gemm", [MATRIX, normal(5, 4), normal(5)], {"transB": 1, "alpha": 0.5}),
    (13, "Gemm", [MATRIX, normal(3, 2)], {"transA": 1}),
    (7, "Split", [CUBE], {"axis": 2, "split": [1, 3], "num_outputs": 2}),
    (11, "Split", [CUBE], {"axis": -1, "num_outputs": 2}),
    (13, "Split", [CUBE, ints(0, 2)], {"num_outputs": 2}),
    (10, "QuantizeLinear", [CUBE, np.float32(0.01), np.int8(3)], {}),
    (13, "QuantizeLinear", [CUBE, floats(0.1, 0.02, 0.03), np.uint8([1, 9, 80])], {}),
    (10, "Mod", [ints(7, -7), ints(-3, 3)], {}),
    (9, "OneHot", [ints(0, 2, 5), ints(3), floats(1, 4)], {"axis": 0}),
    (11, "OneHot", [ints(-1, 2), ints(3), floats(1, 4)], {}),
    (10, "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    (10, "AveragePool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    (11, "Squeeze", [normal(1, 3, 1)], {}),
    (11, "Squeeze", [normal(1, 3, 1)], {"axes": [-1]}),
    (11, "Unsqueeze", [MATRIX], {"axes": [3, 0]}),
    (11, "ReduceSum", [CUBE], {"axes": [0, -1], "keepdims": 0}),
    (17, "ReduceMean", [CUBE], {}),
    (17, "ReduceLogSumExp", [CUBE], {"axes": [1]}),
    (18, "ReduceLogSum", [ints([9, 9], [100, 200]), ints(1)], {}),
    (9, "Erf", [CUBE], {}),
    *((11, op, [CUBE], {}) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    *((12, "Softmax", [CUBE], {"axis": axis}) for axis in (0, 2, -1, -2)),
    (23, "Attention", [*HEADS, normal(3, 5)], {}),
]


def label(case):
    return f"{case[1]}-{case[0]}"


@every_way
@pytest.mark.parametrize("case", LIKE_ONNX_RUNTIME, ids=label)
def test_an_old_form_runs_as_in_onnx_runtime(case, how):
    opset, op, inputs, attributes = case
    expected = onnx_runtime(op, *inputs, opsets={"": opset}, **attributes)
    assert_all_same(results(how, *case), expected, 1e-4)


def _group_normalized(x, scale, bias):
    groups = x.reshape(2, 2, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return (y * scale[:, None] + bias[:, None]).reshape(x.shape)


def _trained(x, scale, bias, mean, variance):
    new = x.mean(0), x.var(0)
    y = (x - new[0]) / np.sqrt(new[1] + 1e-5) * scale + bias
    return [y, 0.9 * mean + 0.1 * new[0], 0.9 * variance + 0.1 * new[1], *new]


def _attended(q, k, v):
    weights = np.exp(q @ k.swapaxes(2, 3) / 2)
    return weights / weights.sum(3, keepdims=True) @ v


BY_THE_TEXT = [
    (6, "Add", [CUBE, normal(3)], {"broadcast": 1, "axis": 1}, [CUBE + normal(3)[:, None]]),
    (6, "Mul", [CUBE, MATRIX], {"broadcast": 1}, [CUBE * MATRIX]),
    (6, "Less", [CUBE, floats(0, 1)], {"broadcast": 1, "axis": 0}, [np.less(CUBE.T, [0, 1]).T]),
    (6, "PRelu", [-(CUBE**2), floats(1, 2, 3)], {}, [-(CUBE**2) * floats([1], [2], [3])]),
    (6, "Gemm", [MATRIX, MATRIX.T, floats(1)], {"broadcast": 1}, [MATRIX @ MATRIX.T + 1]),
    (6, "Dropout", [CUBE], {"is_test": 1}, [CUBE]),
    (7, "Dropout", [CUBE], {"num_outputs": 2}, [CUBE, np.ones_like(CUBE)]),
    (10, "Dropout", [CUBE], {"num_outputs": 2}, [CUBE, np.ones(CUBE.shape, bool)]),
    (7, "Clip", [np.array([-1e300, 1e300])], {"min": 0.0}, [np.array([0, 1e300])]),
    (9, "Erf", [ints(0, 1, -9)], {}, [ints(0, 0, -1)]),
    (9, "OneHot", [ints(-1, 1), ints(2), floats(0, 1)], {}, [floats([0, 0], [0, 1])]),
    (9, "BatchNormalization", [MATRIX, *CHANNELS], {"num_outputs": 5}, _trained(MATRIX, *CHANNELS)),
    (
        7,
        "BatchNormalization",
        [CUBE, *PLACES],
        {"spatial": 0, "num_outputs": 5},
        _trained(CUBE, *PLACES),
    ),
    (
        18,
        "GroupNormalization",
        [IMAGE, floats(2, 3), floats(-1, 1)],
        {"num_groups": 2},
        [_group_normalized(IMAGE, floats(2, 3), floats(-1, 1))],
    ),
    (23, "Attention", [*HEADS, normal(3, 1)], {}, [_attended(*HEADS)]),
]


@every_way
@pytest.mark.parametrize("case", BY_THE_TEXT, ids=label)
def test_an_old_form_runs_as_its_text_says(case, how):
    assert_all_same(results(how, *case[:4]), case[4], 1e-4)


def test_an_empty_axes_attribute_squeezes_every_axis_of_one():
    assert Functional.opset(11).Squeeze(normal(1, 3, 1), axes=[]).shape == (3,)


@pytest.mark.parametrize("how", ["eager", "fixed"])
@pytest.mark.parametrize(
    ("case", "problem"),
    [
        ((13, "Gemm", [CUBE, normal(4, 2)], {}), "takes a matrix as A"),
        ((13, "Split", [MATRIX], {"num_outputs": 2}), "equal parts"),
        ((11, "Softmax", [CUBE], {"axis": 5}), "axis"),
        ((19, "Gelu", [CUBE], {}), "does not exist at opset 19"),
        ((13, "Reshape", [MATRIX, ints(12)], {"allowzero": 1}), "no attribute 'allowzero'"),
    ],
)
def test_what_an_old_form_does_not_allow_is_refused(case, problem, how):
    with pytest.raises(opdock.OpdockError, match=problem):
        results(how, *case)


def test_an_old_gemm_refuses_a_stack_that_only_the_run_reveals():
    with pytest.raises(opdock.OpdockError):
        results("unranked", 13, "Gemm", [CUBE, normal(4, 2)], {})


def test_no_attribute_since_opset_7_is_left_without_an_adapter():
    served_by_kernels = {("Scan", 8), ("ai.onnx.ml.LabelEncoder", 1)}
    for theirs in defs.get_all_schemas_with_history():
        name = f"{theirs.domain}.{theirs.name}".lstrip(".")
        old = opdock.registry.schema(name, max(theirs.since_version, 0 if theirs.domain else 7))
        new = opdock.registry.schema(name)
        if adapter_for(old) is None and (name, old.version) not in served_by_kernels:
            defaults = [{key: a.default for key, a in s.attributes.items()} for s in (old, new)]
            assert all(defaults[1].get(key, ...) == x for key, x in defaults[0].items()), old


def test_an_opset_from_the_future_runs_where_nothing_has_changed():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", defs.onnx_opset_version() + 3)
    assert_same(run(model, x=floats(-1, 2))[0], floats(0, 2))


def test_an_operator_that_changed_after_our_table_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(op_names, "newest_opset", lambda domain: 28)
    model = parse("g (float[2, 2] x) => (float[2, 2] y) { z = Relu(x)  y = Gemm(z, x) }", 29)
    with pytest.raises(opdock.OpdockError, match="Gemm changed in opset 29") as caught:
        opdock.Session(model)
    assert "Relu" not in str(caught.value)


def test_an_attribute_from_the_future_is_refused_by_name():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", defs.onnx_opset_version() + 3)
    model.graph.node[0].attribute.append(helper.make_attribute("leak", 0.1))
    with pytest.raises(opdock.OpdockError, match="Relu has no attribute 'leak'"):
        opdock.Session(model)
