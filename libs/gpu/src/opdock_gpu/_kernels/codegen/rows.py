"""The kernel for formulas that reduce: a team of threads passes over a row for each reduction."""

from opdock_gpu._kernels.bound_loop import needed_for
from opdock_gpu._kernels.codegen import operands, terms
from opdock_gpu._kernels.codegen.blocks import block, over_grid, unrolled
from opdock_gpu._kernels.launch_config import Variant
from opdock_graph.fuser import identity_of

_FOLDS = {"sum": "Sum", "max": "Max", "min": "Min"}


def rows_body(variant: Variant) -> list[str]:
    """Write the body. A team with no row repeats the last, since all must reach the barriers."""
    formula, team = variant.formula, variant.team
    row = [
        f"const Count row = first + threadIdx.x / {team};",
        *operands.coordinates(variant, "row < total ? row : total - 1", formula.rank),
    ]
    for index in _uniform(variant):
        if formula.terms[index].reduces:
            row += _reduction(variant, index)
        else:
            row += [*_loads(variant, [index]), *terms.compute(formula, [index])]
    row += block("if (row < total)", _result(variant))
    member = f"const Count member = threadIdx.x % {team};"
    return [member, *over_grid(variant.threads // team, row)]


def _uniform(variant: Variant) -> list[int]:
    return [index for index, varies in enumerate(variant.formula.varies) if not varies]


def _loads(variant: Variant, indices: list[int]) -> list[str]:
    return [
        f"const auto x{n} = {operands.load(variant.formula, n, variant.width)};"
        for n in terms.accesses_of(variant.formula, indices)
    ]


def _sweep(variant: Variant, term: int, use: str, then: list[str]) -> list[str]:
    """Compute a term along the row. `use` runs for each element, and `then` for each pack."""
    width, needed = variant.width, needed_for(variant.formula.terms, term, _uniform(variant))
    lanes = unrolled("k", width, [*terms.compute(variant.formula, needed), use])
    step = variant.team * width
    head = f"for (Count column = member * {width}; column < length; column += {step})"
    return block(head, [*_loads(variant, needed), *lanes, *then])


def _reduction(variant: Variant, index: int) -> list[str]:
    term = variant.formula.terms[index]
    fold, (operand,) = _FOLDS[term.op], term.arguments
    identity = terms.literal(term.dtype, identity_of(term).value)
    return [
        f"{terms.TYPES[term.dtype]} t{index} = {identity};",
        *_sweep(variant, operand, f"t{index} = {fold}::of(t{index}, t{operand});", []),
        f"t{index} = across<{fold}, {variant.team}>(t{index});",
    ]


def _result(variant: Variant) -> list[str]:
    formula = variant.formula
    result = len(formula.terms) - 1
    pack, value = operands.pack_type(formula, 0, variant.width), operands.result(formula)
    store = operands.store(formula, operands.offset(formula, 0))
    if formula.accesses[0].step == "zero":
        return [f"const {pack} y = {{{{{value}}}}};", f"if (member == 0) {store}"]
    return [f"{pack} y;", *_sweep(variant, result, f"y.lanes[k] = {value};", [store])]
