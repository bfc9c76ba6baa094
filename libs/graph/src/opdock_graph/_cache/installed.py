"""What a plan depends on besides its model: the processor, the plugins, and all their code.

This imports no plugin. Nor does it ask `importlib.metadata`, which would take a third of a start.
"""

import functools
import importlib.util
import itertools
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opdock_core.planning import suppress
from opdock_graph._cache import IMPORTED_AT
from opdock_graph._cache.plan_file import digest_of
from opdock_graph._errors import UnstorableError

_LIBRARIES = "opdock_core", "opdock_array", "opdock_kernel"
_OUR_PLUGINS = {f"opdock_{name}" for name in ("graph", "cpu", "cuda", "rocm")}
#: Those whose releases can change a plan.
_DEPENDENCIES = "numpy", "onnx", "llvmlite", "ml_dtypes"
#: The clock's tick, in which a process can import nothing.
_TICK_NS = 20_000_000


class Installed(NamedTuple):
    #: What tells it from any other installation, but for the contents of files.
    description: list[Any]
    #: The distributions that are plugins, by `normalised` name.
    plugins: set[str]
    #: The top-level packages of those.
    packages: list[str]
    #: The folders and files that their code and entry points are in.
    roots: list[str]


def normalised(name: str) -> str:
    return name.replace("-", "_").replace(".", "_").lower()


@functools.cache
def processor() -> str | None:
    """Tell this processor from any that differs, or return None where only LLVM can."""
    lines: list[str] = []
    with suppress(OSError), open("/proc/cpuinfo") as file:
        lines = file.read(1 << 13).partition("\n\n")[0].splitlines()
    names = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU")
    stated = [line for line in lines if line.startswith(names)]
    # An emulator may offer less than the kernel states, so NumPy's own probe counts too.
    probed = np.show_config(mode="dicts").get("SIMD Extensions")
    return f"{os.uname().machine} {stated} {probed}" if stated else None


def _distributions() -> Iterator[tuple[str, str]]:
    for entry in sys.path:
        try:
            names = os.listdir(entry or ".")
        except FileNotFoundError:
            continue
        except NotADirectoryError:
            raise UnstorableError(f"plugins cannot be looked for in {entry}") from None
        for name in names:
            if name.lower().endswith((".dist-info", ".egg-info")):
                yield f"{entry or os.curdir}/{name}", name.rpartition(".")[0]


def _packages_in(entry_points: bytes) -> list[str]:
    """Return the top-level packages that the group `opdock` names."""
    lines = map(str.strip, entry_points.partition(b"[opdock]")[2].decode("utf-8").splitlines())
    group = itertools.takewhile(lambda line: not line.startswith("["), lines)
    targets = (line.partition("=")[2] for line in group if not line.startswith("#"))
    return [name[0] for x in targets if (name := x.replace(".", " ").replace(":", " ").split())]


def installed() -> Installed:
    if processor() is None:
        raise UnstorableError("plans are stored only on Linux")
    found = Installed([sys.version, processor()], set(), [], [])
    seen, described = set(), []
    for folder, label in _distributions():
        if (name := normalised(label.partition("-")[0])) in seen:
            continue
        seen.add(name)
        points = f"{folder}/entry_points.txt"
        if group := os.access(points, os.R_OK) and _packages_in(_content(points)):
            found.plugins.add(name)
            found.packages.extend(group)
            found.roots.append(os.path.abspath(points))
        if group or name in _DEPENDENCIES:
            described.append(label)
    for package in sorted({*_LIBRARIES, *found.packages}):
        # An imported module need not have a spec.
        with suppress(ValueError):
            if spec := importlib.util.find_spec(package):
                places = spec.submodule_search_locations or [spec.origin or ""]
                found.roots.extend(map(os.path.abspath, places))
    found.description.extend([sorted(described), sorted(found.roots)])
    return found


def files_of(installation: Installed) -> list[str]:
    """Return the folders and files that must be as they are now, for a plan of this process."""
    paths = dict.fromkeys(path for root in installation.roots for path in _walk(root))
    if not installation.plugins <= _OUR_PLUGINS:
        # Any module that has been imported may be part of a plugin's code.
        for name, module in sys.modules.copy().items():
            is_code = name != "__main__" and name.partition(".")[0] not in sys.stdlib_module_names
            path = getattr(module, "__dict__", {}).get("__file__") if is_code else None
            if isinstance(path, str) and os.path.isfile(path):
                paths[os.path.abspath(path)] = None
    started = _started()
    for path in paths:
        if not os.path.isdir(path) and os.stat(path).st_ctime_ns > started:
            raise UnstorableError(f"{path} has changed since this process began")
    return list(paths)


def _started() -> int:
    """Return a time before which this process had read no code, even if it is a fork."""
    ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return min(time.time_ns() - int(age * 1e9) + _TICK_NS, IMPORTED_AT)


def _listed(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name[0] != "." and name != "__pycache__")


def _walk(path: str) -> Iterator[str]:
    if os.path.isfile(path) or os.path.isdir(path):
        yield path
    if os.path.isdir(path):
        for name in _listed(path):
            yield from _walk(f"{path}/{name}")


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def stamps_digest(paths: Iterable[str]) -> str:
    """This is quick, and no write leaves it as it was, since none can set the time of change."""
    stamps = [(x.st_ino, x.st_size, x.st_ctime_ns) for x in map(os.stat, paths)]
    return digest_of([repr(stamps).encode()])


def contents_digest(paths: Sequence[str]) -> str:
    """This also outlasts a copy, such as a container's image is."""
    contents = (repr(_listed(x)).encode() if os.path.isdir(x) else _content(x) for x in paths)
    return digest_of(digest_of([content]).encode() for content in contents)
