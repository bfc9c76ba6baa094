"""Offer the whole table on one device type."""

import functools
import importlib
import pkgutil

import numpy as np

from opdock_array import _ops
from opdock_array._table import ENTRIES, Namespace
from opdock_core import Registry


def register_kernels(
    registry: Registry, device_type: str, namespace: Namespace, *, engine: str, priority: int = 0
) -> None:
    """Register every operator of this library as `engine`, computed with `namespace`.

    No attribute of `namespace` is read until a kernel runs, so it may import its library lazily.
    """
    for family in pkgutil.iter_modules(_ops.__path__, f"{_ops.__name__}."):
        importlib.import_module(family.name)
    for entry in ENTRIES:
        if namespace is np or not entry.host_only:
            registry.kernel(
                entry.op,
                device_type,
                engine=engine,
                priority=priority,
                dtypes=entry.dtypes,
                accepts=entry.accepts,
                opsets=entry.opsets,
                contiguous=False,
            )(functools.partial(entry.function, namespace))
