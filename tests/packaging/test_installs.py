"""Each documented way to install works in a new venv, and asks no index for an opdock name."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from docs.pages import ROOT, shell_lines

pytestmark = pytest.mark.installs

FOLDERS = [".", "core", "libs/array", "libs/graph", "libs/kernel", "plugins/cpu"]
FOLDERS += ["libs/gpu", "plugins/cuda", "plugins/rocm"]
GPU_PLUGINS = {"cuda": "cuda", "rocm": "hip"}
PIP_COMMANDS = [line for line in shell_lines() if line.startswith("pip install")]
FROM_GIT = 'pip install "git+file://$PWD"'
FROM_WHEELS = "pip install dist/*.whl"
PLUGIN = "pip install ./examples/plugin"
INSTALLED_HERE = {FROM_GIT, FROM_WHEELS, PLUGIN, "pip install .", "pip install ./core"}
INSTALLED_HERE |= {f"pip install ./plugins/{name}" for name in GPU_PLUGINS}
NEW_PLUGIN = "pip install ./acme"
INSTALLED_HERE |= {NEW_PLUGIN}
# The tests of the example plugins run these.
INSTALLED_HERE |= {f"pip install {x}" for x in ("./examples/opencl", "torch==2.13.0", "onnxscript")}


def run(*command, cwd, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Venv:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv/bin"
        run(sys.executable, "-m", "venv", "venv", cwd=folder)

    def install(self, command, checkout, extra=""):
        """Run a documented command, and check which names pip sought on an index."""
        assert command in PIP_COMMANDS
        log = self.folder / "pip.log"
        line = f"{command} --no-compile --log {shlex.quote(str(log))} {extra}"
        path = f"{self.bin}{os.pathsep}{os.environ['PATH']}"
        run("sh", "-c", line, cwd=checkout, env={**os.environ, "PATH": path})
        sought = set(re.findall(r"to search for versions of ([\w.-]+)", log.read_text()))
        assert sought, "pip's log no longer shows its look-ups"
        assert [name for name in sought if name.startswith("opdock")] == []

    def run(self, program, *arguments):
        return run(self.bin / program, *arguments, cwd=self.folder)

    def classifies_digits(self):
        digits = ROOT / "examples/digits"
        self.run("opdock", "doctor")
        model, images = digits / "digits.onnx", digits / "held_out.npy"
        self.run("opdock", "run", model, "-i", images, "-o", "scores.npy")
        read = "import numpy; print(numpy.load('scores.npy').argmax(1).tolist())"
        return json.loads(self.run("python", "-c", read)) == list(range(10))


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path)


@pytest.fixture
def checkout(tmp_path):
    """A copy, since pip builds in place. Its name has a space, which a URI must escape."""
    made = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
    return Path(shutil.copytree(ROOT, tmp_path / "a checkout", ignore=made))


def test_a_checkout_installs_and_then_takes_a_plugin(venv, checkout):
    venv.install("pip install .", checkout)
    venv.install(PLUGIN, checkout)
    shutil.rmtree(checkout)
    assert venv.classifies_digits()
    swish = json.loads(venv.run("opdock", "ops", "acme.Swish", "--json"))
    assert (swish["plugin"], swish["devices"]) == ("acme-swish", {"cpu": ["ACME"]})


LIST_ALL = """
import json
from opdock import registry
devices, plugins = registry.list_devices(), registry.list_plugins()
print(json.dumps(registry.list_ops() + [each.name for each in (*devices, *plugins)]))
"""


def test_a_new_plugin_installs_passes_its_check_and_leaves_no_trace(venv, checkout):
    def state():
        files = {path for path in venv.bin.parent.rglob("*") if "acme" in path.name}
        return set(json.loads(venv.run("python", "-c", LIST_ALL))), files

    venv.install("pip install .", checkout)
    before = state()
    for kind, added in (("op", {"acme", "acme.SoftClip"}), ("device", {"acme"})):
        venv.run("opdock", "new", kind, "acme")
        venv.install(NEW_PLUGIN, venv.folder)
        report = json.loads(venv.run("opdock", "check", "acme", "--json"))
        assert {result["status"] for result in report["results"]} == {"passed"}
        assert ("suite" in [result["kind"] for result in report["results"]]) == (kind == "device")
        assert state()[0] - before[0] == added
        venv.run("pip", "uninstall", "--yes", "acme")
        assert state() == before
        shutil.rmtree(venv.folder / "acme")


def test_wheels_from_the_sdists_install_without_the_checkout(venv, checkout, tmp_path):
    dist = tmp_path / "dist"
    for folder in FOLDERS:
        run(sys.executable, "-m", "build", "-o", dist, folder, cwd=checkout)
    shutil.rmtree(checkout)

    assert len(list(dist.glob("*.whl"))) == len(FOLDERS)
    for path in dist.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            names = {Path(name).name: name for name in wheel.namelist()}
            assert {"LICENSE", "py.typed"} <= names.keys()
            assert b" @ file:" not in wheel.read(names["METADATA"])
    for path in dist.glob("*.tar.gz"):
        with tarfile.open(path) as sdist:
            metadata = sdist.extractfile(f"{path.name.removesuffix('.tar.gz')}/PKG-INFO")
            assert b" @ file:" not in metadata.read()

    venv.install(FROM_WHEELS, tmp_path)
    assert venv.classifies_digits()


@pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
def test_a_git_url_installs(venv, checkout):
    repository = checkout.rename(checkout.with_name("repository"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *identity, *command, cwd=repository)
    venv.install(FROM_GIT, repository)
    shutil.rmtree(repository)
    assert venv.classifies_digits()


def test_core_alone_lists_its_schemas_and_says_what_to_install(venv, checkout):
    venv.install("pip install ./core", checkout)
    script = """
