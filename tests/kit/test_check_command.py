import json

import pytest

from opdock.testing._start_up import check_start_up

PLUGIN = """
import numpy as np
from opdock import Functional, hookimpl

@hookimpl
def opdock_register_ops(registry):
    @registry.op("acme.Pick")
    def pick(x, *, mode: str):
        return Functional.Neg(x)

@hookimpl
def opdock_register_kernels(registry, device_type):
    if device_type == "cpu":
        registry.kernel("acme.Pick", "cpu", engine="ACME")(lambda x, *, mode: print(1) or abs(x))

@hookimpl
def opdock_samples():
    yield "acme.Pick", [np.float32([-1, 2, -3])], {"mode": "any"}
"""
PROBES = """
import opdock

class Card(opdock.Device):
    name = "card"
    locate = view = copy = None
    def probe(self):
        return 1

@opdock.hookimpl
def opdock_register_devices(registry):
    Card().probe()
"""
QUIETLY = "import contextlib, ctypes\nwith contextlib.suppress(ImportError, OSError):\n    "


def test_a_fault_is_printed_with_its_smallest_call(process):
    done = process("check", "ACME", "--json", plugin=PLUGIN)
    report = json.loads(done.stdout)
    assert (done.returncode, report["plugin"], report["verdict"]) == (1, "acme", "failed")
    assert report["results"][-1]["call"] == (
        """Functional["acme.Pick"](np.array([2.0], "float32"), mode='any', """
        """device_option="cpu:0", engine="ACME")"""
    )


def test_what_was_not_exercised_has_a_status_of_its_own(process):
    done = process("check", "acme", plugin=PLUGIN.partition("@hookimpl\ndef opdock_samples")[0])
    assert done.returncode == 3
    assert done.stdout.endswith("acme: incomplete (1 passed, 2 not exercised)\n")


def test_a_plugin_that_does_not_load_fails_with_its_error(process):
    done = process("check", "acme", plugin="1 / 0")
    assert done.returncode == 1
    assert "FAILED         loading: ZeroDivisionError" in done.stdout


@pytest.mark.parametrize(
    ("source", "finding"),
    [
        (QUIETLY + "import pycuda", "it imports pycuda, at {}:3"),
        (QUIETLY + "ctypes.CDLL('libcuda.so.0')", "it loads libcuda.so.0, at {}:3"),
        (PROBES, "it calls Card.probe(), at {}:12"),
    ],
    ids=["import", "library", "probe"],
)
def test_a_driver_that_is_touched_early_is_found(source, finding, tmp_path, monkeypatch):
    info = tmp_path / "acme-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opdock]\nacme = acme\n")
    (tmp_path / "acme.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    result = check_start_up("acme", ["cpu"])
    assert (result.status, result.fault) == ("failed", "driver")
    assert result.detail.splitlines()[0] == finding.format(tmp_path / "acme.py")


@pytest.mark.parametrize(
    ("name", "message"),
    [("opdock-cpo", "Did you mean 'opdock-cpu'"), ("numpy", "is installed, but is not a plugin")],
)
def test_a_name_that_is_no_plugin_is_explained(command, name, message):
    assert message in command.error("check", name)
