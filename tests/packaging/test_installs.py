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
FOLDERS += ["libs/gpu", "plugins/cuda", "plugins/rocm", "libs/simulator"]
GPU_PLUGINS = {"cuda": "cuda", "rocm": "hip"}
PIP_COMMANDS = [line for line in shell_lines() if line.startswith("pip install")]
UV_COMMANDS = [line for line in shell_lines() if line.startswith("uv pip install")]
GIT = "git+file://localhost$PWD"
#: The command that installs opdock, and the one that then adds a back end.
ROUTES = {
    "path": ("pip install .", "pip install ./plugins/rocm"),
    "git": (f'pip install "{GIT}"', f'pip install "{GIT}#subdirectory=plugins/rocm"'),
    "wheels": ("pip install dist/*.whl", "pip install dist/*.whl"),
}
FROM_FROZEN = "pip install -r frozen.txt"
INSTALLED_HERE = {FROM_FROZEN, "pip install ./core"}.union(*ROUTES.values())
INSTALLED_HERE |= {f"pip install ./plugins/{name}" for name in GPU_PLUGINS}
NEW_PLUGIN = "pip install ./acme"
WITH_SIMULATOR = f'pip install "opdock[simulator] @ {GIT}"'
INSTALLED_HERE |= {NEW_PLUGIN, WITH_SIMULATOR}
# The tests of the example plugins run these.
INSTALLED_HERE |= {f"pip install ./examples/{name}" for name in ("opencl", "plugin", "ssm")}
INSTALLED_HERE |= {f"pip install {x}" for x in ("torch==2.13.0", "onnxscript")}