from opdock_core import Functional, OpdockError, registry
print(registry.schema("Relu"), len(registry.list_ops()) > 200, registry.list_plugins())
try:
    Functional.Relu([1.0])
except OpdockError as error:
    print(error)
"""
    listed, error = venv.run("python", "-c", script).splitlines()
    assert listed == "Relu(X) -> Y True []"
    assert "pip install ./plugins/cpu" in error
    installed = {each["name"] for each in json.loads(venv.run("pip", "list", "--format=json"))}
    assert installed - {"pip", "setuptools"} == {"attrs", "numpy", "opdock-core", "pluggy"}


LIST_GPUS = """
import json, sys
from opdock_core import registry
plugins = {plugin.name: plugin.error for plugin in registry.list_plugins()}
counts = {d.name: len(registry.list_ops(device=d.name)) for d in registry.list_devices()}
engines = sorted({kernel.engine for kernel in registry.kernels("Relu")})
print(json.dumps([plugins, counts, engines, [d.reason for d in registry.list_devices()]]))
"""


@pytest.mark.parametrize(("name", "other"), [("cuda", "rocm"), ("rocm", "cuda")])
def test_a_gpu_plugin_installs_alone_and_outlives_the_other(name, other, venv, checkout):
    venv.install(f"pip install ./plugins/{name}", checkout)
    alone = venv.run("python", "-c", LIST_GPUS)
    plugins, counts, engines, (reason,) = json.loads(alone)
    assert plugins == {"opdock-graph": None, f"opdock-{name}": None}
    assert list(counts) == [GPU_PLUGINS[name]]
    assert counts[GPU_PLUGINS[name]] >= 185
    assert set(engines) == {"CUPY", "JIT", "CUDNN" if name == "cuda" else "MIOPEN"}
    assert reason.startswith("CuPy is not installed")

    venv.install(f"pip install ./plugins/{other}", checkout)
    assert list(json.loads(venv.run("python", "-c", LIST_GPUS))[1]) == ["cuda", "hip"]
    shutil.rmtree(checkout)
    venv.run("pip", "uninstall", "--yes", f"opdock-{other}")
    assert venv.run("python", "-c", LIST_GPUS) == alone


@pytest.mark.parametrize("command", [c for c in PIP_COMMANDS if c not in INSTALLED_HERE])
def test_every_other_documented_command_resolves(command, venv, checkout):
    venv.install(command, checkout, "--dry-run")
