"""Emit the arithmetic of a formula. Term 3 is `t3`, and what access 1 has loaded is `x1`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from opdock_core import as_dtype
from opdock_graph.fuser import ACCESSING, Formula, Term
from opdock_kernel.scalar_ops import FLOATS, HALVES, SCALAR_OPS

#: The type of a term, by its dtype.
TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "bfloat16": "Bfloat16",
    "float16": "Half",
    "float32": "float",
    "float64": "double",
}
_FOR_ALL = {
    **{sign: f"{{0}} {sign} {{1}}" for sign in ("<", "<=", ">", ">=", "==", "!=")},
    "and": "{0} & {1}",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "or": "{0} | {1}",
    "where": "{0} ? {1} : {2}",
    "xor": "{0} ^ {1}",
}
#: `{f}` is the suffix that a function of C's library has for a float.
_FOR_FLOATS = {
    **{sign: f"{{0}} {sign} {{1}}" for sign in "+-*/"},
    **{
        op: f"{row.libm}{{f}}({', '.join(f'{{{i}}}' for i in range(row.arity))})"
        for op, row in SCALAR_OPS.items()
        if row.libm
    },
    "abs": "fabs{f}({0})",
    "neg": "-{0}",
    "sigmoid": "sigmoid({0})",
}
#: Signed overflow is undefined in C++, so these compute in the unsigned type `{U}`.
_FOR_INTEGERS = {
    **{sign: f"({{U}}){{0}} {sign} ({{U}}){{1}}" for sign in "+-*"},
    "/": "divide({0}, {1})",
    "<<": "({U}){0} << ({1} & {last_bit})",
    ">>": "{0} >> ({1} & {last_bit})",
    "abs": "{0} > 0 ? ({U}){0} : 0 - ({U}){0}",
    "neg": "0 - ({U}){0}",
    "not": "~{0}",
}
#: All that this module can emit.
TERMS = frozenset([*_FOR_ALL, *_FOR_FLOATS, *_FOR_INTEGERS, "cast", "gather", "index"])


def literal(dtype: str, value: Any) -> str:
    """Spell a NumPy scalar as an operand of its type."""
    type = TYPES[dtype]
    if dtype in FLOATS and math.isfinite(value):
        text = f"{float(value)!r}{'f' * (dtype == 'float32')}"
        return f"({text})" if text.startswith("-") else text
    if "float" not in dtype and abs(int(value)) < 1 << 31:
        return f"({type}){int(value)}"
    # Neither runtime compiler defines INFINITY or NAN, and the least integer has no literal.
    unsigned = f"uint{8 * value.itemsize}"
    bits = f"({TYPES[unsigned]}){int(value.view(unsigned)):#x}ull"
    return f"same_bits<{type}>({bits})" if "float" in dtype else f"({type}){bits}"


def compute(formula: Formula, indices: Iterable[int]) -> list[str]:
    """Define some terms. A pack is read at lane `k`, unless it is the same along the row."""
    return [
        f"const {TYPES[formula.terms[index].dtype]} t{index} = {_expression(formula, index)};"
        for index in indices
    ]


def _expression(formula: Formula, index: int) -> str:
    term = formula.terms[index]
    operands = [f"t{argument}" for argument in term.arguments]
    if term.op == "constant":
        return literal(term.dtype, term.value)
    if term.op == "count":
        return "count"
    if term.op in ACCESSING:
        return _read(formula, term, *operands)
    return operation(term.op, operands, formula.terms[term.arguments[-1]].dtype, term.dtype)


def operation(op: str, operands: Sequence[str], dtype: str, result: str) -> str:
    """Spell a scalar operator on operands of `dtype`. It must initialise a variable of `result`."""
    if op == "cast":
        return _cast(operands[0], dtype, result)
    if (op, dtype) == ("not", "bool"):
        return f"!{operands[0]}"
    bits = 8 * as_dtype(dtype).itemsize
    text = _FOR_ALL.get(op) or (_FOR_FLOATS if "float" in dtype else _FOR_INTEGERS)[op]
    unsigned = TYPES[f"uint{max(bits, 32)}"]
    return text.format(*operands, f="f" * (bits == 32), U=unsigned, last_bit=bits - 1)


def _read(formula: Formula, term: Term, index: str = "") -> str:
    n, lane = term.detail, "0" if formula.accesses[term.detail].step == "zero" else "k"
    if term.op == "index":
        return f"x{n}.lane({lane})"
    element = f"x{n}.lanes[{lane}]"
    if term.op == "gather":
        distance = f"checked({index}, extent{n}, fault) * lookup_stride{n}"
        element = f"*(const {stored_type(term.dtype)}*)(x{n}.lane({lane}) + {distance})"
    return f"widen({element})" if term.dtype == "bool" else element


def _cast(x: str, source: str, target: str) -> str:
    if source in HALVES:
        return f"widen({x})"
    if target in HALVES:
        return f"narrow<{TYPES[target]}>({x})"
    if "float" not in source or "int" not in target:
        return f"({TYPES[target]}){x}"
    through = {"int64": "int64", "uint32": "int64", "uint64": "uint64"}.get(target, "int32")
    return f"to_{through}({x})"


def stored_type(dtype: str) -> str:
    """Return the type of an element in memory, where any byte but 0 is true."""
    return "Bool" if dtype == "bool" else TYPES[dtype]


def accesses_of(formula: Formula, indices: Iterable[int]) -> list[int]:
    return [term.detail for i in indices if (term := formula.terms[i]).op in ACCESSING]
