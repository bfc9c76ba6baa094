"""Emit the finding, loading and storing of elements. Access 1 starts at the pointer `p1`."""

from opdock_core import as_dtype
from opdock_gpu._kernels.codegen.terms import stored_type
from opdock_gpu._kernels.launch_config import Variant
from opdock_graph.fuser import Formula

_CURSORS = {"gather": "Cursor<const char*>", "index": "Cursor<long long>"}


def coordinates(variant: Variant, index: str, rank: int) -> list[str]:
    """Split a flat index into `c0`, `c1` and so on, and give each group the offset of its row."""
    lines = [f"Count c0 = {index};"] if rank else []
    for axis in range(rank - 1, 0, -1):
        by_factor = f"quotient(c0, factor{axis}, shift{axis})"
        quotient = by_factor if variant.index_bits == 32 else f"c0 / size{axis}"
        lines += [
            f"const Count q{axis} = {quotient}, c{axis} = c0 - q{axis} * size{axis};",
            f"c0 = q{axis};",
        ]
    for group in range(variant.formula.groups):
        parts = [f"Offset(c{axis}) * stride{group}_{axis}" for axis in range(variant.formula.rank)]
        lines.append(f"const Offset row{group} = {' + '.join(parts) or 0};")
    return lines


def offset(formula: Formula, number: int) -> str:
    """Return the offset in bytes of the element at `column`."""
    access = formula.accesses[number]
    if access.step == "zero":
        return f"row{access.group}"
    return f"row{access.group} + Offset(column) * {_step(formula, number)}"


def _step(formula: Formula, number: int) -> str:
    access = formula.accesses[number]
    return f"step{number}" if access.step == "any" else str(as_dtype(access.dtype).itemsize)


def start_type(formula: Formula, number: int) -> str:
    """An "index" term counts from null. As a pointer, that arithmetic would be undefined."""
    if number not in formula.in_memory:
        return "long long"
    return f"{'const ' if number else ''}char* __restrict__"


def _cursor(formula: Formula, number: int) -> str | None:
    """Return a type, if its term wants the address of each lane and not what lies there."""
    ops = (term.op for term in formula.terms if term.op in _CURSORS and term.detail == number)
    return _CURSORS.get(next(ops, ""))


def pack_type(formula: Formula, number: int, width: int) -> str:
    return _cursor(formula, number) or f"Pack<{_form(formula, number, width)}>"


def load(formula: Formula, number: int, width: int) -> str:
    if cursor := _cursor(formula, number):
        return f"{cursor}{{p{number} + ({offset(formula, number)}), {_step(formula, number)}}}"
    place = _place(formula, number, offset(formula, number))
    return f"load<{_form(formula, number, width)}>({place})"


def result(formula: Formula) -> str:
    """Return the last term as it is stored."""
    last = f"t{len(formula.terms) - 1}"
    return f"Bool{{{last}}}" if formula.accesses[0].dtype == "bool" else last


def store(formula: Formula, at: str) -> str:
    """Store the pack `y`."""
    return f"store(y, {_place(formula, 0, at)});"


def _form(formula: Formula, number: int, width: int) -> str:
    access = formula.accesses[number]
    return f"{stored_type(access.dtype)}, {1 if access.step == 'zero' else width}"


def _place(formula: Formula, number: int, at: str) -> str:
    step = f", step{number}" if formula.accesses[number].step == "any" else ""
    return f"p{number} + ({at}){step}"
