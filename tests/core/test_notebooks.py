"""A cell that is run again replaces what it registered, and a scope forgets it."""

import numpy as np
import pytest

import opdock
from opdock import CPU, Functional

X = np.float32([1, -2])
CELL = """
@registry.op("acme.Scale", match=True)
def scale(x, *, by: float = {by}):
    return x * by

@registry.gradient("acme.Scale")
def by_hand(x, y, dy, *, by):
    return dy * by

@registry.kernel("Neg", "cpu", engine="{engine}", accepts=lambda call: None)
def neg(x):
    return x * -{by}

class Counting(opdock.Allocator):
    def __init__(self, inner):
        self.inner = inner
    def allocate(self, nbytes, index):
        seen.append(nbytes)
        return self.inner.allocate(nbytes, index)
    def free(self, handle, index):
        self.inner.free(handle, index)

registry.wrap_allocator("cpu", Counting)
"""


@pytest.fixture
def cell(registry):
    scope = {"__name__": "__main__", "registry": registry, "opdock": opdock, "seen": []}
    return lambda text: exec(text, scope) or scope


@pytest.mark.parametrize(("by", "engine"), [(2.0, "ACME"), (3.0, "ACME"), (3.0, "RENAMED")])
def test_a_cell_can_be_run_again_edited_or_not(registry, cell, by, engine):
    cell(CELL.format(by=2.0, engine="ACME"))
    Functional["acme.Scale"](X), Functional.Neg(X)
    scope = cell(CELL.format(by=by, engine=engine))
    assert Functional["acme.Scale"](X).tolist() == (-Functional.Neg(X)).tolist() == [by, -2 * by]
    assert [k.engine for k in registry.kernels("Neg") if k.plugin == "__main__"] == [engine]
    scope["seen"].clear()
    opdock.empty(5)
    assert scope["seen"] == [20]
    assert list(map(len, registry.target(CPU).snapshot.rules.values())) == [1, 1]


def test_one_run_may_register_several_kernels_of_one_name(registry, cell):
    loop = """
for dtype in ("float32", "int64"):
    @registry.kernel("Neg", "cpu", engine="ACME", dtypes=[dtype])
    def neg(x):
        return -x
"""
    cell(loop), cell(loop)
    mine = [k.dtypes for k in registry.kernels("Neg") if k.engine == "ACME"]
    assert mine == [{"float32"}, {"int64"}]


def test_another_name_or_another_module_still_clashes(registry, cell):
    cell('@registry.op("acme.Same")\ndef same(x): return x')
    with pytest.raises(opdock.RegistrationError, match="already has"):
        cell('@registry.op("acme.Same")\ndef other(x): return x')
    with pytest.raises(opdock.RegistrationError, match="already has"):
        cell('__name__ = "elsewhere"\n@registry.op("acme.Same")\ndef same(x): return x')


def test_a_scope_undoes_all_that_was_registered_even_after_an_error(registry, cell):
    allocator, ops = registry.get_allocator(CPU), registry.list_ops()
    with pytest.raises(ZeroDivisionError), registry.scope():
        cell(CELL.format(by=2.0, engine="ACME"))
        session = opdock.Session(opdock.trace(Functional.Neg, X=X))
        with registry.scope():
            registry.prefer_engine(CPU, "NUMPY")
        assert Functional.Neg(X).tolist() == [-2, 4]
        raise ZeroDivisionError
    assert (registry.get_allocator(CPU), registry.list_ops()) == (allocator, ops)
    assert Functional.Neg(X).tolist() == [-1, 2]
    assert session.run(None, {"X": X})[0].tolist() == [-2, 4]


@pytest.mark.parametrize(
    ("op", "device", "meant"),
    [("Rellu", CPU, "Relu"), ("acme.Swsh", CPU, "acme.Swish"), ("Relu", "cdua", "cuda")],
)
def test_a_mistyped_kernel_warns(registry, op, device, meant):
    registry.op("acme.Swish")(lambda x: x)
    with pytest.warns(UserWarning, match=f"dormant. Did you mean '{meant}'") as caught:
        registry.kernel(op, device, engine="ACME")(lambda x: x)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_what_may_come_later_does_not_warn():
    from opdock_array import register_kernels

    empty = opdock.Registry()
    empty.kernel("acme.Later", [CPU, "cuda", "hip", "quantum"], engine="ACME")(lambda x: x)
    register_kernels(empty, CPU, np, engine="ACME")
    assert "Relu" in empty.list_ops()
