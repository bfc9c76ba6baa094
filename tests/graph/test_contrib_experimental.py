"""Operators that ONNX withdrew, or had not adopted yet, as ONNX Runtime runs them."""

import numpy as np
import onnx
import pytest

import opdock
from contrib import check
from one_node import assert_same, model_of, normal, session_of
from opdock import Functional, OpdockError

f16, f32, f64 = np.float16, np.float32, np.float64
IMAGES = normal(2, 3, 5, 6) * 2 + 1
SLOPES = {"alpha": 0.3, "beta": 1.7}
CASES = [
    ("Affine", {}),
    ("Affine", SLOPES),
    ("Crop", {"border": [1, 2, 3, 0]}),
    ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 4]}),
    ("ImageScaler", {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
    ("MeanVarianceNormalization", {}),
    ("MeanVarianceNormalization", {"across_channels": 1}),
    ("MeanVarianceNormalization", {"normalize_variance": 0}),
    ("ParametricSoftplus", SLOPES),
    ("Scale", {"scale": -2.5}),
    ("ScaledTanh", SLOPES),
    ("ThresholdedRelu", {}),
    ("ThresholdedRelu", {"alpha": 0.2}),
]


@pytest.mark.parametrize(("op", "attributes"), CASES)
def test_withdrawn_operators(op, attributes):
    check(f".{op}", IMAGES, opset=8, **attributes)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_dynamic_slice(dtype):
    check(".DynamicSlice", IMAGES, dtype([1, -2]), dtype([9, 3]), opset=9)
    check(".DynamicSlice", IMAGES, dtype([1, 0]), dtype([-1, 2]), dtype([3, 1]), opset=9)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Crop", {"border": [1, 2, 0, 0], "scale": [4, 4]}, "must lie within 5 x 6"),
        ("Crop", {"border": [1, 2]}, "4 borders"),
        ("ImageScaler", {"bias": [1.0, 2.0]}, "bias has 2 values"),
    ],
)
def test_attributes_that_do_not_fit_the_image_are_refused(op, attributes, message):
    with pytest.raises(OpdockError, match=message):
        Functional[op](IMAGES, **attributes)


@pytest.mark.parametrize(("dtype", "weights"), [(f16, f32), (f32, f16), (f64, f32), (f32, f32)])
def test_early_layer_normalization_gives_the_dtype_of_its_scale(dtype, weights):
    inputs = IMAGES.astype(dtype), *normal(2, 5, 6).astype(weights)
    tolerance = 1e-3 if weights is f16 else 2e-5
    check(".LayerNormalization", *inputs, opset=13, axis=2, num_outputs=3, tolerance=tolerance)


def test_early_layer_normalization_can_keep_statistics_in_float64():
    inputs = IMAGES.astype(f64), normal(6).astype(f64)
    keywords = {"stash_type": 11, "epsilon": 0.25, "num_outputs": 3}
    check(".LayerNormalization", *inputs, opset=16, tolerance=1e-12, **keywords)


def test_mixed_types_are_refused_from_opset_17():
    with pytest.raises(opdock.ArgumentError, match="one dtype for 'X' and 'Scale'"):
        Functional.LayerNormalization(IMAGES.astype(f16), normal(6))


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
@pytest.mark.parametrize("opset", [12, 17])
def test_a_layer_normalization_node_may_have_unknown_attributes(op, opset):
    model, feeds = model_of(op, IMAGES, normal(6), opsets={"": opset}, fused_by="a tool")
    (y,) = opdock.Session(model).run(None, feeds)
    assert_same(y, session_of(model).run(None, feeds)[0], 2e-5)


def test_an_early_form_reaches_the_kernels_of_the_newest():
    registry = opdock.Registry(plugins=True)
    registry.kernel("ThresholdedRelu", "cpu", engine="MINE")(lambda x, *, alpha: x * 0 + alpha)
    assert registry.functional.opset(9).ThresholdedRelu(f32([7]), alpha=3.0).tolist() == [3]


def test_no_other_standard_operator_can_be_given_an_early_form():
    with pytest.raises(opdock.RegistrationError, match="cannot declare Gelu"):
        opdock.Registry().op("Gelu")(lambda x: x)


@pytest.mark.parametrize(("op", "attributes"), [CASES[1], CASES[6], CASES[-1]])
def test_saved_files_run_on_onnx_runtime_whether_read_or_traced(op, attributes, tmp_path):
    model, feeds = model_of(op, IMAGES, opsets={"": 8}, **attributes)
    (expected,) = session_of(model).run(None, feeds)
    traced = opdock.trace(lambda x0: Functional.opset(8)[op](x0, **attributes), **feeds)
    for graph in (opdock.load(model.SerializeToString()), traced):
        graph.save(tmp_path / "model.onnx")
        saved = onnx.load(tmp_path / "model.onnx")
        assert_same(session_of(saved).run(None, feeds)[0], expected, 2e-5)
    onnx.checker.check_model(saved)


def test_a_traced_layer_normalization_is_saved_at_an_opset_where_onnx_has_it(tmp_path):
    graph = opdock.trace(
        lambda x, gain: Functional.LayerNormalization(x, gain), x=IMAGES, gain=normal(6)
    )
    graph.save(tmp_path / "model.onnx")
    assert opdock.load(tmp_path / "model.onnx").header.opsets[""] == 17
