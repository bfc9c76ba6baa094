"""A matmul of very few rows has a kernel of its own, which gives the bits of the general one."""

import numpy as np
import pytest

from jit.comparing import session_of
from opdock import Graph, Node, Value, dtype_code

RNG = np.random.default_rng(0)


def weights_and_nodes(kind, depth, columns):
    if kind == "codes":
        b, zero = (
            RNG.integers(-128, 128, shape, np.int8) for shape in ([depth, columns], [columns])
        )
        return {"b": b, "zero": zero}, [Node("MatMulInteger", ["a", "b", "", "zero"], ["y"])]
    widen = Node("Cast", ["b"], ["wide"], {"to": dtype_code("float32")})
    b = RNG.standard_normal([depth, columns]).astype(kind)
    return {"b": b}, [widen, Node("MatMul", ["a", "wide"], ["y"])]


@pytest.mark.parametrize("kind", ["float32", "float16", "codes"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4099, 70), (2, 301, 260), (3, 9001, 8)])
def test_fixed_rows_give_the_same_bits_as_any_number(kind, rows, depth, columns):
    constants, nodes = weights_and_nodes(kind, depth, columns)
    shape = [rows, depth]
    a = RNG.integers(0, 256, shape, np.uint8) if kind == "codes" else RNG.random(shape, np.float32)
    results = []
    for size in (rows, None):
        graph = Graph(nodes, [Value("a", a.dtype, (size, depth))], [Value("y")], constants)
        results += session_of(graph, rows + len(kind)).run(None, {"a": a})
    np.testing.assert_array_equal(*results)
    exact = a @ (constants["b"].astype(float) - constants.get("zero", 0))
    np.testing.assert_allclose(results[0], exact, atol=0 if kind == "codes" else 1e-3, rtol=0)
