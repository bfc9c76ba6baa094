import pytest

from opdock.testing import check

pytestmark = pytest.mark.slow


def test_the_cpu_plugin_passes():
    # tests/conformance runs ONNX's suite.
    report = check("opdock-cpu", suite=False)
    assert report.verdict == "passed", str(report)
    assert {r.kind for r in report.results} == {"import", "allocator", "device", "kernel"}
