"""See whether a plugin touches a driver as it is imported or as it registers.

Only a new process can show that, so this module is also the program that the process runs.
"""

import contextlib
import inspect
import json
import os
import re
import subprocess
import sys
import sysconfig
import traceback
from importlib import metadata
from types import FrameType
from typing import Any

from opdock.testing._report import FAILED, PASSED, UNEXERCISED, Result
from opdock_core import Allocator, Device, Registry, UnknownOperatorError

_MODULES = {"cuda", "cupy", "dpctl", "hip", "jax", "llvmlite", "numba", "pycuda", "pynvml"}
_MODULES |= {"pyopencl", "tensorflow", "tensorrt", "torch", "triton", "vulkan", "wgpu"}
_LIBRARIES = re.compile(r"cuda|cudnn|cublas|nvrtc|nvidia|hip|hsa|miopen|opencl|vulkan|ze_loader")
_C_LIBRARY = re.compile(r"lib(c|m|dl|pthread)\.")
_PLAIN_FILES = re.compile(r"/dev/(null|zero|u?random|tty|std|fd/|shm/)")
_MARK = "opdock saw: "
_PATIENCE_SECONDS = 120
_TITLE = "import and registration"


def check_start_up(plugin: str, device_types: list[str]) -> Result:
    program = f"import sys, {__name__} as it; it.watch(sys.argv[1], sys.argv[2:])"
    try:
        done = subprocess.run(
            [sys.executable, "-c", program, plugin, *device_types],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Result("import", _TITLE, FAILED, f"took over {_PATIENCE_SECONDS} seconds", "error")
    _, found, report = done.stdout.rpartition(_MARK)
    if not found:
        last = done.stderr.strip().rpartition("\n")[2]
        return Result("import", _TITLE, UNEXERCISED, f"it does not load on its own: {last}")
    if touches := json.loads(report.partition("\n")[0]):
        remedy = "Leave that to probe() or to a kernel, so that listing needs no hardware."
        return Result("import", _TITLE, FAILED, "\n".join([*touches[:3], remedy]), "driver")
    return Result("import", _TITLE, PASSED, "no driver was touched")


def watch(plugin: str, device_types: list[str]) -> None:
    touches: list[str] = []
    # Any library may be the driver of a new device. Elsewhere, it may be a plugin's own kernels.
    other_libraries: list[str] = []

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import" and arguments[0].partition(".")[0] in _MODULES:
            touches.append(f"it imports {arguments[0].partition('.')[0]}{_place()}")
        elif event == "ctypes.dlopen" and arguments[0]:
            name = os.path.basename(os.fsdecode(arguments[0]))
            if not _C_LIBRARY.match(name):
                known = _LIBRARIES.search(name.lower())
                (touches if known else other_libraries).append(f"it loads {name}{_place()}")
        elif event == "open" and (path := str(arguments[0])).startswith("/dev/"):
            if not _PLAIN_FILES.match(path):
                touches.append(f"it opens {path}{_place()}")

    def profile(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and (name := frame.f_code.co_name) in ("probe", "allocate"):
            if isinstance(owner := frame.f_locals.get("self"), Device | Allocator):
                touches.append(f"it calls {type(owner).__name__}.{name}(){_place(frame.f_back)}")

    registry = Registry()
    points = metadata.distribution(plugin).entry_points.select(group="opdock")
    sys.addaudithook(audit)
    sys.setprofile(profile)
    # A plugin that has touched an absent driver often fails for that reason.
    try:
        _register([point.load() for point in points], registry, device_types)
    except Exception:
        if not touches:
            raise
    sys.setprofile(None)
    seen = touches + (other_libraries if registry.list_devices() else [])
    print(_MARK + json.dumps(list(dict.fromkeys(seen))))


def _register(modules: list[Any], registry: Registry, device_types: list[str]) -> None:
    calls: list[tuple[str, dict[str, Any]]] = [("devices", {}), ("ops", {})]
    calls += [("kernels", {"device_type": name}) for name in device_types]
    for hook, arguments in calls:
        for module in modules:
            if (function := getattr(module, f"opdock_register_{hook}", None)) is not None:
                # As pluggy does, pass only what it takes. What other plugins declare is absent.
                taken = inspect.signature(function).parameters
                offered = {"registry": registry, **arguments}
                with contextlib.suppress(UnknownOperatorError):
                    function(**{name: value for name, value in offered.items() if name in taken})


def _place(start: FrameType | None = None) -> str:
    """Name the innermost line that is neither Python's nor this module's."""
    library = sysconfig.get_path("stdlib")
    for frame, line in traceback.walk_stack(start or sys._getframe()):
        file = frame.f_code.co_filename
        is_pythons = file.startswith((library, "<")) and "-packages" not in file
        if file != __file__ and not is_pythons:
            return f", at {file}:{line}"
    return ""
