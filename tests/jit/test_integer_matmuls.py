import numpy as np
import pytest

import opdock
from jit.comparing import session_of
from opdock import Functional as F
from opdock_cpu._jit import llvm
from opdock_cpu._jit.codegen.gemm import microkernel
from opdock_cpu._jit.machine import Machine, native_lanes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "pair", [(64, 64), (65, 64), (-64, -64), (-128, -1), (127, -128), (127, 127)]
)
def test_the_largest_codes_never_saturate(pair, left, seed):
    b = np.tile(np.int8(pair)[:, None], (19, 21))[:-1]
    zero = left(3)
    graph = opdock.trace(lambda a: F.MatMulInteger(a, b, zero), a=(left, ["n", 37]))
    session = session_of(graph, seed, engine="JIT")
    for rows in (1, 11):
        a = np.full((rows, 37), np.iinfo(left).max, left)
        a[1::2, ::3] = np.iinfo(left).min
        (y,) = session.run(None, {"a": a})
        np.testing.assert_array_equal(y, (a.astype(np.int64) - 3) @ b)


@pytest.mark.parametrize(
    ("features", "instruction"),
    [
        ("+ssse3", "pmaddubsw"),
        ("+ssse3,+avx,+avx2", "vpmaddubsw"),
        ("+ssse3,+avx,+avx2,+avxvnni", "vpdpbusd"),
        ("+ssse3,+avx,+avx512f,+avx512bw", "vpmaddubsw"),
        ("+ssse3,+avx,+avx512f,+avx512bw,+avx512vnni", "vpdpbusd"),
    ],
)
def test_matmuls_of_bytes_use_the_instruction_that_the_processor_has(features, instruction):
    machine = Machine("x86_64-unknown-linux-gnu", "x86-64", features, native_lanes(features))
    target, tile = llvm.target_machine(machine), machine.tile(machine.tiles[0].columns, "uint8")
    assert instruction in target.emit_assembly(llvm.optimised(target, microkernel(tile)))