def run(*command, cwd, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Venv:
    def __init__(self, folder, uv=None):
        self.folder, self.uv = folder, uv
        self.bin = folder / "venv/bin"
        folder.mkdir(exist_ok=True)
        run(sys.executable, "-m", "venv", *["--without-pip"] * bool(uv), "venv", cwd=folder)

    def shell(self, line, cwd):
        """Run a line that begins with "pip", through uv if this venv has that."""
        path = f"{self.bin}{os.pathsep}{os.environ['PATH']}"
        variables = {**os.environ, "PATH": path, "VIRTUAL_ENV": str(self.bin.parent)}
        return run("sh", "-c", f"{self.uv or ''} {line}", cwd=cwd, env=variables)

    def install(self, command, checkout, extra="", documented=True):
        """Run a command, and check which names the installer sought on an index."""
        assert command in PIP_COMMANDS or not documented
        log = self.folder / "installer.log"
        if self.uv:
            name = shlex.quote(str(log))
            self.shell(f"{command} -v {extra} 2>> {name} || ! tail {name}", checkout)
            sought = re.findall(r"/simple/([\w.-]+)/", log.read_text())
        else:
            self.shell(f"{command} --no-compile --log {shlex.quote(str(log))} {extra}", checkout)
            sought = re.findall(r"to search for versions of ([\w.-]+)", log.read_text())
        assert sought, "the installer's log no longer shows its look-ups"
        assert [name for name in sought if name.startswith("opdock")] == []

    def frozen(self):
        return self.shell("pip freeze", self.folder)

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


def copy_of_checkout(folder):
    made = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
    return Path(shutil.copytree(ROOT, folder, ignore=made))


@pytest.fixture
def checkout(tmp_path):
    """A copy, since pip builds in place. Its name has a space, which a URI must escape."""
    return copy_of_checkout(tmp_path / "a checkout")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist of each distribution, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("built")
    checkout = copy_of_checkout(folder / "checkout")
    for part in FOLDERS:
        run(sys.executable, "-m", "build", "-o", folder / "dist", part, cwd=checkout)
    shutil.rmtree(checkout)
    return folder / "dist"


@pytest.fixture(scope="module")
def uv(tmp_path_factory):
    holder = Venv(tmp_path_factory.mktemp("uv"))
    holder.run("pip", "install", "uv")
    return shlex.quote(str(holder.bin / "uv"))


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


def test_what_is_built_names_no_folder(dist):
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


def source_for(route, folder, request):
    """Return the folder in which the commands of a route run."""
    if route == "path":
        return request.getfixturevalue("checkout")
    if route == "wheels":
        later = shutil.ignore_patterns("opdock_cuda*", "opdock_gpu*", "opdock_rocm*", "opdock_sim*")
        shutil.copytree(request.getfixturevalue("dist"), folder / "dist", ignore=later)
        return folder
    if shutil.which("git") is None:
        pytest.skip("needs git")
    copy_of_checkout(folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *identity, *command, cwd=folder)
    return folder


@pytest.mark.parametrize(
    ("installer", "route"),
    [*((each, route) for each in ("pip", "uv") for route in ROUTES), ("newest pip", "git")],
)
def test_an_install_takes_a_back_end_and_a_plugin_and_freezes(installer, route, tmp_path, request):
    uv = request.getfixturevalue("uv") if installer == "uv" else None
    first, second = Venv(tmp_path / "first", uv), Venv(tmp_path / "second", uv)
    for venv in (first, second) if installer == "newest pip" else ():
        venv.run("python", "-m", "pip", "install", "--upgrade", "pip")
    source = source_for(route, tmp_path / "source", request)

    first.install(ROUTES[route][0], source)
    if route == "wheels":
        for name in ("gpu", "rocm"):
            shutil.copy(*request.getfixturevalue("dist").glob(f"*_{name}-*.whl"), source / "dist")
    first.install(ROUTES[route][1], source)

    frozen = first.frozen()
    (tmp_path / "frozen.txt").write_text(frozen)
    second.install(FROM_FROZEN, tmp_path)
    assert second.frozen() == frozen
    if route == "git":  # What that left in the installer's cache must still lead to the siblings.
        pinned = shlex.quote(re.search(r"^opdock @ .*", frozen, re.M)[0])
        anew = "--reinstall" if uv else "--ignore-installed"
        second.install(f"pip install --dry-run {anew} {pinned}", tmp_path, documented=False)

    shutil.rmtree(source)
    write_plugin_that_requires_opdock(tmp_path / "acme")
    # uv asks an index about every requirement, even one that is installed.
    first.install(NEW_PLUGIN, tmp_path, "--no-deps" if uv else "")
    first.shell("pip check", tmp_path)
    assert first.classifies_digits()
    listed = json.loads(first.run("python", "-c", LIST_ALL))
    assert {"acme.Swish", "cpu", "hip", "opdock-rocm"} <= set(listed)


def write_plugin_that_requires_opdock(folder):
    plugin = Path(shutil.copytree(ROOT / "examples/plugin", folder), "pyproject.toml")
    plugin.write_text(plugin.read_text().replace("[project]", '[project]\ndependencies=["opdock"]'))


def test_the_simulator_comes_from_git_runs_the_tour_and_checks_a_plugin(venv, tmp_path, request):
    source = source_for("git", tmp_path / "source", request)
    venv.install(WITH_SIMULATOR, source)
    assert "Sigmoid MIOPEN" in venv.run("python", source / "examples/tour.py", "--simulate")
    shutil.rmtree(source)
    write_plugin_that_requires_opdock(tmp_path / "acme")
    venv.install(NEW_PLUGIN, tmp_path)
    command = venv.bin / "opdock", "check", "acme-swish", "--simulate", "hip", "--json"
    report = json.loads(subprocess.run(command, capture_output=True).stdout)
    outcomes = {result["subject"]: result["status"] for result in report["results"]}
    assert outcomes["acme.Swish on hip (ACME)"] == "passed"
    assert report["simulated"] == {"hip": "gfx942"}


def test_every_documented_command_of_uv_is_tried():
    assert set(UV_COMMANDS) == {f"uv {line}" for lines in ROUTES.values() for line in lines}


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
