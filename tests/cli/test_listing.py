"""`opdock ops` and `opdock doctor`."""

import json

import pytest

from opdock import registry

ABSENT_DEVICE = """
import opdock

class Zeta(opdock.Device):
    name = "zeta"
    locate = view = copy = lambda *arguments: None

    def probe(self):
        open("probed", "w").close()
        raise opdock.DeviceUnavailableError("Plug the card in.")

@opdock.hookimpl
def opdock_register_devices(registry):
    registry.add_device(Zeta())

@opdock.hookimpl
def opdock_register_ops(registry):
    registry.op("acme.Twice")(lambda x: opdock.Functional.Relu(opdock.Functional.Relu(x)))

@opdock.hookimpl
def opdock_register_kernels(registry, device_type):
    if device_type == "zeta":
        registry.kernel("Relu", "zeta", engine="ZETA")(lambda x: x)
"""


def by_name(entries):
    return {entry["name"]: entry for entry in entries}


@pytest.mark.parametrize(
    "filters", [{}, {"device": "CPU:0"}, {"engine": "numpy"}, {"domain": "ai.onnx.ml"}]
)
def test_ops_lists_what_the_registry_does(command, filters):
    listed = command.json("ops", *(f"--{key}={value}" for key, value in filters.items()))
    assert [op["name"] for op in listed] == registry.list_ops(**filters)


def test_ops_tells_kernels_from_bodies_and_gaps_without_probing(process, tmp_path):
    lines = process("ops", plugin=ABSENT_DEVICE).stdout.splitlines()
    last_column = {line.split()[0]: line.split()[-1] for line in lines}
    shown = [last_column[name] for name in ("operator", "Relu", "acme.Twice", "Det")]
    assert shown == ["zeta", "ZETA", "(body)", "-"]
    assert not (tmp_path / "probed").exists()


def test_a_name_gives_the_signature_and_kernels(command):
    assert command.text("ops", "Elu").startswith("Elu(X, *, alpha: float = 1.0) -> Y\n")
    assert "NUMPY" in [kernel["engine"] for kernel in command.json("ops", "Elu")["kernels"]]


@pytest.mark.parametrize(
    ("argument", "remedy"),
    [
        ("Cnov", "'Conv'"),
        ("--device=cpuu", "'cpu'"),
        ("--engine=NUMPI", "NUMPY"),
        ("--domain=ml", "ai.onnx.ml"),
    ],
)
def test_a_mistyped_word_is_an_error_that_offers_the_right_one(command, argument, remedy):
    assert remedy in command.error("ops", argument)


@pytest.mark.slow
def test_doctor_gives_the_remedy_for_an_absent_device(process):
    done = process("doctor", plugin=ABSENT_DEVICE)
    assert done.returncode == 0
    assert "unavailable: Plug the card in." in done.stdout
    devices = by_name(json.loads(process("doctor", "--json").stdout)["devices"])
    assert [devices[name]["available"] for name in ("cpu", "zeta")] == [True, False]


def test_doctor_quotes_a_broken_plugin_and_fails(process):
    done = process("doctor", plugin="import no_such_driver")
    assert (done.returncode, done.stderr) == (1, "")
    assert "No module named 'no_such_driver'" in done.stdout
    assert "pip uninstall acme" in done.stdout
    assert "1 available" in done.stdout


@pytest.mark.slow
def test_an_engine_that_is_switched_off_is_shown_so(process):
    off = {"OPDOCK_DISABLE_ENGINES": "cpu:numpy"}
    cpu = by_name(json.loads(process("doctor", "--json", **off).stdout)["devices"])["cpu"]
    assert [engine["name"] for engine in cpu["engines"] if engine["switched_off"]] == ["NUMPY"]
    assert "switched off" in process("ops", "Det", **off).stdout
    assert "switched off" in process("ops", "--engine=NUMPY", **off).stderr


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        ("import sys; sys.modules['llvmlite.binding'] = None", "llvmlite does not load"),
        (
            "import threading\ndef refuse(thread): raise RuntimeError('no new thread')\n"
            "import os; os.sched_getaffinity = lambda pid: {0, 1}\n"
            "threading.Thread.start = refuse",
            "runs on 1 of 2 threads",
        ),
    ],
)
@pytest.mark.slow
def test_doctor_says_what_keeps_the_jit_from_working(process, tmp_path, plugin, cause):
    fresh = {"OPDOCK_CACHE_DIR": str(tmp_path / "cache")}
    assert "trial call" not in process("doctor", OPDOCK_CACHE_DIR=str(tmp_path)).stdout
    done = process("doctor", plugin=plugin, **fresh)
    assert (done.returncode, done.stderr) == (0, "")
    assert cause in done.stdout
