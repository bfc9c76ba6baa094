"""Find one installation of ROCm. Libraries from two would each bring their own HIP runtime."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from opdock_core.planning import suppress

HIPRTC, MIOPEN = "libhiprtc.so*", "libMIOpen.so.1"
USUAL_ROOT = Path("/opt/rocm")
_MAPS = Path("/proc/self/maps")


def find_library(pattern: str) -> str | None:
    """Return `HIPRTC` or `MIOPEN` from the installation, or None if none was found.

    Raise `OSError` if the installation lacks it.
    """
    if (folder := _installation()) is None:
        return None
    if not (files := sorted(folder.glob(pattern))):
        raise OSError(f"the ROCm in {folder} has no {pattern.rstrip('*')}")
    return str(files[0])


def _installation() -> Path | None:
    """Return its folder of libraries: the user's choice, CuPy's, or the first most complete."""
    named = _folders_of(map(os.environ.get, ("ROCM_PATH", "ROCM_HOME")))
    for folder in (*named, *_folders_of_loaded_runtime()):
        if _count(folder):
            return folder
    versioned = sorted(USUAL_ROOT.parent.glob(f"{USUAL_ROOT.name}-*"), key=_version, reverse=True)
    folders = _folders_of([os.environ.get("CONDA_PREFIX"), sys.prefix, USUAL_ROOT, *versioned])
    return max(filter(_count, folders), key=_count, default=None)


def _count(folder: Path) -> int:
    return sum(any(folder.glob(pattern)) for pattern in (HIPRTC, MIOPEN))


def _folders_of(roots: Iterable[str | Path | None]) -> list[Path]:
    return [Path(root, lib) for root in roots if root for lib in ("lib", "lib64")]


def _folders_of_loaded_runtime() -> list[Path]:
    """Return where the system's loader found the HIP runtime that it gave to CuPy."""
    with suppress(OSError):
        found = re.findall(rb" (/.*)/libamdhip64\.so", _MAPS.read_bytes())
        return [Path(os.fsdecode(folder)) for folder in dict.fromkeys(found)]
    return []


def _version(root: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", root.name)]
