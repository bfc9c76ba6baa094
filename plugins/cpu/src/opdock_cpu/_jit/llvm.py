"""Turn IR into object code. Only this module touches LLVM, which is slow to load and large."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm

from opdock_cpu._jit.elf import Function, immortal
from opdock_cpu._jit.machine import Machine, native_lanes

_LIBRARIES = itertools.count()
#: Target machines that no thread is using, by their level of optimisation.
_IDLE: dict[tuple[Machine, int], list[Any]] = {}

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def host() -> Machine:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them.
        features = ""
    return Machine(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), features, native_lanes(features)
    )


def object_code(machine: Machine, source: str, optimise: bool = False) -> bytes:
    """Several threads may be here at once: each has a context and a target machine of its own."""
    with _borrowed(machine, 2) as target:
        return _emit(target, optimised(target, source, optimise))


def baseline_emitter(machine: Machine, source: str) -> Callable[[], bytes]:
    """Parse IR, and return what emits it unoptimised. That hardly needs the GIL."""
    with _borrowed(machine, 0) as target:
        module = _parsed(target, source)

    def emit() -> bytes:
        with _borrowed(machine, 0) as target:
            return _emit(target, module)

    return emit


@contextlib.contextmanager
def _borrowed(machine: Machine, level: int) -> Iterator[Any]:
    idle, target = _IDLE.setdefault((machine, level), []), None
    with contextlib.suppress(IndexError):
        target = idle.pop()
    yield (target := target or target_machine(machine, level))
    idle.append(target)


def _emit(target: Any, module: Any) -> bytes:
    """As `target.emit_object`, which would hold llvmlite's one lock for most of a compilation."""
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(target, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def link(name: str, code: bytes) -> Function:
    library = (
        llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(name)
    )
    linked = library.link(_linker(), f"library{next(_LIBRARIES)}")
    return Function(linked[name], linked, name, code)


@functools.cache
def _linker() -> Any:
    return immortal(llvm.create_lljit_compiler(target_machine(host()), suppress_errors=True))


def target_machine(machine: Machine, level: int = 2) -> Any:
    if machine.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    create = llvm.Target.from_triple(machine.triple).create_target_machine
    return immortal(create(machine.cpu, machine.features, level, "pic", "small"))


def optimised(target: Any, source: str, fully: bool = False) -> Any:
    """Parse IR, and run the optimiser's passes on it.

    The generators write what they mean, so the two passes that tidy it up are enough. Users'
    loops are optimised `fully`.
    """
    module = _parsed(target, source)
    module.verify()
    if fully:
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = options.slp_vectorization = True
        builder = llvm.create_pass_builder(target, options)
        builder.getModulePassManager().run(module, builder)
        return module
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return module


def _parsed(target: Any, source: str) -> Any:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    return module
