"""Without a card, the plugins list what they can do, and say exactly what is lacking."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from opdock import CUDA, HIP, DeviceOption, DeviceUnavailableError, Registry
from opdock_simulator import _cupy as stand_in
from opdock_simulator._machine import Machine

ARCHITECTURE = {CUDA: "sm_90", HIP: "gfx942"}
BUILD = {CUDA: "cupy-cuda13x", HIP: "cupy-rocm-7-0"}
OTHER = {CUDA: HIP, HIP: CUDA}
PLATFORM = {CUDA: "CUDA", HIP: "ROCm"}
MAKER = {CUDA: "NVIDIA", HIP: "AMD"}
TOOL = {CUDA: "nvidia-smi", HIP: "rocminfo"}


@pytest.fixture(params=[CUDA, HIP])
def device(request):
    return request.param


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder for packages, with any real CuPy hidden."""
    found = metadata.distributions

    def distributions(**keywords):
        others = [d for d in found(**keywords) if "cupy" not in d.name]
        return [*others, *found(path=[str(tmp_path)])]

    monkeypatch.setattr(metadata, "distributions", distributions)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)
    return tmp_path


def install(site, *names):
    for name in names:
        folder = site / f"{name.replace('-', '_')}-14.2.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 14.2.0\n")


def driver_files(monkeypatch, present):
    exists = os.path.exists
    files = ("/dev/kfd", "/dev/dxg")
    monkeypatch.setattr(os.path, "exists", lambda path: present if path in files else exists(path))


def complaint(device, device_id=0):
    with pytest.raises(DeviceUnavailableError) as raised:
        Registry(plugins=True).functional.Add(1, 2, device_option=DeviceOption(device, device_id))
    return str(raised.value)


def test_no_cupy(device, site):
    message = complaint(device)
    assert message.startswith(f"{device} is unavailable: CuPy is not installed. Run `pip install")
    assert BUILD[device] in message


def test_the_wrong_build_is_known_by_name_even_if_it_cannot_be_imported(device, site):
    install(site, BUILD[OTHER[device]])
    message = complaint(device)
    assert f"built for {PLATFORM[OTHER[device]]}, not for {PLATFORM[device]}" in message
    assert f"`pip uninstall {BUILD[OTHER[device]]}`" in message
    assert BUILD[device] in message


def test_the_wrong_build_from_source(device, site):
    install(site, "cupy")
    with stand_in.playing(Machine(ARCHITECTURE[OTHER[device]])):
        assert f"not for {PLATFORM[device]}. Run `pip uninstall cupy`" in complaint(device)


def test_both_builds(device, site):
    install(site, *BUILD.values())
    with stand_in.playing(Machine(ARCHITECTURE[device])):
        message = complaint(device)
    assert "overwrite each other's files. Run `pip uninstall cupy-cuda13x cupy-rocm-7-0`" in message


def test_a_build_that_removing_the_other_has_broken(device, site):
    install(site, BUILD[device])
    assert f"{BUILD[device]} is installed, but is not whole" in complaint(device)


def test_a_build_without_the_vendors_libraries(site, monkeypatch):
    install(site, BUILD[HIP])
    (site / "cupy.py").write_text("raise ImportError('libamdhip64.so.7: cannot open')")
    monkeypatch.delitem(sys.modules, "cupy")
    message = complaint(HIP)
    assert "cannot load the ROCm libraries (libamdhip64.so.7: cannot open). Install ROCm" in message


def test_an_old_cupy(device, site, monkeypatch):
    monkeypatch.setattr(stand_in, "__version__", "13.6.0")
    with stand_in.playing(Machine(ARCHITECTURE[device])):
        assert "CuPy 13.6.0 is older than 14" in complaint(device)


def test_no_driver(device, site, monkeypatch):
    driver_files(monkeypatch, False)
    with stand_in.playing(Machine(ARCHITECTURE[device], driver_version=0)):
        message = complaint(device)
    assert f"there is no {MAKER[device]} driver. Install" in message
    assert TOOL[device] in message


def test_an_old_driver(site):
    with stand_in.playing(Machine(driver_version=12040)):
        assert "the NVIDIA driver is too old for this CuPy" in complaint(CUDA)


def test_no_hipcc(site):
    with stand_in.playing(Machine(ARCHITECTURE[HIP], has_hipcc=False)):
        assert "hipcc, which is not on PATH. Add ROCm's folder bin" in complaint(HIP)


def test_no_card(device, site, monkeypatch):
    driver_files(monkeypatch, True)
    with stand_in.playing(Machine(ARCHITECTURE[device], cards=0)):
        message = complaint(device)
    assert f"the driver sees no {MAKER[device]} card" in message
    assert f"{device.upper()}_VISIBLE_DEVICES" in message


def test_a_bad_id(device, site):
    with stand_in.playing(Machine(ARCHITECTURE[device], cards=2)):
        assert complaint(device, 2) == f"There is no {device}:2. Use a device id from 0 to 1."


def python(script, *paths):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_doctor_spots_the_clash(tmp_path):
    install(tmp_path, *BUILD.values())
    report = python("from opdock._cli import main; main(['doctor', '--json'])", tmp_path)
    reasons = {each["name"]: each["reason"] for each in json.loads(report)["devices"]}
    assert reasons["cpu"] is None
    assert all("overwrite each other's files" in reasons[device] for device in (CUDA, HIP))


def test_listing_and_the_cpu_import_no_cupy_and_load_no_vendor_library(tmp_path):
    (tmp_path / "cupy.py").write_text("import os; os._exit(3)")
    script = """
import json, sys
import numpy as np
from opdock import Functional, registry
loaded = []
sys.addaudithook(lambda event, details: event == "ctypes.dlopen" and loaded.append(details[0]))
counts = [len(registry.list_ops(device=device)) for device in ("cuda", "hip")]
errors = [plugin.error for plugin in registry.list_plugins()]
total = Functional.Add(np.float32([1]), [2], engine="NUMPY").tolist()
print(json.dumps([min(counts), any(errors), list(filter(None, loaded)), total]))
"""
    count, *others = json.loads(python(script, tmp_path))
    assert count >= 185
    assert others == [False, [], [3]]


def test_a_program_ends_quietly_with_arrays_still_on_the_card():
    script = """
import sys
import numpy as np
import opdock
from opdock_simulator import _cupy as cupy
sys.modules["cupy"] = cupy
opdock.kept = y = opdock.Functional.Neg(np.float32([1]), device_option="cuda", engine="CUPY")
opdock.synchronize("cuda")
print(opdock.to_numpy(y), opdock.memory_stats("cuda").in_use)
"""
    assert python(script, Path(__file__).parents[1]) == "[-1.] 4\n"
