"""Convolution, pooling, softmax and batch norm on each vendor's library, against the CPU."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import opdock
from gpu.dnn.checks import (
    ENGINES,
    assert_close,
    check,
    explain,
    normal,
    on_cpu,
    on_library,
    random_window,
)
from one_node import model_of
from opdock_cuda._cudnn import enums
from opdock_rocm._miopen import layers as miopen


def dtypes(gpu, *others):
    doubles = ["float64"] if gpu.device_type == "cuda" else []
    return itertools.cycle(["float32", "float16", *doubles, *others])


def test_random_convolutions_match_the_cpu(gpu):
    rng = np.random.default_rng(1)
    for dtype in itertools.islice(dtypes(gpu, ml_dtypes.bfloat16), 150):
        sizes, taps, attributes = random_window(rng, dilated=True)
        batch, group, depth, maps = rng.integers(1, 4, 4).tolist()
        x = normal(batch, group * depth, *sizes, dtype=dtype)
        w = normal(group * maps, depth, *taps, dtype=dtype)
        bias = [normal(group * maps, dtype=dtype)] * int(rng.integers(2))
        check(gpu, "Conv", x, w, *bias, group=group, **attributes)


def test_convolution_goes_to_the_library_by_default_and_the_rest_do_not(gpu):
    engine = ENGINES[gpu.device_type]
    assert explain(gpu, "Conv", normal(1, 2, 5, 5), normal(3, 2, 3, 3)).engine == engine
    for op in gpu.registry.list_ops(device=gpu.option, engine=engine):
        (kernel,) = (k for k in gpu.registry.kernels(op) if k.engine == engine)
        assert kernel.priority == (60 if op.endswith("Conv") else 40)


def test_a_convolution_takes_views_that_start_anywhere(gpu):
    x, w = normal(1 + 50), normal(3, 2, 3, 3)
    for start in (0, 1):
        view = gpu.to_device(x)[start : start + 50].reshape(1, 2, 5, 5)
        expected = on_cpu("Conv", x[start : start + 50].reshape(1, 2, 5, 5), w)
        assert_close(on_library(gpu, "Conv", view, w), expected, "float32")


def run_with_options(gpu, options):
    x, w = normal(1, 4, 6, 6), normal(3, 4, 3, 3)
    model, feeds = model_of("Conv", x, w)
    session = gpu.session(model, engine_options={ENGINES[gpu.device_type]: options})
    return np.abs(session.run(None, feeds)[0] - on_cpu("Conv", x, w)).max()


def test_tf32_is_used_only_when_it_is_asked_for(stand_in_gpu):
    assert run_with_options(stand_in_gpu, {}) < 1e-5
    assert 1e-4 < run_with_options(stand_in_gpu, {"tf32": True}) < 1e-1
    assert run_with_options(stand_in_gpu, {"tf32": False}) < 1e-5


@pytest.mark.parametrize("stand_in_gpu", ["hip"], indirect=True)
@pytest.mark.parametrize(("version", "tries"), [((3, 3, 0), 0), ((3, 5, 1), 1)])
def test_a_release_of_miopen_that_has_no_tf32_is_exact(stand_in_gpu, version, tries):
    library = stand_in_gpu.stand_ins["dnn"]
    with library.setting("has_tf32", 0), library.setting("version", *version):
        assert run_with_options(stand_in_gpu, {"tf32": True}) < 1e-5
    assert library.calls["miopenSetConvolutionAttribute"] == tries


def test_a_mistyped_option_is_an_error(gpu):
    for options in ({"allow_tf32": True}, {"tf32": "no"}):
        with pytest.raises(opdock.OpdockError, match="takes only tf32, True or False"):
            run_with_options(gpu, options)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_random_pools_match_the_cpu_or_are_declined(gpu, op):
    rng, served = np.random.default_rng(2), 0
    for dtype in itertools.islice(dtypes(gpu), 200):
        sizes, taps, attributes = random_window(rng, dilated=False)
        attributes |= {"kernel_shape": taps, "ceil_mode": int(rng.integers(2))}
        if op == "AveragePool":
            attributes["count_include_pad"] = int(rng.integers(2))
        x = normal(2, 2, *sizes, dtype=dtype)
        if explain(gpu, op, x, engine="CUDNN", **attributes).engine:
            check(gpu, op, x, **attributes)
            served += 1
    assert 100 < served < 200


def test_global_pools_match_the_cpu(gpu):
    for op in ("GlobalMaxPool", "GlobalAveragePool"):
        for sizes in ([5], [3, 4], [2, 3, 4]):
            check(gpu, op, normal(2, 3, *sizes))


def test_softmax_along_any_axis_matches_the_cpu(gpu):
    shapes = [(5,), (3, 4), (2, 1, 3), (2, 3, 2, 4, 3)]
    cases = [(s, axis) for s in shapes for axis in range(-len(s), len(s))]
    for (shape, axis), dtype in zip(cases, dtypes(gpu), strict=False):
        for op in ("Softmax", "LogSoftmax"):
            check(gpu, op, normal(*shape, dtype=dtype), axis=axis)
    check(gpu, "Softmax", np.array([[1000, 1001, -np.inf]], np.float32))


def test_batch_norm_matches_the_cpu(gpu):
    shapes = [(4, 3), (2, 3, 5), (2, 3, 4, 5), (1, 3, 2, 3, 2, 2)] * 3
    for shape, dtype in zip(shapes, dtypes(gpu), strict=False):
        for kept_as in (dtype, "float32"):
            scale, bias, mean, spread = normal(4, 3, dtype=kept_as)
            parameters = scale, bias, mean, np.abs(spread)
            check(gpu, "BatchNormalization", normal(*shape, dtype=dtype), *parameters, epsilon=0.25)


def test_max_pooling_keeps_nan_and_minus_infinity(gpu):
    x = gpu.to_device(np.float32([[[np.nan, 1, 2, 3, -np.inf, -np.inf, -np.inf, 4]]]))
    pooled = gpu.functional.MaxPool(x, kernel_shape=[2], strides=[2], engine="CUDNN")
    np.testing.assert_array_equal(gpu.to_numpy(pooled), [[[np.nan, 3, -np.inf, 4]]])


def test_an_engine_that_was_not_named_agrees_with_the_others_at_extreme_values(gpu):
    gpu.registry.prefer_engine(gpu.device_type, "CUDNN")
    x = gpu.to_device(np.array([[[np.nan, 1, 2, 3]]], np.float32))
    pooled = gpu.functional.MaxPool(x, kernel_shape=[2], strides=[2])
    np.testing.assert_array_equal(gpu.to_numpy(pooled), [[[np.nan, 3]]])
    y, dy = np.array([[0, 1], [np.inf, np.inf]], np.float32)
    dx = gpu.functional.ReluGradient(y, dy, device_option=gpu.option)
    np.testing.assert_array_equal(gpu.to_numpy(dx), [0, np.inf])
    logs = gpu.functional.LogSoftmax(np.array([0, -40], np.float32), device_option=gpu.option)
    np.testing.assert_allclose(gpu.to_numpy(logs), [-np.exp(-40), -40], rtol=1e-5)


IMAGE, ONES = normal(1, 2, 6, 6), np.ones(2, np.float32)
DECLINED = [
    ("dilate", "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "dilations": [2, 2]}),
    ("both ends", "AveragePool", [IMAGE], {"kernel_shape": [2, 2], "pads": [0, 0, 1, 1]}),
    ("ceil_mode", "MaxPool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("smaller than the window", "MaxPool", [IMAGE], {"kernel_shape": [1, 1], "pads": [1] * 4}),
    ("first output", "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "num_outputs": 2}),
    ("three spatial", "Conv", [normal(1, 1, 2, 2, 2, 2), normal(1, 1, 1, 1, 1, 1)], {}),
    ("needs channels", "Conv", [normal(1, 0, 3), normal(2, 0, 1)], {}),
    (r"below 2\*\*31", "Conv", [IMAGE, normal(1, 2, 1, 1)], {"strides": [2**32 + 1, 1]}),
    ("train", "BatchNormalization", [IMAGE, *[ONES] * 4], {"training_mode": 1}),
    ("epsilon", "BatchNormalization", [IMAGE, *[ONES] * 4], {"epsilon": 0.0}),
    ("same shape", "TanhGradient", [IMAGE, normal(6)], {}),
    ("takes float16", "Relu", [np.arange(-2, 2, dtype=np.int32)], {}),
]


def test_what_the_library_declines_has_a_reason_and_goes_to_the_next_engine(gpu):
    for reason, op, inputs, attributes in DECLINED:
        with pytest.raises(opdock.NoKernelError, match=f"{ENGINES[gpu.device_type]} .*{reason}"):
            on_library(gpu, op, *inputs, **attributes)
        found = gpu.functional[op](
            *inputs, device_option=gpu.option, engine="CUDNN,CUPY", **attributes
        )
        expected = opdock.Functional[op](*inputs, engine="NUMPY", **attributes)
        found, expected = (r[0] if isinstance(r, tuple) else r for r in (found, expected))
        np.testing.assert_allclose(gpu.to_numpy(found), expected, rtol=1e-6, atol=1e-6)


def test_a_call_that_is_wrong_never_reaches_the_library(stand_in_gpu):
    w = normal(4, 2, 3, 3)
    for op, inputs, attributes in [
        ("Conv", [IMAGE, w], {"group": 2}),
        ("Conv", [IMAGE, w], {"group": 0}),
        ("Conv", [IMAGE, w, ONES], {}),
        ("Conv", [IMAGE, w[0]], {}),
        ("Conv", [IMAGE, w], {"kernel_shape": [2, 2]}),
        ("Conv", [IMAGE, w], {"strides": [0, 1]}),
        ("Conv", [IMAGE, w], {"pads": [-1] * 4}),
        ("Conv", [IMAGE, w], {"auto_pad": "SAME"}),
        ("Conv", [IMAGE, w], {"dilations": [9, 9]}),
        ("Softmax", [IMAGE], {"axis": 4}),
        ("BatchNormalization", [IMAGE, ONES, ONES, ONES, ONES[:1]], {}),
    ]:
        with pytest.raises(opdock.KernelError, match=r"CUPY kernel .* ValueError"):
            stand_in_gpu.functional[op](
                *inputs, device_option=stand_in_gpu.option, engine="CUDNN,CUPY", **attributes
            )
    assert not stand_in_gpu.stand_ins["dnn"].calls


def test_tensors_that_are_too_large_for_the_library_are_declined(gpu):
    huge = np.broadcast_to(np.float16(0), (2**16, 2**15))
    assert "fewer than 2**31 elements" in str(explain(gpu, "Relu", huge, engine="CUDNN"))
    batch = explain(gpu, "BatchNormalization", huge[:, :2], *[ONES] * 4, engine="CUDNN")
    assert ("a batch of at most 65535" in str(batch)) == (gpu.device_type == "cuda")


def test_empty_tensors_skip_the_library(stand_in_gpu):
    none = normal(0, 2, 6, 6)
    check(stand_in_gpu, "Relu", none)
    check(stand_in_gpu, "SigmoidGradient", none, none)
    check(stand_in_gpu, "Softmax", normal(3, 0))
    check(stand_in_gpu, "Conv", none, normal(3, 2, 3, 3))
    check(stand_in_gpu, "Conv", IMAGE, normal(0, 2, 3, 3))
    check(stand_in_gpu, "AveragePool", none, kernel_shape=[2, 2])
    check(stand_in_gpu, "BatchNormalization", none, *[ONES] * 4)
    assert not stand_in_gpu.stand_ins["dnn"].calls


@pytest.mark.parametrize("stand_in_gpu", ["cuda"], indirect=True)
def test_a_flipped_kernel_is_noticed(stand_in_gpu, monkeypatch):
    monkeypatch.setattr(enums, "CROSS_CORRELATION", 0)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(stand_in_gpu, "Conv", IMAGE, normal(3, 2, 3, 3))


@pytest.mark.parametrize("stand_in_gpu", ["hip"], indirect=True)
def test_cudnns_number_for_an_average_is_noticed_on_miopen(stand_in_gpu, monkeypatch):
    monkeypatch.setitem(miopen.POOLINGS, "average", enums.POOLING_AVERAGE_COUNT_EXCLUDE_PADDING)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(stand_in_gpu, "AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4)
