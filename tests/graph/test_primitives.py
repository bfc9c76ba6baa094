"""Our bodies of standard operators, on a device that has only the primitives."""

import copy
import graphlib
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import opdock
import opdock_array
from one_node import assert_same, codes, model_of, normal
from onnx_suite import data_of, floats, node_cases
from opdock import PRIMITIVES, Functional
from opdock_graph._bodies.standard import BODIES, gradients
from opdock_simulator._strict_namespace import DTYPES
from standins.primitive_device import (
    assert_only_primitives_ran,
    primitive_registry,
    primitive_session,
)
from standins.strict_device import STRICT

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
#: The cases of ONNX's suite that a body leaves to a kernel.
UNCOVERED = re.compile(r"with_argmax|training_mode|training_dropout(?!_zero)|mod_.*float")
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 1e-6, -11, 11.5, 89, -89, 2**23 + 1]
SPECIAL += [np.inf, -np.inf, np.nan]
INTEGERS = ["int8", "uint8", "int32", "int64", "uint64"]


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if tolerance := TOLERANCES.get(expected.dtype.name):
        assert_same(actual.astype(float), expected.astype(float), tolerance)
    else:
        assert_same(actual, expected)


def call(op, *inputs, **keywords):
    results = primitive_registry().functional[op](*inputs, device_option=STRICT, **keywords)
    return [y.get() for y in (results if isinstance(results, tuple) else [results])]


def assert_like_the_kernel(op, *inputs, **keywords):
    expected = Functional[op](*inputs, engine="NUMPY", **keywords)
    expected = expected if isinstance(expected, tuple) else [expected]
    for pair in zip(call(op, *inputs, **keywords), expected, strict=True):
        assert_close(*pair)


def opened(model, feeds):
    """Make a constant of each host input, and a symbol of each size of the first."""
    model = copy.deepcopy(model)
    graph, (node,) = model.graph, model.graph.node
    schema = opdock.registry.schema(node.op_type, model.opset_import[0].version)
    host_inputs = {name for i, name in enumerate(node.input) if name and schema.input(i).host}
    for value in [value for value in graph.input if value.name in host_inputs]:
        graph.input.remove(value)
        graph.initializer.append(numpy_helper.from_array(feeds[value.name], value.name))
    for value in graph.input[:1]:
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = "n"
    return model, {name: x for name, x in feeds.items() if name not in host_inputs}


def cases_of(op):
    for case in node_cases():
        if [node.op_type for node in case.model.graph.node] == [op]:
            feeds, _ = data_of(case)
            if all(getattr(x, "dtype", None) in DTYPES for x in feeds.values()):
                yield case, feeds


@pytest.mark.parametrize("op", sorted(BODIES.keys() - gradients.BODIES.keys()))
def test_a_body_gives_what_the_kernel_gives_on_onnxs_cases(op):
    cases = [pair for pair in cases_of(op) if not UNCOVERED.search(pair[0].name)]
    assert cases
    for case, feeds in cases:
        expected = opdock.Session(case.model, engine="NUMPY").run(None, feeds)
        for model, given in [(case.model, feeds), opened(case.model, feeds)]:
            session = primitive_session(model)
            for pair in zip(session.run(None, given), expected, strict=True):
                assert_close(*pair)
        # Without axes, the rank of the result depends on the sizes.
        if op != "Squeeze" or len(feeds) > 1:
            assert_only_primitives_ran(session)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "op",
    [
        "Abs",
        "Ceil",
        "Cosh",
        "IsInf",
        "IsNaN",
        "Neg",
        "Reciprocal",
        "Round",
        "Sigmoid",
        "Sign",
        "Sinh",
        "Tan",
    ],
)
def test_special_floats_give_what_the_kernel_gives(op, dtype):
    with np.errstate(over="ignore"):
        assert_like_the_kernel(op, np.array(SPECIAL).astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op", gradients.BODIES)
def test_a_gradient_gives_what_the_kernel_gives(op, dtype):
    y = np.array([-0.999, -0.25, 0, 0.5, 0.999, 1, np.inf, np.nan], dtype)
    attributes = {"alpha": 0.5} if op == "EluGradient" else {}
    assert_like_the_kernel(op, y, np.array([[64], [-0.5]], dtype), **attributes)


@pytest.mark.parametrize("op", ["Abs", "Ceil", "Neg", "Round"])
def test_a_zero_has_the_right_sign(op):
    x = floats(0.0, -0.0, -0.25, -0.5, 0.25)
    assert_same(np.signbit(call(op, x)[0]), np.signbit(Functional[op](x, engine="NUMPY")))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_extremes_of_integers_give_what_the_kernel_gives(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, 0, 1, *codes(dtype, 4)], dtype)
    for op in ("Abs", "Sign", "ReduceMin", "ArgMin", "ArgMax"):
        assert_like_the_kernel(op, x)
    assert_like_the_kernel("Min", x[:, None], x)
    for fmod in (0, 1):
        assert_like_the_kernel("Mod", x[:, None], x, fmod=fmod)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_ties_and_nan_choose_as_the_kernel_does(op, last):
    x = np.float32([[1, 1, 0, 0], [np.nan, 2, np.nan, -2], [np.inf, -np.inf, np.inf, -np.inf]])
    assert_like_the_kernel(op, x, axis=-1, select_last_index=last)


