"""Set up FOLDER/python, an aarch64 Python that runs this checkout under qemu. It needs Debian.

Usage: python scripts/make_arm_python.py FOLDER

Nothing is installed outside FOLDER, so it needs no root.
"""

import importlib.metadata
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

OURS = ["opdock", "opdock-array", "opdock-core", "opdock-cpu", "opdock-graph", "opdock-kernel"]
FOR_TESTS = ["onnxruntime", "pytest"]
# pip takes a wheel only if its own tag is named, however new a C library the others promise.
PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37))]
# LLVM learns the processor from /proc/cpuinfo, where qemu would show it the host's.
CPU = "neoverse-n1"
CPUINFO = """\
processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}This failed: {shlex.join(map(str, command))}")
    return done.stdout.strip()


def unpack_debian(packages: list[str], architecture: str, root: Path) -> None:
    """Unpack packages, and all that they depend on, with apt's state in a temporary folder."""
    with tempfile.TemporaryDirectory() as name:
        state = Path(name)
        state.chmod(0o755)  # Under root, apt downloads as a user of its own.
        (state / "lists/partial").mkdir(parents=True)
        (state / "archives/partial").mkdir(parents=True)
        (state / "status").touch()
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        output_of(*apt, "update")
        output_of(*apt, "install", "--download-only", "--no-install-recommends", *packages)
        root.mkdir(parents=True, exist_ok=True)
        for package in state.glob("archives/*.deb"):
            output_of("dpkg", "--extract", package, root)


def make_interpreter(folder: Path) -> None:
    root, python = folder / "root", folder / "python"
    unpack_debian(["qemu-user-static"], output_of("dpkg", "--print-architecture"), folder / "qemu")
    unpack_debian(["python3", "libstdc++6"], "arm64", root)
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text(CPUINFO)
    # -0 makes this script `sys.executable`, so the processes that tests start are emulated too.
    qemu = [folder / "qemu/usr/bin/qemu-aarch64-static", "-cpu", CPU, "-L", root, "-0", python]
    command = ["env", f"PYTHONHOME={root / 'usr'}", *qemu, root / "usr/bin/python3"]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    python.chmod(0o755)


def requirements() -> list[str]:
    """Return what our distributions and the tests need, at the versions installed here."""
    needs = [Requirement(line) for name in OURS for line in importlib.metadata.requires(name) or []]
    names = {need.name for need in needs if need.marker is None} - set(OURS)
    return [f"{name}=={importlib.metadata.version(name)}" for name in sorted({*names, *FOR_TESTS})]


def install_packages(folder: Path) -> None:
    """Install the aarch64 wheels, and share this environment's editable installs of opdock."""
    site = folder / "root/usr/lib/python3/dist-packages"
    shutil.rmtree(site, ignore_errors=True)
    version = output_of(folder / "python", "-c", "import sys; print(sys.version.split()[0])")
    output_of(
        *(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "install"),
        *("--target", site, "--only-binary=:all:", "--python-version", version),
        *(f"--platform={platform}" for platform in PLATFORMS),
        *requirements(),
    )
    for entry in Path(sysconfig.get_path("purelib")).glob("*opdock*"):
        (site / entry.name).symlink_to(entry)


if __name__ == "__main__":
    if not shutil.which("apt-get"):
        sys.exit("The emulator and its Python come from Debian's packages, and apt-get is missing.")
    folder = Path(sys.argv[1]).resolve()
    if not (folder / "python").exists():
        make_interpreter(folder)
    install_packages(folder)
