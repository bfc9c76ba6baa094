"""A model compiles few functions, and each has only the cases that the model can meet."""

import numpy as np
import pytest

import opdock
from jit.comparing import LANES, assert_close
from one_node import normal
from opdock import Functional as F
from opdock_cpu._jit import code_cache


@pytest.fixture
def loaded(monkeypatch):
    """The name of the generator in each request for a program's machine code."""
    names, load_all = [], code_cache.load_all

    def recording(machine, requests):
        names.extend(request[0].__name__ for request in requests)
        return load_all(machine, requests)

    monkeypatch.setattr(code_cache, "load_all", recording)
    return names


def run(function, x, lanes=8, shape=None):
    graph = opdock.trace(function, x=("float32", shape or x.shape))
    session = opdock.Session(graph, engine="JIT", engine_options={"JIT": {"lanes": lanes}})
    return session.run(None, {"x": x})


def test_layers_that_differ_only_in_their_scales_share_a_function(loaded):
    x, w, scales = normal(30, 80), normal(80, 80) / 9, np.float32([0.37, -1.21, 2.93])

    def layers(x):
        for scale in scales:
            x = F.MatMul(x, w) * scale + scale / 7
        return x

    expected = x
    for scale in scales:
        expected = expected @ w * scale + scale / 7
    assert_close(run(layers, x), [expected])
    assert loaded.count("matmul_kernel") == 1


def test_a_constant_that_is_passed_keeps_every_bit():
    x = normal(37)
    for number in np.float32([1 + 2**-23, -1e-42, 3.3e38, -0.1]):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(run(lambda x, n=number: x * n, x)[0], x * number)


@pytest.mark.parametrize("depth", [8, 80])
def test_one_function_serves_rows_with_and_without_a_tail(depth, loaded):
    x, weights = normal(30, depth), [normal(depth, columns) for columns in (32, 29)]
    found = run(lambda x: [F.MatMul(x, w) for w in weights], x)
    assert_close(found, [x @ w for w in weights])
    assert loaded.count("matmul_kernel") + loaded.count("shallow_kernel") == 1


@pytest.mark.parametrize("lanes", LANES)
def test_any_fixed_number_of_rows_finds_its_microkernels(lanes, loaded):
    w = normal(70, 64)
    for rows in [*range(4, 30), *range(246, 258), 499, 1000]:
        loaded.clear()
        x = normal(rows, 70)
        assert_close(run(lambda x: F.MatMul(x, w), x, lanes), [x @ w])
        assert 1 <= loaded.count("microkernel") <= 4
