"""hiprtc and MIOpen come from one installation of ROCm."""

import sys

import pytest

from opdock_rocm import _installation
from opdock_rocm._miopen import loading
from opdock_rocm._toolchain import TOOLCHAIN

HIPRTC, MIOPEN = "libhiprtc.so.7", "libMIOpen.so.1"
#: In the order in which they are searched.
ROOTS = ["path", "home", "loaded", "conda", "python", "rocm", "rocm-7.10.0", "rocm-7.2.0"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    for name, root in {"ROCM_PATH": "path", "ROCM_HOME": "home", "CONDA_PREFIX": "conda"}.items():
        monkeypatch.setenv(name, str(tmp_path / root))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "python"))
    monkeypatch.setattr(_installation, "USUAL_ROOT", tmp_path / "rocm")
    monkeypatch.setattr(_installation, "_MAPS", maps := tmp_path / "maps")
    maps.write_text(f"7f00-7f10 r-xp 00000000 fe:00 42   {tmp_path}/loaded/lib/libamdhip64.so.7\n")

    def install(root, *files):
        (folder := tmp_path / root / "lib").mkdir(parents=True)
        for file in files:
            (folder / file).touch()
        return [str(folder / file) for file in files]

    return install


@pytest.mark.parametrize("first", range(len(ROOTS)), ids=ROOTS)
def test_both_come_from_the_first_installation(install, first):
    files = [install(root, HIPRTC, MIOPEN) for root in ROOTS[first:]]
    assert [TOOLCHAIN.find(), *loading._paths()] == files[0]


def test_a_whole_installation_is_preferred_to_a_part_of_one(install):
    install("conda", HIPRTC)
    files = install("rocm", HIPRTC, MIOPEN)
    assert [TOOLCHAIN.find(), *loading._paths()] == files


def test_what_the_named_installation_lacks_is_not_taken_from_another(install):
    (hiprtc,) = install("path", HIPRTC)
    install("rocm", HIPRTC, MIOPEN)
    assert TOOLCHAIN.find() == hiprtc
    with pytest.raises(OSError, match=r"path/lib has no libMIOpen\.so\.1.*miopen-hip"):
        loading.load()


def test_with_no_installation_the_systems_loader_is_asked(install, monkeypatch):
    monkeypatch.setattr("ctypes.util.find_library", {"hiprtc": HIPRTC}.get)
    assert [TOOLCHAIN.find(), *loading._paths()] == [HIPRTC, MIOPEN]
