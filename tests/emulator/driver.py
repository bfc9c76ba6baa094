"""The CUDA runtime and driver, as CuPy's Cython modules call them.

Those modules reach each other through tables of C functions, `__pyx_capi__`, which are read at
import. So `install` must run before `import cupy`, and suits only the CuPy that the tests pin.
"""

import ctypes
import functools
import itertools
import re
import threading
import time
from pathlib import Path

import numpy as np

from emulator import ptx
from opdock_simulator._kernels import building
from opdock_simulator._machine import CUDARuntimeError, Machine, card_of

HERE = Path(__file__).parent
BUILDS = HERE / "__pycache__"
MACHINE = Machine(cards=1)
#: By cudaDeviceAttr.
_ATTRIBUTES = {
    1: 1024,
    5: 2**31 - 1,
    6: 65535,
    7: 65535,
    8: 48 << 10,
    10: 32,
    16: 132,
    75: 9,
    76: 0,
}

_handles = itertools.count(0x1000, 0x10)
_objects = {}
_running = threading.Lock()


def _handle_of(thing):
    _objects[handle := next(_handles)] = thing
    return handle


def _malloc(size):
    from cupy_backends.cuda.api import runtime

    try:
        return MACHINE.malloc(size)
    except CUDARuntimeError as error:
        raise runtime.CUDARuntimeError(error.status) from None


def _host_alloc(size, flags):
    memory = np.empty(size, np.uint8)
    _objects[memory.ctypes.data] = memory
    return memory.ctypes.data


def _free_and_total():
    return MACHINE.bytes_per_card - MACHINE.used.get(0, 0), MACHINE.bytes_per_card


def _build(source, *flags):
    building.FOLDER = building.FOLDER or BUILDS
    return str(building.build(("gcc", "-x", "c", *flags), source, ["-lgcc"]))


@functools.cache
def _processor():
    """The launcher, and the instructions that are too long to be written inline."""
    source = "".join((HERE / name).read_text() for name in ("thread.h", "launch.c", "arithmetic.c"))
    flags = "-O1", "-frounding-math", "-Wl,--no-as-needed", "-lm"
    library = ctypes.CDLL(_build(source, *flags), ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


def _load_module(text):
    _processor()
    source = (HERE / "thread.h").read_text() + ptx.translate(text.rstrip(b"\0").decode())
    return _handle_of(ctypes.CDLL(_build(source, "-O0", "-w", "-fwrapv", "-nostdlib")))


def _launch(kernel, *arguments):
    *sizes, _, _, parameters, _ = arguments
    name, function = _objects[kernel]
    shape = (ctypes.c_uint * 6)(*sizes)
    with _running:
        fault = _processor().launch(function, shape, ctypes.c_void_p(parameters))
    if fault:
        raise RuntimeError(f"{name}: {fault.decode()}")


def _returning(value, names):
    return dict.fromkeys(names.split(), lambda *_: value)


_RUNTIME = {
    **_returning(None, "_ensure_context eventDestroy streamDestroy streamWaitEvent"),
    **_returning(None, "deviceSynchronize streamSynchronize eventSynchronize"),
    **_returning(0, "getDevice eventQuery streamQuery pointerGetMemoryType"),
    **_returning(0, "streamIsCapturing streamGetFlags streamGetPriority"),
    **_returning(1, "getDeviceCount"),
    **_returning(13, "_getCUDAMajorVersion"),
    **_returning(13000, "driverGetVersion runtimeGetVersion"),
    **_returning({"name": b"Emulated sm_90", **card_of("sm_90")}, "getDeviceProperties"),
    **dict.fromkeys(["eventCreate", "eventCreateWithFlags"], lambda *_: next(_handles)),
    **dict.fromkeys(["streamCreate", "streamCreateWithFlags"], lambda *_: next(_handles)),
    "streamCreateWithPriority": lambda *_: next(_handles),
    "eventRecord": lambda event, stream: _objects.update({event: time.perf_counter()}),
    "eventElapsedTime": lambda start, end: (_objects[end] - _objects[start]) * 1e3,
    "deviceGetAttribute": lambda attribute, device: _ATTRIBUTES.get(attribute, 1),
    "setDevice": lambda device: setattr(MACHINE.thread, "has_context", True),
    "malloc": _malloc,
    "free": MACHINE.free,
    "hostAlloc": _host_alloc,
    "freeHost": _objects.pop,
    "memGetInfo": _free_and_total,
    **dict.fromkeys(["memset", "memsetAsync"], lambda *given: ctypes.memset(*given[:3])),
    **dict.fromkeys(["memcpy", "memcpyAsync"], lambda *given: ctypes.memmove(*given[:3])),
}
_DRIVER = {
    **_returning(1, "ctxGetCurrent streamGetCtx"),
    **_returning(0, "ctxGetDevice"),
    **_returning(None, "moduleUnload"),
    "moduleLoadData": _load_module,
    "moduleGetFunction": lambda module, name: _handle_of(
        (name, _objects[module][f"kernel_{name}"])
    ),
    # Attribute 0 is the most threads in a block.
    "funcGetAttribute": lambda attribute, kernel: 0 if attribute else 1024,
    "launchKernel": _launch,
}

_PYTHON_API = """
#include <stddef.h>
#include <stdint.h>
typedef struct PyObject PyObject;
PyObject *PyObject_CallFunction(PyObject *, const char *, ...);
long PyLong_AsLong(PyObject *);
double PyFloat_AsDouble(PyObject *);
"""


def _trampoline(name, signature):
    """Return C that calls a Python function. Unlike ctypes' callbacks, it lets errors through."""
    result, parameters = re.fullmatch(r"(.*?)\((.*)\)", signature).groups()
    types = [x for x in parameters.split(", ") if x != "void" and "__pyx" not in x]
    formats = "".join("O" if "PyObject" in x else "l" for x in types)
    values = "".join(f", {'(long)' * (letter == 'l')}p{i}" for i, letter in enumerate(formats))
    unboxed = {"PyObject *": "y", "float ": "PyFloat_AsDouble(y)"}.get(result, "PyLong_AsLong(y)")
    return f"""
PyObject *python_{name};
{result} call_{name}({", ".join(f"{x} p{i}" for i, x in enumerate(types))}) {{
  PyObject *y = PyObject_CallFunction(python_{name}, "({formats})"{values});
  return y ? {unboxed} : 0;
}}"""


def install():
    from cupy_backends.cuda.api import driver, runtime

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    repoint = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for module, functions in (runtime, _RUNTIME), (driver, _DRIVER):
        table = module.__pyx_capi__
        parts = [_trampoline(name, name_of(table[name]).decode()) for name in functions]
        library = ctypes.PyDLL(_build("".join([_PYTHON_API, *parts])))
        for name, function in functions.items():
            ctypes.py_object.in_dll(library, f"python_{name}").value = function
            # CuPy frees its memory as Python ends, when this module is gone.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))
            repoint(table[name], ctypes.cast(library[f"call_{name}"], ctypes.c_void_p))
            setattr(module, name, function)
