"""The `gpu` fixture: each vendor on the stand-ins and, under `pytest -m gpu`, on a real card."""

import collections
import contextlib
import functools
import importlib
import os

import attrs
import numpy as np
import pytest

from opdock import CUDA, HIP, DeviceOption, Registry, Session
from opdock_core.planning import TARGET
from opdock_simulator import _cupy as stand_in
from opdock_simulator import _dnn as dnn_libraries
from opdock_simulator import _kernels as host_gpu
from opdock_simulator._guarded_allocator import GuardedAllocator
from opdock_simulator._machine import Machine

ARCHITECTURES = {CUDA: "sm_90", HIP: "gfx942"}
LEFT_OUT = {
    "gpu": "need a real card: run `pytest -m gpu`",
    "toolchains": "need the vendors' compilers and libraries: run `make test-gpu-toolchains`",
    "slow": "are slow: run `make test-slow`",
}
_left_out = collections.Counter()


@attrs.frozen
class Gpu:
    """Card 0 of one vendor, in a registry of its own."""

    registry: Registry
    option: DeviceOption
    #: None on a real card.
    machine: Machine | None = None
    stand_ins: dict = attrs.Factory(dict)

    @property
    def device_type(self):
        return self.option.device_type

    @property
    def functional(self):
        return self.registry.functional

    @property
    def cupy(self):
        return importlib.import_module("cupy")

    def to_device(self, x, device_id=0):
        return self.registry.target(f"{self.device_type}:{device_id}").place(np.asarray(x))

    def to_numpy(self, x):
        return self.registry.target(self.option).place(x, host=True)

    @contextlib.contextmanager
    def calling(self):
        """Let a `jit` function find this registry's devices, as it does within an operator."""
        token = TARGET.set(self.registry.target(self.option))
        try:
            yield
        finally:
            TARGET.reset(token)

    def session(self, model, **options):
        return Session(model, device_option=self.option, registry=self.registry, **options)


@contextlib.contextmanager
def _on_stand_ins(device_type, architecture):
    with (
        stand_in.playing(Machine(architecture)) as machine,
        host_gpu.playing(machine) as kernels,
        dnn_libraries.playing(machine) as dnn,
    ):
        registry = Registry(plugins=True)
        registry.wrap_allocator(device_type, functools.partial(GuardedAllocator, machine))
        guarded = registry.get_allocator(device_type)
        yield Gpu(registry, DeviceOption(device_type), machine, {"kernels": kernels, "dnn": dnn})
        guarded.check_live_memory()


def _on_a_card(device_type):
    registry = Registry(plugins=True)
    reasons = {d.name: d.reason for d in registry.list_devices() if d.name in ARCHITECTURES}
    if all(reasons.values()):
        pytest.fail(f"`pytest -m gpu` needs a card. {reasons}", pytrace=False)
    if reasons[device_type]:
        pytest.skip(reasons[device_type])
    return Gpu(registry, DeviceOption(device_type))


_CARDS = [pytest.param(f"{name}-card", marks=pytest.mark.gpu) for name in ARCHITECTURES]


def _gpu(request):
    device_type, _, where = request.param.partition("-")
    if where == "card":
        yield _on_a_card(device_type)
    else:
        with _on_stand_ins(device_type, where or ARCHITECTURES[device_type]) as gpu:
            yield gpu


@pytest.fixture(params=[*ARCHITECTURES, *_CARDS])
def gpu(request):
    """Indirect parameters can choose a vendor ("hip") or an architecture ("hip-gfx1100")."""
    yield from _gpu(request)


@pytest.fixture(params=list(ARCHITECTURES))
def stand_in_gpu(request):
    """The same, for a test that looks inside the stand-ins and so cannot run on a card."""
    yield from _gpu(request)


@pytest.fixture
def every():
    """Of the operators, or of ONNX's cases, take only every so many."""
    return int(os.environ.get("OPDOCK_TEST_EVERY", "1"))


def pytest_deselected(items):
    for item in items:
        if item.nodeid.startswith("tests/gpu/"):
            _left_out[next((name for name in LEFT_OUT if item.get_closest_marker(name)), "")] += 1


def pytest_terminal_summary(terminalreporter):
    for name, why in LEFT_OUT.items():
        if _left_out[name]:
            terminalreporter.write_line(f"Not run: {_left_out[name]} GPU tests that {why}")