def test_a_lone_call_measures_an_array():
    assert_same(call("Shape", normal(2, 3, 4), start=-2)[0], np.int64([3, 4]))
    assert_same(call("Size", normal(2, 3, 4))[0], np.int64(24))


def test_a_mean_does_not_overflow_its_dtype():
    assert_same(call("ReduceMean", np.full(4, 60000, "float16"))[0], np.float16([60000]))
    assert_same(call("ReduceMean", np.full(4, 2**30, "int32"))[0], np.int32([2**30]))


WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [2, 3], "dilations": [2, 1], "auto_pad": "VALID"},
    {"kernel_shape": [3, 2], "strides": [2, 3], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [1, 4], "strides": [3, 1], "auto_pad": "SAME_LOWER"},
]
SLIDING = [("Conv", {"group": 2}), ("MaxPool", {}), ("MaxPool", {"ceil_mode": 1})]
SLIDING += [("AveragePool", {"ceil_mode": 1, "count_include_pad": flag}) for flag in (0, 1)]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(("op", "attributes"), SLIDING)
def test_one_plan_slides_a_window_over_every_size(op, attributes, window):
    weights = [normal(6, 2, *window["kernel_shape"]), normal(6)] if op == "Conv" else []
    model, feeds = model_of(op, normal(1, 4, 5, 5), *weights, **window, **attributes)
    session = primitive_session(opened(model, feeds)[0])
    for batch, height, width in [(1, 3, 4), (2, 4, 5), (1, 7, 6), (0, 5, 3)]:
        x = normal(batch, 4, height, width)
        expected = Functional[op](x, *weights, engine="NUMPY", **window, **attributes)
        assert_close(session.run(None, feeds | {"x0": x})[0], expected)
    assert_only_primitives_ran(session)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_each_call_may_bring_other_pads(mode):
    for before, after in itertools.product([-1, 0, 7], [-2, 0, 3]):
        assert_like_the_kernel("Pad", normal(2, 4), [0, before, 1, after], mode=mode)


def test_a_crop_may_reach_into_the_other_border():
    assert_like_the_kernel("Pad", normal(2), [-3, 4], np.float32(9))


def test_sizes_from_a_shape_reach_a_body_before_the_run():
    def function(x):
        padded = Functional.Pad(x, [0, x.shape[0], 0, 1])
        return Functional.Split(padded, [x.shape[0], x.shape[1] + 1], axis=1, num_outputs=2)

    session, x = primitive_session(opdock.trace(function, x=("float32", ["a", "b"]))), normal(2, 3)
    left, right = session.run(None, {"x": x})
    assert_same(left, np.zeros((2, 2), "f"))
    assert_same(right, np.pad(x, [(0, 0), (0, 1)]))
    assert_only_primitives_ran(session)


