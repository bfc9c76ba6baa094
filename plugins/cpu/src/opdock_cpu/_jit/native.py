"""Turn IR into machine code in this process. Only this module touches LLVM."""

import ctypes
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm

from opdock_cpu._jit.codegen.ir import ENTRY
from opdock_cpu._jit.machine import Machine, native_lanes
from opdock_graph.compiling import cached_binary

_Object = TypeVar("_Object")
_LOCK = threading.RLock()
_ADDRESSES: dict[Hashable, int] = {}
_LINKED: dict[str, int] = {}
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM half way through a change.
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


def immortal(value: _Object) -> _Object:
    """Keep an object past the interpreter's end, when a helper thread may still be using it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@functools.cache
def host() -> Machine:
    with _LOCK:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
            features = ""
        return Machine(
            llvm.get_process_triple(), llvm.get_host_cpu_name(), features, native_lanes(features)
        )


def load(machine: Machine, generate: Callable[..., str], *parameters: Hashable) -> int:
    """Return the address of the function that `generate(*parameters)` writes."""
    key = machine, generate, parameters
    if key not in _ADDRESSES:
        source = generate(*parameters)
        text = f"{llvmlite.__version__} {machine.triple} {machine.cpu} {machine.features}\n{source}"
        name = "k" + hashlib.sha256(text.encode()).hexdigest()[:40]
        with _LOCK:
            if name not in _LINKED:
                _LINKED[name] = _link(name, _object_code(machine, name, source))
            _ADDRESSES[key] = _LINKED[name]
    return _ADDRESSES[key]


def _object_code(machine: Machine, name: str, source: str) -> bytes:
    def build() -> bytes:
        target = target_machine(machine)
        code: bytes = target.emit_object(optimised(target, source.replace(ENTRY, f"@{name}")))
        return code

    return cached_binary(name, build)


def _link(name: str, code: bytes) -> int:
    library = (
        llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(name)
    )
    address: int = immortal(library.link(_linker(), name))[name]
    return address


@functools.cache
def _linker() -> Any:
    return immortal(llvm.create_lljit_compiler(target_machine(host()), suppress_errors=True))


@functools.cache
def target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return immortal(target.create_target_machine(machine.cpu, machine.features, 2, "pic", "small"))


def optimised(target: Any, source: str) -> Any:
    """The generators write what they mean, so the two passes that tidy it up are enough."""
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return module
