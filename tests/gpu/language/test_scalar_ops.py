import numpy as np
import pytest

from gpu.language.every_operator import inputs_of, outputs_of, program_of, uses_of
from jit import typed
from opdock_kernel.scalar_ops import DTYPES, SCALAR_OPS, evaluate

QUICK = ("bfloat16", "bool", "int64")


@pytest.mark.parametrize(
    "dtype", [pytest.param(d, marks=[pytest.mark.slow] * (d not in QUICK)) for d in sorted(DTYPES)]
)
def test_each_operator_and_constant_means_what_the_table_says(gpu, dtype):
    target, inputs = gpu.registry.target(gpu.option), inputs_of(dtype)
    arrays = [gpu.to_device(x) for x in (*inputs, *outputs_of(dtype))]
    with target.activated():
        target.driver.emit_kernel(program_of(dtype)).launch(arrays)
    *results, edges = map(gpu.to_numpy, arrays[len(inputs) :])
    assert edges.tobytes() == typed.edges(dtype).tobytes()
    for (op, to), found in zip(uses_of(dtype), results, strict=True):
        expected, note = evaluate(op, to, *typed.operands_of(op, *inputs)), f"{op} to {to}"
        if "float" in to:
            pair = (x.astype(np.float64) for x in (found, expected))
            rounds = SCALAR_OPS[op].cost > 1
            np.testing.assert_allclose(*pair, 5e-7 * rounds, 3e-45 * rounds, err_msg=note)
        else:
            np.testing.assert_array_equal(found, expected, note)
