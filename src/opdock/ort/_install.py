"""Make `import onnxruntime` give `opdock.ort`, while the real package's tools stay importable."""

import functools
import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_OURS, _THEIRS = "opdock.ort", "onnxruntime"
_NATIVE = "onnxruntime_pybind11_state"
_SUBMODULES = (
    "backend",
    "capi",
    "capi._pybind_state",
    "capi.build_and_package_info",
    "capi.onnxruntime_inference_collection",
    f"capi.{_NATIVE}",
)
#: The parts of the real package that only read and write models.
TOOLS = ("datasets", "quantization", "tools", "transformers")
_FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "_for_children")

#: The real native module, if it was loaded before ours took its name. It cannot be loaded twice.
_displaced: list[ModuleType] = []


def install(*, subprocesses: bool = False) -> None:
    """Make `import onnxruntime` give `opdock.ort`, for the rest of this process.

    With `subprocesses`, so it does in the Python processes that this one starts from now on.
    """
    if not is_installed() and sys.modules.get(_THEIRS) is not None:
        warnings.warn(
            "onnxruntime is already imported, and whatever imported it will go on using it. "
            "Call opdock.ort.install() before those imports.",
            stacklevel=2,
        )
        if native := sys.modules.get(f"{_THEIRS}.capi.{_NATIVE}"):
            _displaced.append(native)
    sys.modules[_THEIRS] = sys.modules[_OURS]
    for name in _SUBMODULES:
        sys.modules[f"{_THEIRS}.{name}"] = importlib.import_module(f"{_OURS}.{name}")
    if _ToolFinder not in sys.meta_path:
        sys.meta_path[:] = [_ToolFinder, *sys.meta_path, _DistributionFinder]
    if subprocesses:
        pass_on_to_children()


def is_installed() -> bool:
    return sys.modules.get(_THEIRS) is sys.modules[_OURS]


def pass_on_to_children() -> None:
    """A new interpreter reads PYTHONPATH, but one that multiprocessing spawns gets `sys.path`."""
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = [folder for folder in folders if folder not in ("", _FOR_CHILDREN)]
    os.environ["PYTHONPATH"] = os.pathsep.join([_FOR_CHILDREN, *others])
    if _FOR_CHILDREN not in sys.path:
        sys.path.insert(0, _FOR_CHILDREN)


def _real_folders() -> list[str]:
    """Return where the real package is; nowhere, if it is not installed."""
    spec = PathFinder.find_spec(_THEIRS, [entry for entry in sys.path if entry != _FOR_CHILDREN])
    return list(spec.submodule_search_locations or ()) if spec else []


@functools.cache
def real_native_module() -> ModuleType | None:
    """Load the real package's native code, in which its quantisers pack their weights."""
    if _displaced:
        return _displaced[0]
    if not is_installed() and _real_folders():
        return importlib.import_module(f"{_THEIRS}.capi.{_NATIVE}")
    folders = [os.path.join(folder, "capi") for folder in _real_folders()]
    spec = PathFinder.find_spec(f"_real_onnxruntime.{_NATIVE}", folders)
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _ToolFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, part = name.partition(".")
        if package == _THEIRS and part in TOOLS and is_installed():
            return PathFinder.find_spec(name, _real_folders())
        return None


class _DistributionFinder:
    """Answers libraries that ask `importlib.metadata`, where the real package does not."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Iterator[Any]:
        from importlib.metadata import Distribution

        if (getattr(context, "name", None) or "").lower() == _THEIRS and is_installed():
            yield Distribution.at(os.path.join(_FOR_CHILDREN, "onnxruntime.dist-info"))