def test_a_result_that_a_body_passes_through_is_a_copy():
    registry = primitive_registry()
    x = registry.target(STRICT).place(floats(1, 2))
    for op in ("Identity", "Dropout", "Flatten", "Sum"):
        assert not np.shares_memory(registry.functional[op](x)._data, x._data)


@pytest.mark.parametrize(
    ("op", "inputs", "keywords"),
    [
        ("Conv", [normal(1, 3, 4, 4), normal(2, 2, 3, 3)], {}),
        ("Flatten", [normal(2, 3)], {"axis": 3}),
        ("MaxPool", [normal(1, 1, 2)], {"kernel_shape": [5]}),
        ("Pad", [normal(2), [-3, 0]], {}),
        ("Split", [normal(5), [2, 2]], {"num_outputs": 2}),
        ("Squeeze", [normal(2, 3), [0]], {}),
        ("Unsqueeze", [normal(2), [0, 0]], {}),
    ],
)
def test_a_call_that_the_kernel_refuses_is_refused(op, inputs, keywords):
    with pytest.raises(ValueError, match=op):
        Functional[op](*inputs, engine="NUMPY", **keywords)
    with pytest.raises(ValueError, match=op):
        call(op, *inputs, **keywords)


def test_a_split_that_does_not_add_up_is_refused_at_the_run():
    model, feeds = model_of("Split", normal(4), np.int64([1, 3]), num_outputs=2)
    session = primitive_session(opened(model, feeds)[0])
    with pytest.raises(ValueError, match=r"node 'y0'.*cannot become \[4\]"):
        session.run(None, {"x0": normal(5)})


def test_an_index_that_would_land_in_the_next_row_is_reported():
    for op, indices in [("GatherElements", [[3]]), ("GatherND", [[0, 3]])]:
        call(op, normal(2, 3), indices, **({"axis": 1} if op == "GatherElements" else {}))
        with pytest.raises(IndexError, match="out of range"):
            opdock_array.raise_deferred_errors()


def test_a_call_that_a_body_does_not_cover_is_named_and_may_fall_back():
    model, feeds = model_of("MaxPool", normal(1, 1, 4), kernel_shape=[2], num_outputs=2)
    with pytest.raises(opdock.NoKernelError, match=r"MaxPool.*does not cover the output Indices"):
        primitive_session(model)
    with pytest.raises(opdock.NoKernelError, match="does not cover the output Indices"):
        call("MaxPool", feeds["x0"], kernel_shape=[2], num_outputs=2)
    session = primitive_session(model, fallback=True)
    assert_same(session.run(None, feeds)[1], opdock.Session(model).run(None, feeds)[1])
    assert [str(step.device) for step in session.placement()] == ["cpu:0"]


def test_no_body_leads_back_to_itself_and_ours_need_only_primitives():
    registry = primitive_registry()
    snapshot = registry.target(STRICT).snapshot
    names = snapshot.op_names()
    calls = {op: body.mentions & names for (op, _), body in snapshot.bodies.items()}
    assert set(BODIES) <= set(graphlib.TopologicalSorter(calls).static_order())
    assert set(BODIES) <= set(registry.list_ops(device=STRICT)) - PRIMITIVES


def test_the_guide_lists_the_primitives_and_they_are_few():
    section = (ROOT / "docs/devices.md").read_text().partition("## The primitives")[2]
    table = re.search(r"(^\|.*\n)+", section, re.M)[0]
    assert set(re.findall(r"`([A-Z]\w+)`", table)) == PRIMITIVES
    assert len(PRIMITIVES) <= 40


def test_the_primitives_classify_digits():
    session = primitive_session(ROOT / "examples/digits/digits.onnx")
    (scores,) = session.run(None, {"image": np.load(ROOT / "examples/digits/held_out.npy")})
    assert scores.argmax(1).tolist() == list(range(10))
    assert_only_primitives_ran(session)
