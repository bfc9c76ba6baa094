"""The strict device, with kernels for the primitives and for nothing else."""

import functools
from types import SimpleNamespace

import opdock
import opdock_array
from opdock_simulator._strict_namespace import xp
from standins.strict_device import STRICT, strict_registry


@functools.cache
def primitive_registry():
    registry, strict = opdock.Registry(plugins=True), strict_registry()
    registry.add_device(strict.target(STRICT).driver)
    registry.set_allocator(STRICT, strict.get_allocator(STRICT))

    def kernel(op, *arguments, **keywords):
        return registry.kernel(op, *arguments, **keywords) if op in opdock.PRIMITIVES else id

    opdock_array.register_kernels(
        SimpleNamespace(kernel=kernel, schema=registry.schema), STRICT, xp, engine="PRIMITIVE"
    )
    return registry


def primitive_session(model, **options):
    return opdock.Session(model, STRICT, registry=primitive_registry(), **options)


def assert_only_primitives_ran(session):
    """This also shows that every body was expanded before the run, whatever the sizes."""
    steps = session.placement()
    assert {(str(step.device), step.engine) for step in steps} <= {("strict:0", "PRIMITIVE")}
    assert {op for step in steps for op in step.ops} <= opdock.PRIMITIVES
