"""A pytest plugin that runs the real CuPy and the real NVRTC on a card made of host memory.

    pytest -p emulator.plugin -m gpu tests/gpu
    pytest -p emulator.plugin tests/array

All of CuPy's own code and kernels are real, and so is the PTX that NVRTC makes of theirs and ours.
`driver` plays the CUDA runtime and driver, `ptx` turns PTX into C, and `libraries` puts NumPy in
the place of cuBLAS, Thrust, cuFFT, cuSOLVER and cuRAND. cuDNN is the simulator's, and CUB is off.
"""

import os

import attrs
import pytest

from emulator import driver, libraries
from opdock_simulator import _dnn


def pytest_configure():
    os.environ.update(
        CUPY_ACCELERATORS="",
        CUPY_CACHE_DIR=str(driver.BUILDS / "cupy"),
        CUPY_COMPILE_WITH_PTX="1",
        CUPY_NVRTC_USE_PCH="0",
    )
    driver.install()
    libraries.install()
    _ask_nvrtc_for_ptx()
    _put_cupy_in_the_place_of_the_strict_namespace()


def _ask_nvrtc_for_ptx():
    from opdock_cuda import _toolchain

    options = ["-arch=compute_90", "-std=c++17"]
    _toolchain.TOOLCHAIN = attrs.evolve(
        _toolchain.TOOLCHAIN, binary="PTX", options=lambda _: options
    )


def _put_cupy_in_the_place_of_the_strict_namespace():
    import kernel_checks
    import opdock

    def on_cupy(op, inputs, attributes):
        try:
            return opdock.Functional[op](*inputs, device_option="cuda", engine="CUPY", **attributes)
        except opdock.NoKernelError:
            return on_strict(op, inputs, attributes)

    on_strict, kernel_checks.on_device = kernel_checks.on_device, on_cupy


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if "hip-card" in item.name])
    items[:] = [item for item in items if "hip-card" not in item.name]


@pytest.fixture(scope="session", autouse=True)
def _cudnn():
    with _dnn.playing(driver.MACHINE):
        yield


@pytest.fixture(autouse=True)
def _nothing_writes_outside_its_memory():
    yield
    driver.MACHINE.check()
