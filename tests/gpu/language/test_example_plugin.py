"""The selective scan of examples/ssm: one kernel, on the CPU and on each GPU."""

import runpy

import numpy as np
import pytest

import opdock
from docs.pages import ROOT
from jit.processes import run_python
from opdock.testing import check

PLUGIN = runpy.run_path(str(ROOT / "examples/ssm/acme_ssm.py"), run_name="acme_ssm")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Tracing knows only the global registry, so another process writes the file."""
    folder = tmp_path_factory.mktemp("ssm")
    script = f"""
        sys.path.append({str(ROOT / "examples/ssm")!r})
        import acme_ssm, recall
        acme_ssm.opdock_register_ops(opdock.registry)
        os.chdir({str(folder)!r})
        recall.main()
    """
    assert run_python(script).endswith("recalled: 3 3 3 7 1 1 1 1 9 9")
    return folder / "recall.onnx"


@pytest.fixture
def ssm(gpu):
    PLUGIN["opdock_register_ops"](gpu.registry)
    PLUGIN["opdock_register_kernels"](gpu.registry)
    return gpu


def test_the_model_recalls_the_last_digit_from_its_file(ssm, model):
    tokens = np.array([[4, 10, 10, 0, 10], [9, 2, 10, 10, 10]])
    for device in ("cpu", ssm.option):
        session = opdock.Session(model, device, registry=ssm.registry)
        (probabilities,) = session.run(None, {"tokens": tokens})
        assert probabilities.argmax(2).tolist() == [[4, 4, 4, 0, 0], [9, 2, 2, 2, 2]]
        assert "SSM" in {step.engine for step in session.placement()}


def test_its_kernel_agrees_with_its_body_and_with_python(ssm):
    report = check("acme_ssm", samples=PLUGIN["opdock_samples"](), registry=ssm.registry)
    (result,) = (x for x in report.results if f"on {ssm.device_type}" in x.subject)
    assert report.verdict == "passed", str(report)
    assert "agreed with its body" in result.detail and "agreed with plain Python" in result.detail
