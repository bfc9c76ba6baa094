"""Kernels are registered from an index, and their families imported only when they are used."""

import inspect

import numpy as np

import opdock
import opdock_array
from opdock import CPU
from opdock_array._index import INDEX, index_text


def test_the_index_is_that_of_the_families():
    assert INDEX.read_text("utf-8") == index_text(), "Run scripts/generate_kernel_index.py."


def test_each_kernel_that_is_registered_unchecked_would_pass_the_check():
    snapshot = opdock.Registry(plugins=True).target(CPU).snapshot
    kernels = [x for each in snapshot.kernels.values() for x in each]
    unchecked = [x for x in kernels if getattr(x.function, "__opdock_fits__", False)]
    assert {x.engine for x in unchecked} == {"NUMPY", "JIT"}
    for kernel in unchecked:
        kernel.check_signature(snapshot.served_by(kernel))


def test_a_kernel_can_be_called_before_and_after_its_signature_is_read():
    registry = opdock.Registry()
    opdock_array.register_operator(registry, CPU, "Neg", engine="NUMPY")
    ((kernel,),) = registry._store.current().kernels.values()
    assert kernel.function(np.float32([2])) == [-2]
    assert len(inspect.signature(kernel.function).parameters) == 1
    assert kernel.function(np.float32([3])) == [-3]
