"""ONNX's suite, through ONNX's own runner. A listed case that passes fails the run."""

import re
import unittest
import warnings

import pytest
from onnx.backend.test import BackendTest

import opdock.backend

pytestmark = pytest.mark.slow

KNOWN_FAILURES = {
    r"bernoulli(_double|_seed)?(_expanded)?": (
        "The expected values are one draw from NumPy's generator, which the operator does not fix."
    ),
    r"logsoftmax_small_log_probability_float(32|64)_axis_.*_expanded(_ver18)?": (
        "These older bodies compute Log(1 + tiny), which is 0 once the sum is rounded to its "
        "dtype. The operator itself, and its body of opset 29, pass."
    ),
    r"loop16_seq_none": (
        "The result is right, but the runner takes len() of a scalar in a sequence and raises."
    ),
    r"attention_4d_causal_fp16_expanded": (
        "The body rounds to float16 after each node, and two elements end two units from the "
        "expected value where one is allowed. The operator itself passes."
    ),
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts as padding what ceil_mode adds beyond the pads. PyTorch and ONNX Runtime do "
        "not, and real models depend on that."
    ),
}
# Ten fresh draws now and then equal the expected ones.
UNSEEDED = re.compile(r"bernoulli(_double)?(_expanded)?")


def _cases():
    with warnings.catch_warnings(action="ignore"):
        runner = BackendTest(opdock.backend, __name__)
    # The "real" models would be downloaded.
    kinds = {name: kind for name, kind in runner.test_cases.items() if "RealModel" not in name}
    return {
        name.removeprefix("test_").removesuffix("_cpu"): kind(name)
        for kind in kinds.values()
        for name in unittest.defaultTestLoader.getTestCaseNames(kind)
        if name.endswith("_cpu")
    }


CASES = _cases()


def _marked(name):
    reasons = [reason for pattern, reason in KNOWN_FAILURES.items() if re.fullmatch(pattern, name)]
    mismatch = AssertionError, TypeError
    marks = [
        pytest.mark.xfail(reason=reason, raises=mismatch, strict=not UNSEEDED.fullmatch(name))
        for reason in reasons
    ]
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", list(map(_marked, CASES)))
def test_case_passes(name):
    CASES[name].debug()


def test_every_known_failure_names_a_case():
    assert len(CASES) >= 2251
    for pattern in KNOWN_FAILURES:
        assert any(re.fullmatch(pattern, name) for name in CASES), pattern
