"""The front end: from a Python function and the types of its arguments to a `Program`."""

import inspect
import types
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

from opdock_kernel._arguments import ArgumentType, ArrayType
from opdock_kernel._frontend.arrays import private_bytes
from opdock_kernel._frontend.builder import Builder
from opdock_kernel._frontend.source import Dependency, LanguageError
from opdock_kernel._frontend.stages import split, written_in
from opdock_kernel._frontend.statements import Reader
from opdock_kernel._frontend.values import Number, View, dtype_of
from opdock_kernel._ir import Allocate, Array, Program, Var, walk
from opdock_kernel.classes import frozen

#: They live on a thread's stack, or in a GPU's local memory.
#: A GPU sets this much aside for every thread, and AMD's compiler refuses twice as much.
MAX_PRIVATE_BYTES = 64 << 10


@frozen
class Translation:
    """A program, and what its caller must see to."""

    program: Program
    #: The parameters that it may write to, as the author names them.
    written: tuple[str, ...]
    #: The shape and dtype of each array that a launch takes after the caller's own arguments.
    shared: tuple[tuple[tuple[int, ...], str], ...]
    dependencies: dict[Hashable, Dependency]


def translate(
    function: types.FunctionType, lines: Sequence[str], kinds: Sequence[ArgumentType]
) -> Translation:
    builder, code = Builder(), function.__code__
    parameters: dict[str, Array | Var] = {}
    values: dict[str, Any] = {}
    names = inspect.signature(function, follow_wrapped=False).parameters
    for name, kind in zip(names, kinds, strict=True):
        if isinstance(kind, ArrayType):
            array = Array(builder.name(name), kind.dtype, kind.rank, None, kind.unit_stride)
            parameters[name], values[name] = array, View(array, name)
        elif kind is not None:
            var = builder.variable(dtype_of(kind), name)
            parameters[name], values[name] = var, Number(var, kind)
        else:
            values[name] = None
    Reader(builder, function, lines).run(values)
    private = sum(private_bytes(x.array) for x in walk(builder.body) if isinstance(x, Allocate))
    if private > MAX_PRIVATE_BYTES:
        raise LanguageError(
            f'File "{code.co_filename}", line {code.co_firstlineno}: the private arrays of '
            f"{code.co_name} take {private:,} bytes, but may take {MAX_PRIVATE_BYTES:,}. "
            "Pass an array to work in as an argument."
        )
    stages, shared = split(builder, builder.body)
    for where, reason in builder.serial.items():
        warnings.warn(f"{where}: this parallel loop runs on one thread, as {reason}.", stacklevel=1)
    written = frozenset(x for stage in stages for x in written_in(stage.body) if x.shape is None)
    program = Program(
        function.__name__, (*parameters.values(), *shared), written, stages, tuple(builder.faults)
    )
    return Translation(
        program,
        tuple(name for name, parameter in parameters.items() if parameter in written),
        tuple((shape, array.dtype) for array, shape in shared.items()),
        builder.dependencies,
    )
