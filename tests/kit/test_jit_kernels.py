"""`opdock check` on kernels that are written with `opdock.jit`."""

import math

import numpy as np
import pytest

import opdock
from opdock import CPU, CUDA, HIP, Functional, Registry
from opdock.testing import check


@opdock.jit
def logarithm(x, y):
    for (i,) in opdock.parallel(x.size):
        y[i] = math.log(x[i])


@opdock.jit
def racing(x, y):
    for (i,) in opdock.parallel(x.size):
        y[i] = x[i] + (y[i - 1] if i else 0)


@opdock.jit
def wrapping(x, y):
    for (i,) in opdock.parallel(x.size):
        y[i] = (i + 1) * (1 << 62) * 4 // (1 << 62)


def checked(function, devices=CPU, body=None):
    registry = Registry(plugins=True)
    if body:
        registry.op("acme.Op", types=["float32"])(body)
    else:
        registry.declare("acme.Op", types=["float32"])(lambda x: None)

    @registry.kernel("acme.Op", devices, engine="ACME")
    def kernel(x, *, ctx):
        y = np.zeros(x.size, x.dtype)
        function(x.reshape(-1), y)
        return y.reshape(x.shape)

    report = check(__name__, registry=registry)
    return report, next(result for result in report.results if result.kind == "kernel")


def test_agreeing_with_python_is_said_but_does_not_stand_for_a_reference():
    """Python raises for the negative guesses, where the kernel gives NaN."""
    _, result = checked(logarithm)
    assert result.status == "not compared"
    assert "Compiled, logarithm agreed with plain Python." in result.detail


def test_iterations_that_depend_on_each_other_are_found():
    _, result = checked(racing)
    assert (result.status, result.fault) == ("failed", "race")
    assert "parallel() in racing depend on each other" in result.detail


def test_a_difference_from_python_is_found():
    _, result = checked(wrapping)
    assert (result.status, result.fault) == ("failed", "value")
    assert result.detail == "in wrapping, y[0] is 0.0, not 4.0 as from its py_func"


@pytest.mark.parametrize("function", [logarithm, None], ids=["jit", "numpy"])
def test_absent_hardware_is_a_gap_only_for_a_kernel_that_is_not_portable(function):
    if any(d.name in (CUDA, HIP) and not d.reason for d in opdock.registry.list_devices()):
        pytest.skip("needs a machine with no GPU")
    plain = function or (lambda x, y: np.log(x, out=y))
    report, result = checked(plain, [CPU, CUDA, HIP], lambda x: Functional.Log(x))
    assert (report.verdict == "passed") == (function is logarithm)
    assert ("was not run on cuda or hip" in result.detail) == (function is logarithm)


def test_parallel_runs_forwards_again_after_a_check():
    checked(racing)
    assert list(opdock.parallel(2, 2)) == [(0, 0), (0, 1), (1, 0), (1, 1)]
