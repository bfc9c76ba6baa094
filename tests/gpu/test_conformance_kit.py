"""Both GPU plugins pass `opdock check`. ONNX's suite has its own file."""

import pytest

from opdock import CUDA, HIP
from opdock.testing import check

pytestmark = pytest.mark.slow

PLUGINS = {CUDA: "opdock-cuda", HIP: "opdock-rocm"}


def test_the_plugin_passes(gpu, every):
    ops = None if every == 1 else gpu.registry.list_ops(device=gpu.option, engine="CUPY")[::every]
    report = check(PLUGINS[gpu.device_type], registry=gpu.registry, ops=ops, suite=False)
    assert report.verdict == "passed", str(report)
    kinds = {"kernel"} if ops else {"import", "allocator", "device", "kernel"}
    assert {result.kind for result in report.results} >= kinds
