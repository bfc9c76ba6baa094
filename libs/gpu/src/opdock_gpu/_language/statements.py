"""Emit a stage as a C++ kernel, in which each thread runs one program of the grid."""

import itertools
import math
from collections.abc import Iterator, Sequence

from opdock_core import as_dtype
from opdock_gpu._kernels.codegen.blocks import block
from opdock_gpu._kernels.codegen.terms import TYPES, literal, operation, stored_type
from opdock_gpu._language import signature
from opdock_gpu._language.signature import name_of
from opdock_kernel import emitting as ir

#: Neither vendor's `atomicAdd` takes a signed integer of 64 bits. Unsigned sums have the same bits.
_ADDED_AS = {"int32": "uint32", "int64": "uint64"}


def stage_source(program: ir.Program, number: int, threads: int) -> str:
    """Write the kernel of one stage, for blocks of so many threads."""
    stage = program.stages[number]
    groups = (", ".join(group) for group in signature.declarations(program, stage))
    head = (
        f'extern "C" __global__ void __launch_bounds__({threads}) '
        f"{signature.kernel_name(program, number)}(\n    " + ",\n    ".join(groups) + ")"
    )
    first = f"(long long)blockIdx.x * {threads} + threadIdx.x"
    loop = f"for (long long id = {first}; id < total; id += (long long)gridDim.x * {threads})"
    body = block(loop, [*_indices(stage.indices), *_Writer().body(stage.body)])
    if number and program.faults:
        # What a failed stage left unwritten could keep a loop of this one from ending.
        body = ["if (*fault) return;", *body]
    # Inside ours, so that our `maximum` hides any that a vendor declares.
    return "\n".join(["namespace opdock::generated {", *block(head, body), "}", ""])


def _indices(indices: Sequence[ir.Var]) -> Iterator[str]:
    """The last index changes from one thread to the next, so that their accesses coalesce."""
    if indices:
        yield "unsigned long long rest = id;"
        for axis in range(len(indices) - 1, 0, -1):
            yield f"const long long {name_of(indices[axis])} = rest % extent{axis};"
            yield f"rest /= extent{axis};"
        yield f"const long long {name_of(indices[0])} = rest;"


def _fail_if(condition: str, fault: int) -> str:
    return f"if ({condition}) return fail(fault, {fault});"


def _size(array: ir.Array, axis: int) -> str:
    return f"{name_of(array)}size{axis}" if array.shape is None else f"{array.shape[axis]}ll"


def _element(array: ir.Array, indices: Sequence[str], qualifier: str = "") -> str:
    name = name_of(array)
    if array.shape is not None:
        steps = (math.prod(array.shape[axis + 1 :]) for axis in range(array.rank))
        terms = (i + f" * {step}" * (step != 1) for i, step in zip(indices, steps, strict=True))
        return f"{name}[{' + '.join(terms) or 0}]"
    strides = [f"{name}stride{axis}" for axis in signature.strided_axes(array)]
    strides.append(str(as_dtype(array.dtype).itemsize))
    offset = "".join(f" + {i} * {stride}" for i, stride in zip(indices, strides, strict=False))
    return f"*({qualifier}{stored_type(array.dtype)}*)({name}{offset})"


class _Writer:
    """Each operator's result gets a name, so that text never grows faster than the IR."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def body(self, body: ir.Body) -> list[str]:
        return [line for statement in body for line in self._statement(statement)]

    def _statement(self, statement: ir.Statement) -> list[str]:
        lines: list[str] = []
        named: dict[ir.Expression, str] = {}
        values = [self._value(x, named, lines) for x in ir.expressions_of(statement)]
        return [*lines, *self._effect(statement, values)]

    def _effect(self, statement: ir.Statement, values: list[str]) -> list[str]:
        match statement:
            case ir.Let(var):
                return [f"{TYPES[var.dtype]} {name_of(var)} = {values[0]};"]
            case ir.Assign(var):
                return [f"{name_of(var)} = {values[0]};"]
            case ir.Allocate(array):
                count = max(math.prod(array.shape or ()), 1)
                return [f"{stored_type(array.dtype)} {name_of(array)}[{count}];"]
            case ir.Load() | ir.Store() | ir.AtomicAdd():
                return _access(statement, values)
            case ir.Check(_, fault):
                return [_fail_if(f"!{values[0]}", fault)]
            case ir.If(_, body, otherwise):
                chosen = block(f"if ({values[0]})", self.body(body))
                return chosen[:-1] + block("} else", self.body(otherwise)) if otherwise else chosen
            case ir.For(index, _, _, body):
                i, (start, stop) = name_of(index), values
                return block(f"for (long long {i} = {start}; {i} < {stop}; ++{i})", self.body(body))
            case ir.Forever(body):
                # C++ leaves undefined a loop that never ends and has no effect.
                return block("for (;;)", ['asm volatile("");', *self.body(body)])
            case ir.Block(label, body):
                return ["{", *(f"  {line}" for line in self.body(body)), f"}} {label}_:;"]
            case ir.Leave(label):
                return [f"goto {label}_;"]

    def _value(self, x: ir.Expression, named: dict[ir.Expression, str], lines: list[str]) -> str:
        """Return an operand, after adding to `lines` what computes it."""
        match x:
            case ir.Var():
                return name_of(x)
            case ir.Size(array, axis):
                return _size(array, axis)
            case ir.Const(dtype, number):
                return literal(dtype, as_dtype(dtype).type(number))
        if x not in named:
            operands = [self._value(operand, named, lines) for operand in x.operands]
            if isinstance(x, ir.Libm):
                text = f"{x.name}({', '.join(operands)})"
            else:
                text = operation(x.op, operands, x.operands[-1].dtype, x.dtype)
            named[x] = f"t{next(self._numbers)}"
            lines.append(f"const {TYPES[x.dtype]} {named[x]} = {text};")
        return named[x]


def _access(statement: ir.Access, values: Sequence[str]) -> list[str]:
    array = statement.array
    indices, dtype = values[: array.rank], array.dtype
    outside = [f"outside({i}, {_size(array, axis)})" for axis, i in enumerate(indices)]
    check = [_fail_if(" || ".join(outside), statement.fault)] if outside else []
    if isinstance(statement, ir.Load):
        element = _element(array, indices, "const ")
        value = f"widen({element})" if dtype == "bool" else element
        return [*check, f"const {TYPES[dtype]} {name_of(statement.var)} = {value};"]
    element, value = _element(array, indices), values[-1]
    if isinstance(statement, ir.Store):
        return [*check, f"{element} = {f'Bool{{{value}}}' if dtype == 'bool' else value};"]
    type = TYPES[_ADDED_AS.get(dtype, dtype)]
    return [*check, f"atomicAdd(({type}*)&{element}, ({type}){value});"]
