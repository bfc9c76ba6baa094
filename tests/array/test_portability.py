"""Every kernel that is not host-only runs on a namespace as narrow as CuPy's."""

import threading

import numpy as np
import pytest

from kernel_checks import assert_same, f32, i64
from opdock import Functional
from opdock_array._bounds import raise_deferred_errors
from opdock_array._index import rows
from opdock_core import NoKernelError
from opdock_simulator._strict_namespace import waits, xp
from operator_cases import MATRIX, cases
from standins.strict_device import STRICT, strict_registry

PORTABLE = strict_registry().list_ops(device=STRICT, engine="PORTABLE")
SHAPED_BY_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
UNREPEATABLE = {"Bernoulli"}


def _assert_matches(on_device, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(on_device, expected, strict=True):
            _assert_matches(*pair)
    elif expected is None:
        assert on_device is None
    else:
        assert_same(on_device.get(), expected, rtol=1e-3, atol=1e-7)


def _check(op, opset, inputs, keywords):
    on_device, on_host = (
        (functional.opset(opset) if opset else functional)[op]
        for functional in (strict_registry().functional, Functional)
    )
    waits.clear()
    result = on_device(*inputs, device_option=STRICT, **keywords)
    assert op in SHAPED_BY_DATA or not waits
    raise_deferred_errors()
    if op not in UNREPEATABLE:
        _assert_matches(result, on_host(*inputs, engine="NUMPY", **keywords))


@pytest.mark.parametrize("op", PORTABLE)
def test_kernels_give_what_numpy_gives_without_waiting(op):
    assert cases()[op], f"add a case for {op} to OUR_CASES"
    for name, opset, inputs, keywords in cases()[op]:
        try:
            _check(op, opset, inputs, keywords)
        except Exception as error:
            error.add_note(f"in the case {name}")
            raise


def test_one_call_gives_a_device_every_operator_that_is_not_for_the_host_alone():
    on_cpu = strict_registry().list_ops(device="cpu", engine="NUMPY")
    assert set(on_cpu) - set(PORTABLE) <= {row.op for row in rows() if row.host_only}
    assert len(PORTABLE) > 200


def test_a_device_declines_to_make_strings():
    with pytest.raises(NoKernelError, match="strings only on the CPU"):
        strict_registry().functional.Cast(MATRIX, to=8, device_option=STRICT)


def _gather_on_device(index):
    return strict_registry().functional.Gather(f32([1, 2]), i64([index]), device_option=STRICT)


def test_a_bad_index_on_a_device_is_reported_once_at_the_next_wait():
    waits.clear()
    _gather_on_device(2)
    _gather_on_device(0)
    assert not waits
    with pytest.raises(IndexError, match="an earlier Gather had an index out of range"):
        raise_deferred_errors()
    raise_deferred_errors()


def test_a_bad_feature_index_on_a_device_is_reported():
    extract = strict_registry().functional["ai.onnx.ml.ArrayFeatureExtractor"]
    extract(f32([[1, 2]]), i64([2]), device_option=STRICT)
    with pytest.raises(IndexError, match="an earlier ArrayFeatureExtractor"):
        raise_deferred_errors()


def test_a_bad_index_is_not_blamed_on_another_thread():
    thread = threading.Thread(target=_gather_on_device, args=[-3])
    thread.start()
    thread.join()
    raise_deferred_errors()


@pytest.mark.parametrize(
    "mistake",
    [
        np.asarray,
        bool,
        float,
        int,
        list,
        lambda x: x.item(),
        lambda x: x.tolist(),
        lambda x: x + np.ones(1),
        lambda x: np.ones(1) + x,
        lambda x: x.astype(object),
        lambda x: x.sum(initial=1),
        lambda x: xp.concatenate([x, np.ones(1)]),
        lambda x: xp.add(x, x, where=True),
        lambda x: xp.add(x, [1]),
    ],
)
def test_the_stand_in_refuses_what_a_gpu_cannot_or_should_not_do(mistake):
    with pytest.raises(TypeError):
        mistake(xp.ones(1))


def test_the_stand_in_lacks_what_cupy_lacks():
    assert not hasattr(xp, "errstate")
    assert not hasattr(xp, "asnumpy")
    assert not hasattr(xp.maximum, "accumulate")
