"""The kernel for formulas that do not reduce: fused chains, casts, strided copies and pools."""

from opdock_gpu._kernels.codegen import operands, terms
from opdock_gpu._kernels.codegen.blocks import block, over_grid, unrolled
from opdock_gpu._kernels.launch_config import Variant
from opdock_graph.fuser import Formula


def elementwise_body(variant: Variant) -> list[str]:
    """Write the body. A thread starts all its loads first, so they wait for memory together."""
    formula, packs = variant.formula, variant.packs
    registers = [
        f"{operands.pack_type(formula, n, variant.width)} loaded{n}[{packs}];"
        for n in _inputs(formula)
    ]
    tile = [
        *registers,
        f"Offset places[{packs}];",
        *_for_each_pack(variant, _fetch(variant)),
        *_for_each_pack(variant, _finish(variant)),
    ]
    has_tail = formula.rank == 0 and variant.width > 1
    return [*over_grid(variant.threads * packs, tile), *(_tail(variant) if has_tail else [])]


def _inputs(formula: Formula) -> range:
    return range(1, len(formula.accesses))


def _for_each_pack(variant: Variant, body: list[str]) -> list[str]:
    index = f"const Count pack = first + u * {variant.threads} + threadIdx.x;"
    return unrolled("u", variant.packs, [index, *block("if (pack < total)", body)])


def _fetch(variant: Variant) -> list[str]:
    formula, width = variant.formula, variant.width
    return [
        *operands.coordinates(variant, "pack", formula.rank + 1),
        f"const Count column = c{formula.rank} * {width};",
        *(f"loaded{n}[u] = {operands.load(formula, n, width)};" for n in _inputs(formula)),
        f"places[u] = {operands.offset(formula, 0)};",
    ]


def _finish(variant: Variant) -> list[str]:
    names = [f"const auto& x{n} = loaded{n}[u];" for n in _inputs(variant.formula)]
    return [*names, *_evaluate(variant.formula, variant.width, "places[u]")]


def _evaluate(formula: Formula, width: int, at: str) -> list[str]:
    lane = terms.compute(formula, range(len(formula.terms)))
    return [
        f"{operands.pack_type(formula, 0, width)} y;",
        *unrolled("k", width, [*lane, f"y.lanes[k] = {operands.result(formula)};"]),
        operands.store(formula, at),
    ]


def _tail(variant: Variant) -> list[str]:
    """Give a thread to each element after the last whole pack."""
    formula = variant.formula
    body = [
        *operands.coordinates(variant, "", 0),
        *(f"const auto x{n} = {operands.load(formula, n, 1)};" for n in _inputs(formula)),
        *_evaluate(formula, 1, operands.offset(formula, 0)),
    ]
    column = f"const Count column = total * {variant.width} + threadIdx.x;"
    return [column, *block("if (blockIdx.x == 0 && column < length)", body)]
