"""Check that a loop is well formed, and within what its back end can do."""

from collections.abc import Iterator

from opdock_graph._fusion.capabilities import Capabilities
from opdock_graph._fusion.control_ir import Step, steps_in
from opdock_graph._fusion.loop_ir import ACCESSING, INDEXING, Formula, Loop, Term
from opdock_graph._fusion.matmul_formats import BytePairs, Depthwise, Panels, Winograd
from opdock_kernel.scalar_ops import FLOATS, INTEGERS, NUMBERS, SCALAR_OPS, result_dtype

_ARITIES = {"gather": 1, "scatter": 2, "sum": 1, "max": 1, "min": 1}
_OPTIONAL = {*SCALAR_OPS, *INDEXING, "index"}
#: The dtypes of A, of the elements of B and of the sums.
_ARITHMETIC = {
    ("float32",) * 3,
    ("int16", "int16", "int32"),
    ("uint8", "int8", "int32"),
    ("uint8", "int16", "int32"),
}


def verify(step: Step, capabilities: Capabilities) -> None:
    """Raise TypeError for the first rule of the loop IR that a step breaks."""
    for each in steps_in([step]):
        if isinstance(each, Loop):
            _verify_loop(each, capabilities)
        elif not capabilities.has(type(each)):
            raise TypeError(f"A {type(each).__name__} is beyond the back end's capabilities.")


def _verify_loop(loop: Loop, capabilities: Capabilities) -> None:
    formula = loop.formula
    for index, term in enumerate(formula.terms):
        if problem := _term_problem(formula, index, capabilities):
            raise TypeError(f"Term {index}, {term}, {problem}.")
    if problem := next(_loop_problems(loop), None):
        raise TypeError(f"A loop {problem}:\n{formula}")


def _term_problem(formula: Formula, index: int, capabilities: Capabilities) -> str | None:
    term = formula.terms[index]
    if not all(0 <= argument < index for argument in term.arguments):
        return "reads a term that does not come before it"
    if term.op in _OPTIONAL - capabilities.terms or term.dtype not in capabilities.dtypes:
        return "is beyond the back end's capabilities"
    if term.op == "matmul" and not capabilities.has(type(term.detail.b)):
        return "has a format that the back end does not read"
    operands = [formula.terms[argument].dtype for argument in term.arguments]
    if term.op in SCALAR_OPS:
        wanted = result_dtype(term.op, operands, term.dtype if term.op == "cast" else None)
        return None if term.dtype == wanted else f"must be {wanted}"
    if len(operands) != _ARITIES.get(term.op, 0):
        return "has the wrong number of arguments"
    if term.op in INDEXING and operands[0] not in ("int32", "int64"):
        return "needs an index of int32 or int64"
    return None if _is_well_typed(formula, term, operands) else "has the wrong dtype"


def _is_well_typed(formula: Formula, term: Term, operands: list[str]) -> bool:
    if term.op in ACCESSING:
        return term.dtype == (
            "int64" if term.op == "index" else formula.accesses[term.detail].dtype
        )
    if term.op == "matmul":
        b = term.detail.b
        elements = b.dtype if isinstance(b, (Depthwise, Panels, Winograd)) else "float32"
        elements = "int16" if isinstance(b, BytePairs) else elements
        return (formula.accesses[term.detail.a].dtype, elements, term.dtype) in _ARITHMETIC
    if term.op == "constant":
        return isinstance(term.detail, int if term.dtype in {"bool", *INTEGERS} else str)
    if term.op == "count":
        return term.dtype in FLOATS
    is_known = term.op == "scatter" or (term.reduces and term.dtype in NUMBERS)
    return is_known and term.dtype == operands[-1]


def _loop_problems(loop: Loop) -> Iterator[str]:
    formula, ops = loop.formula, [term.op for term in loop.formula.terms]
    if formula.terms[-1].dtype != formula.accesses[0].dtype:
        yield "stores a term of another dtype than its target's"
    if "scatter" in ops[:-1]:
        yield "scatters before its last term"
    if ops.count("matmul") != (loop.contraction is not None) or (
        loop.contraction and formula.reduces
    ):
        yield "needs a contraction for its one matmul, and then no reduction"
    if len(loop.lookups) != sum(op in INDEXING for op in ops):
        yield "needs a lookup for each gather and scatter"
    if not len(formula.accesses) == len(loop.addresses) == len(loop.steps):
        yield "needs an address and a step for each access"
    if [len(row) for row in (loop.sizes, *loop.strides)] != [formula.rank] * (formula.groups + 1):
        yield "needs a size, and a stride in each group, for each outer axis"
