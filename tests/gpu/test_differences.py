"""Where CuPy's functions differ from NumPy's, our operators do not."""

import ml_dtypes
import numpy as np
import pytest

NAN, BFLOAT16 = np.float32("nan"), ml_dtypes.bfloat16
STAMPS = [1700000000123456789, 2**63 - 1, -(2**63) + 1]
CASES = {
    "Mod of int64": ("Mod", [np.int64(STAMPS), np.int64(1000)], {"fmod": 1}, [789, 807, -807]),
    "Mod of uint64": ("Mod", [np.uint64([2**64 - 1]), np.uint64(10)], {}, [5]),
    "Div": ("Div", [np.int64(STAMPS[1:]), np.int64(10)], {}, [2**63 // 10, -(2**63 // 10)]),
    "Trilu": ("Trilu", [np.ones((2, 2), BFLOAT16)], {}, [[1, 1], [0, 1]]),
    "Where": ("Where", [np.array([True, False]), BFLOAT16(1), BFLOAT16(2)], {}, [1, 2]),
    "OneHot": ("OneHot", [np.int64(1), np.int64(2), np.array([3, 4], BFLOAT16)], {}, [3, 4]),
    "ArgMin": ("ArgMin", [np.float32([1, NAN, NAN, 0])], {}, [1]),
    "Hardmax": ("Hardmax", [np.float32([1, NAN, NAN])], {}, [0, 1, 0]),
    "Clip": ("Clip", [np.float32([NAN, 0]), np.float32(2), np.float32(1)], {}, [NAN, 1]),
    "Normalizer": ("ai.onnx.ml.Normalizer", [np.float32(-3)], {"norm": "L1"}, -1),
    "TopK": ("TopK", [np.float32([1, -NAN, 2]), np.int64([1])], {}, [NAN]),
}


@pytest.mark.parametrize("engine", [None, "CUPY"])
@pytest.mark.parametrize("case", CASES)
def test_the_answer_is_the_cpus(gpu, case, engine):
    op, inputs, attributes, expected = CASES[case]
    y = gpu.functional[op](*map(gpu.to_device, inputs), engine=engine, **attributes)
    y = gpu.to_numpy(y[0] if isinstance(y, tuple) else y)
    assert y.dtype == (np.int64 if op == "ArgMin" else inputs[0 if op == "TopK" else -1].dtype)
    np.testing.assert_array_equal(y, np.array(expected, y.dtype), strict=True)


def test_a_view_is_gathered_for_the_host_only_after_the_wait(stand_in_gpu, monkeypatch):
    x, log = stand_in_gpu.to_device(np.arange(6)), stand_in_gpu.machine.log
    driver = type(stand_in_gpu.registry.target(stand_in_gpu.option).driver)
    monkeypatch.setattr(driver, "contiguous", lambda _, x: log.append(("gather",)) or x.copy())
    log.clear()
    assert stand_in_gpu.to_numpy(x[::2]).tolist() == [0, 2, 4]
    assert log.index(("synchronize", 0)) < log.index(("gather",))


def test_each_stream_has_its_own_flag_for_bad_indices(gpu):
    from opdock_array import bad_index_flag, take_deferred_flags

    cuda, flags = gpu.cupy.cuda, []
    for stream in [cuda.Stream(non_blocking=True), cuda.Stream(non_blocking=True)] * 2:
        with stream:
            flags.append(bad_index_flag(gpu.cupy, "Gather", cuda.Device()).data.ptr)
    take_deferred_flags()
    assert flags[0] == flags[2] != flags[1] == flags[3]
