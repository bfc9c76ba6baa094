"""The real CuPy wheel, with no driver: what we assume of it, and what its stand-in claims."""

import functools
import inspect
import json
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from opdock import CUDA, HIP, Allocator, Registry
from opdock_gpu._array_engine import dtypes
from opdock_simulator import _cupy as stand_in
from opdock_simulator._cupy import cuda, runtime
from opdock_simulator._strict_namespace import NAMES

pytestmark = pytest.mark.toolchains

ROOT = Path(__file__).parents[2]
SOURCES = sorted(
    path
    for folder in ("libs/gpu", "plugins/cuda", "plugins/rocm")
    for path in (ROOT / folder / "src").rglob("*.py")
)


@pytest.fixture
def cupy():
    import cupy

    assert cupy is not stand_in
    return cupy


def parameters(thing):
    """In order, without `self`. Cython puts the signature in the docstring."""
    if found := re.match(r"\s*[\w.]+\((.*)\)", thing.__doc__ or ""):
        texts = found[1].replace("()", "").split(",")
        names = [text.split("=")[0].split()[-1] for text in texts if text.strip("* ")]
    else:
        names = list(inspect.signature(thing).parameters)
    return [name for name in names if name != "self"]


def test_the_names_shared_with_numpy_are_those_of_the_wheel(cupy):
    all_names = runpy.run_path(str(ROOT / "scripts/list_cupy_names.py"))["all_names"]
    assert all_names() | {"__version__": None} == NAMES | {"__version__": None}


def _claims(ours, theirs, path):
    for name, thing in vars(ours).items():
        home = getattr(thing, "__module__", None) or ""
        if (name.startswith("_") and not name.startswith("__dlpack")) or inspect.ismodule(thing):
            continue
        if (
            name == "playing"
            or name == "Machine"
            or (callable(thing) and not home.startswith("opdock_simulator."))
        ):
            continue
        yield f"{path}.{name}", thing, getattr(theirs, name)
        if isinstance(thing, type):
            yield from _claims(thing, getattr(theirs, name), f"{path}.{name}")


def test_all_else_that_the_stand_in_offers_is_in_the_wheel_with_the_same_parameters(cupy):
    pairs = [(stand_in, cupy), (cuda, cupy.cuda), (runtime, cupy.cuda.runtime)]
    claims = [claim for ours, real in pairs for claim in _claims(ours, real, real.__name__)]
    assert len(claims) > 40
    for path, ours, real in claims:
        if isinstance(ours, int):
            assert ours == real, path
        elif callable(ours) and not path.endswith("Error"):
            mine, theirs = parameters(ours), parameters(real)
            assert mine == [name for name in theirs if name in mine], path


def test_every_name_that_our_source_spells_out_is_in_the_wheel(cupy):
    source = "".join(path.read_text() for path in SOURCES)
    paths = set(re.findall(r"(?<![\w.])cupy((?:\.\w+)+)", source))
    assert ".cuda.runtime.getDevice" in paths
    for path in paths:
        thing = cupy
        for name in path.split(".")[1:]:
            assert hasattr(thing, name), f"cupy{path}"
            thing = getattr(thing, name)


def test_the_wheel_has_kernels_for_each_dtype_that_we_keep_on_a_card(cupy):
    copied = {np.dtype(op.in_types[0]) for op in cupy._core.elementwise_copy._ops.ops}
    assert copied >= dtypes()


def test_matmuls_do_not_default_to_tf32(cupy, monkeypatch):
    monkeypatch.delenv("CUPY_TF32", raising=False)
    linalg = cupy._core._routines_linalg
    assert linalg.get_compute_type(np.dtype("float32")) == linalg.COMPUTE_TYPE_DEFAULT


def test_real_arrays_on_our_buffers_are_located_compared_and_freed(cupy):
    from opdock_core import Buffer, DeviceOption

    class Addresses(Allocator):
        freed = None

        def allocate(self, nbytes, index):
            return 4096

        def free(self, handle, index):
            self.freed = handle, index

    devices = {entry.name: entry.device for entry in Registry(plugins=True).list_devices()}
    device, allocator = devices[CUDA], Addresses()
    x = device.view(Buffer(allocator, 64, DeviceOption(CUDA, 1)), 16, (3, 4), np.dtype("float32"))
    assert (x.data.ptr, x.strides) == (4112, (16, 4))
    assert (device.locate(x), devices[HIP].locate(x)) == (1, None)
    assert device.contiguous(x) is x
    assert device.may_overlap(x[::-1][:2], x[:2])
    assert not device.may_overlap(x[::-1][:1], x[:2])
    row = x[0]
    del x
    assert allocator.freed is None
    del row
    assert allocator.freed == (4096, 1)


def test_a_function_takes_the_arguments_that_we_launch_with(cupy):
    function = cupy.cuda.Function.__new__(cupy.cuda.Function)
    # Finding the current stream would need a driver.
    launch = functools.partial(function, (1,), (1,), stream=types.SimpleNamespace(ptr=0))
    errors = cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError
    # It has no code, so the driver, or the want of one, refuses it once the arguments are packed.
    with pytest.raises(errors):
        launch((4096, np.uint32(1), np.float32(2)), shared_mem=0)
    with pytest.raises(TypeError, match="Unsupported type"):
        launch(("text",), shared_mem=0)


def test_doctor_with_the_real_wheel(cupy):
    report = subprocess.check_output([sys.executable, "-m", "opdock", "doctor", "--json"])
    reasons = {each["name"]: each["reason"] for each in json.loads(report)["devices"]}
    assert reasons[HIP].startswith("CuPy is built for CUDA, not for ROCm")
    if cupy.cuda.runtime.driverGetVersion() == 0:
        assert reasons[CUDA].startswith("there is no NVIDIA driver")
