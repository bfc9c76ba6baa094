"""Values between steps take turns in the registered allocator's memory."""

import numpy as np
import pytest

import opdock
from opdock import CPU, Session
from opdock_core._device import allocator
from small_models import assert_close, model, node, ramp
from standins.zeta import ZETA

X = ramp(1 << 14)


@pytest.fixture
def peak(monkeypatch):
    """The most memory that a device has held in this test, in arrays the size of X."""
    monkeypatch.setattr(allocator, "_LEDGERS", {})
    return lambda device: opdock.memory_stats(device).peak / X.nbytes


@pytest.fixture
def addresses(registry):
    """Where the kernel of `acme.Step` was given its outputs."""
    seen = []
    registry.declare("acme.Step", outputs=("Y", "Unread"))(lambda x: ...)

    @registry.kernel("acme.Step", CPU, engine="ACME")
    def step(x, *, ctx):
        outputs = [ctx.output(i, x.shape, x.dtype) for i in range(len(ctx.wanted))]
        seen.extend(y.ctypes.data for y in outputs)
        return tuple(np.add(x, 1, out=y) for y in outputs)

    return seen


def chain(ops, unread=""):
    nodes = [
        node(op, f"v{i}", f"v{i + 1} {unread and unread + str(i)}") for i, op in enumerate(ops)
    ]
    return model(nodes, {"v0": ["n"]}, f"v{len(ops)}")


@pytest.mark.parametrize(("unread", "arrays"), [("", 2), ("unread", 3)])
def test_a_chain_of_kernels_holds_one_input_and_one_steps_outputs(peak, addresses, unread, arrays):
    session = Session(chain(["acme.Step"] * 40, unread))
    for _ in range(2):
        assert_close(session.run(None, {"v0": X})[0], X + 40)
    assert peak(CPU) == len(set(addresses)) == arrays
    assert opdock.memory_stats(CPU).in_use == 0


def test_kernels_and_regions_take_turns_on_a_device(peak, zeta):
    session = Session(chain(["Relu", "Tanh"] * 20), ZETA)
    session.run(None, {"v0": X})
    assert (len(session.placement()), peak(ZETA)) == (40, 2)


def test_the_results_of_generated_code_are_freed_after_their_last_reader(peak, registry):
    @registry.kernel("Abs", CPU, engine="ACME")
    def absolute(x, *, ctx):
        return np.abs(x, out=ctx.output(0, x.shape, x.dtype))

    session = Session(chain(["Tanh", "Abs"] * 10))
    session.run(None, {"v0": X})
    assert [step.engine for step in session.placement()] == ["JIT", "ACME"] * 10
    assert 2 <= peak(CPU) < 3


def test_a_value_lives_until_its_last_reader_and_no_longer(peak, addresses):
    nodes = [node("acme.Step", f"v{i}", f"v{i + 1}") for i in range(20)]
    proto = model([*nodes, node("Sub", "v20 v1", "y")], {"v0": ["n"]}, "y")
    (y,) = Session(proto, engine="ACME,NUMPY").run(None, {"v0": np.zeros_like(X)})
    assert_close(y, np.full_like(X, 19))
    assert peak(CPU) == 3


def test_some_of_the_outputs_do_not_keep_the_others_alive(peak, addresses):
    nodes = [node("acme.Step", f"v{i}", f"v{i + 1}") for i in range(10)]
    session = Session(model(nodes, {"v0": ["n"]}, " ".join(f"v{i + 1}" for i in range(10))))
    assert_close(session.run(["v10"], {"v0": X})[0], X + 10)
    assert peak(CPU) == 2
