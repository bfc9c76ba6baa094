"""ONNX's own cases for these operators, with the library asked for first."""

import re

import pytest

from gpu.dnn.checks import ENGINES
from gpu.test_onnx_suite import cases_on, outcomes

pytestmark = pytest.mark.slow

NAMES = re.compile(r"conv|pool|softmax|softmin|batchnorm|elu|tanh|sigmoid", re.IGNORECASE)


def test_the_library_passes_onnxs_cases(gpu):
    steps, engine = [], ENGINES[gpu.device_type]
    cases = cases_on(gpu, steps, engine="CUDNN,DEFAULT")
    passed, _, failed = outcomes({name: cases[name] for name in filter(NAMES.search, cases)})
    # The libraries round these to 0, which is why LogSoftmax goes to them only by name.
    assert not [name for name in failed if not name.startswith("logsoftmax_small_log_probability")]
    assert len(passed) > 250
    served = {op for step in steps if step.engine == engine for op in step.ops}
    listed = gpu.registry.list_ops(device=gpu.option, engine=engine)
    assert served == {op for op in listed if not op.endswith(("Gradient", "FusedConv"))}
