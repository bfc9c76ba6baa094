"""The example plugins, installed as examples/README.md says into one new venv."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from docs.pages import ROOT, shell_lines
from one_node import assert_same, session_of

pytestmark = pytest.mark.installs

ON_OPENCL = "opdock run examples/digits/digits.onnx -i image=examples/digits/held_out.npy"
ON_OPENCL += " --device opencl"
RUN_AND_PLACE = """
import sys, numpy, opdock
session = opdock.Session(sys.argv[1], sys.argv[2])
numpy.save("found.npy", session.run(None, dict(numpy.load("feeds.npz")))[0])
print(sorted({f"{step.device} {step.engine}" for step in session.placement()}))
"""


class Shell:
    """A copy of the checkout, since pip builds in place, with a venv on the path."""

    def __init__(self, folder):
        made = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
        self.folder = Path(shutil.copytree(ROOT, folder / "checkout", ignore=made))
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
        self._environment = os.environ | {
            "PATH": f"{folder / 'venv/bin'}{os.pathsep}{os.environ['PATH']}",
            "POCL_CACHE_DIR": str(folder / "pocl"),
        }

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self._environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def documented(self, line, more=""):
        assert line in shell_lines()
        return self.run("sh", "-c", f"{line} {more}")

    def install(self, what):
        self.documented(f"pip install {what}", "--no-compile")

    def load(self, name):
        return np.load(self.folder / name)

    def run_model(self, path, device, feeds):
        """Return the first output, and the text of a list of each device and engine that ran."""
        np.savez(self.folder / "feeds.npz", **feeds)
        engines = self.run("python", "-c", RUN_AND_PLACE, path, device)
        return self.load("found.npy"), engines.strip()


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("examples"))
    for what in (".", "./examples/plugin", "./examples/opencl", "./examples/ssm"):
        shell.install(what)
    return shell


@pytest.fixture(scope="module")
def exported(shell):
    shell.install("torch==2.13.0")
    shell.install("onnxscript")
    shell.documented("python examples/plugin/export.py")
    return shell.folder / "swish.onnx"


def test_a_torch_model_with_the_operator_runs_on_its_kernel(shell, exported):
    assert [node.op_type for node in onnx.load(exported).graph.node] == ["Gemm", "Swish", "Gemm"]
    shell.documented("opdock run swish.onnx -i x=x.npy -o y.npy")
    assert_same(shell.load("y.npy"), shell.load("expected.npy"), 1e-6)
    assert "'cpu:0 ACME'" in shell.run_model(exported, "cpu", {"x": shell.load("x.npy")})[1]


def test_torch_tensors_of_every_kind_are_inputs(shell, exported):
    program = """
import numpy as np, opdock, torch
x = torch.arange(6.0).reshape(2, 3)
kinds = [x, torch.nn.Parameter(x), x.T.contiguous().T, (x * -1j).conj().imag]
session = opdock.Session(opdock.trace(lambda x: opdock.Functional.Neg(x), x=x))
for kind in kinds:
    assert session.run(None, {"x": kind})[0].tolist() == (-x).tolist()
y = opdock.Functional.Neg(x.bfloat16().T)
print(y.dtype, y.astype(np.float32).tolist() == (-x.T).tolist())
"""
    assert shell.run("python", "-c", program).strip() == "bfloat16 True"


def test_one_plugins_operator_runs_on_the_others_device_as_its_body(shell, exported):
    found, engines = shell.run_model(exported, "opencl", {"x": shell.load("x.npy")})
    assert_same(found, shell.load("expected.npy"), 1e-6)
    assert engines == "['opencl:0 OPENCL']"


def test_the_state_space_model_runs_from_its_file_on_the_plugins_kernel(shell):
    shell.documented("python examples/ssm/recall.py")
    printed = shell.documented("opdock run recall.onnx -i tokens=tokens.npy -o recalled.npy")
    assert "1 step on cpu:0 SSM" in printed
    assert shell.load("recalled.npy")[0].argmax(1).tolist() == [3, 3, 3, 7, 1, 1, 1, 1, 9, 9]


def test_opencl_classifies_the_digits(shell):
    shell.documented(ON_OPENCL, "-o scores.npy")
    assert shell.load("scores.npy").argmax(1).tolist() == list(range(10))


@pytest.mark.downloads
def test_opencl_runs_minilm_with_no_other_engine(shell):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 19))
    mask = (np.arange(19) < [[19], [11]]).astype(np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    found, engines = shell.run_model(path, "opencl", feeds)
    assert_same(found, session_of(onnx.load(path)).run(None, feeds)[0], 1e-4)
    assert engines == "['opencl:0 OPENCL']"


def test_opencl_has_just_the_primitives_and_lists_them_without_its_driver(shell):
    program = """
import json, sys, opdock
kernels = opdock.registry.list_ops(engine="OPENCL")
print(json.dumps([sorted(opdock.PRIMITIVES) == kernels, "pyopencl" in sys.modules]))"""
    assert json.loads(shell.run("python", "-c", program)) == [True, False]


def test_opencl_reports_a_bad_index_once(shell):
    program = """
import opdock
for indices in ([2], [-2]):
    try:
        print(opdock.to_numpy(opdock.Functional.Gather([5, 6], indices, device_option="opencl")))
    except IndexError as error:
        print(error)"""
    error, result = shell.run("python", "-c", program).splitlines()
    assert ("out of range" in error, result) == (True, "[5]")


@pytest.mark.parametrize("name", ["acme-swish", "acme-opencl", "acme-ssm"])
def test_the_conformance_kit_passes(shell, name):
    assert name in shell.documented(f"opdock check {name}")
