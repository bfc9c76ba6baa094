"""Both GPU plugins pass `opdock check`. ONNX's suite has its own file."""

import pytest

from opdock import CUDA, HIP
from opdock.testing import check

pytestmark = pytest.mark.slow

PLUGINS = {CUDA: "opdock-cuda", HIP: "opdock-rocm"}


def test_the_plugin_passes(gpu):
    report = check(PLUGINS[gpu.device_type], registry=gpu.registry, suite=False)
    assert report.verdict == "passed", str(report)
    assert {result.kind for result in report.results} == {"import", "allocator", "device", "kernel"}
