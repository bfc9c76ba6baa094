"""Translate typed loops into the released ones, whose terms hold narrow numbers as float32."""

import functools
from collections.abc import Callable, Sequence

from opdock_graph._fusion import loop_ir, region
from opdock_graph._fusion.capabilities import Capabilities, MatmulSupport
from opdock_graph._fusion.matmul_formats import BlockQuantized, Panels, Strided
from opdock_graph._fusion.programs import Launch
from opdock_graph._fusion.released.ir import Address, Formula, Loop, Product, Relay, Term
from opdock_graph._ir.graph import Graph
from opdock_graph._planning.compilers import CompileOptions
from opdock_graph._sizes import Dim
from opdock_kernel.scalar_ops import DTYPES, HALVES

_TERMS = """
+ - * / < <= > >= == != abs and at_least at_most cast ceil erf exp expm1_negative floor fma gather
log log1p maximum minimum neg not or pair pow roundeven scatter sigmoid sqrt tanh where xor
"""
_RENAMED = {"abs": "fabs", "matmul": "product"}
_HELD_AS_FLOATS = HALVES | {"float32", "int16", "int8", "uint8"}
_Bind = Callable[[Sequence[int]], Launch]


class FusedRegion(region.FusedRegion):
    """What a compiler can return for a region of nodes that `declines` does not decline.

    On the first call, and when shapes change in kind rather than in size, it fuses the nodes into
    loops and calls `generate(loops)`. For each new set of sizes it then calls the function that
    `generate` returned. To take products and convolutions, pass `panel_width`: a function from
    the number of columns (None if that is not fixed) to the width that B is to be packed in.
    If the generator also multiplies bytes (see `Product`), `byte_pair_limit` is the most that two
    neighbours in B may add up to in magnitude for its sums to be exact; 256 allows any.
    With `relays`, loops may come in threes that share a `Relay`. With `unpacked`, a product may
    have a `pitch`.
    """

    def __init__(
        self,
        region: Graph,
        options: CompileOptions,
        generate: Callable[[Sequence[Loop]], tuple[Sequence[Dim], _Bind]],
        *,
        panel_width: Callable[[int | None], int] | None = None,
        byte_pair_limit: int = 0,
        relays: bool = False,
        unpacked: bool = False,
    ) -> None:
        formats = frozenset([Panels, BlockQuantized, *[Strided] * unpacked])
        capabilities = Capabilities(
            terms=frozenset(_TERMS.split()),
            dtypes=DTYPES,
            matmul=panel_width and MatmulSupport(formats, panel_width, byte_pair_limit),
            chains=relays,
            channels_last=panel_width is not None,
            rounds_halves=True,
        )
        super().__init__(region, options, lambda loops: generate(_loops(loops)), capabilities)


def _loops(loops: Sequence[loop_ir.Loop]) -> list[Loop]:
    relay = functools.cache(lambda chain: chain and Relay(chain.rows, chain.row_bytes))
    return [
        Loop(
            Formula(_terms(x.formula.terms), x.formula.accesses, x.formula.rank, x.formula.groups),
            x.length,
            x.sizes,
            x.strides,
            tuple(Address(a.position, a.offset, a.constant, a.scratch_index) for a in x.addresses),
            x.steps,
            x.lookups,
            _product(x),
            relay(x.chain),
        )
        for x in loops
    ]


def _product(loop: loop_ir.Loop) -> Product | None:
    if (inner := loop.contraction) is None:
        return None
    b = loop.formula.matmul.b
    product = functools.partial(Product, inner.taps, inner.depth, b.width)
    if not isinstance(b, BlockQuantized):
        return product(pitch=inner.row_stride if isinstance(b, Strided) else None)
    middle = 1 << (b.bits - 1) if b.zero_points is None else None
    return product(bits=b.bits, block=b.block, zero_point=middle, coarse=b.allow_int8_activations)


def _terms(typed: Sequence[loop_ir.Term]) -> tuple[Term, ...]:
    terms: list[Term] = []
    numbers: list[int] = []
    for term in typed:
        arguments = tuple(numbers[index] for index in term.arguments)
        if term.op == "constant":
            terms.append(Term("constant", (), float(term.value).hex()))
            terms += [Term("to_int", (len(terms) - 1,))] * (term.dtype == "int32")
        elif term.op != "cast":
            detail = None if term.op == "matmul" else term.detail
            terms.append(Term(_RENAMED.get(term.op, term.op), arguments, detail))
        elif conversion := _conversion(typed[term.arguments[0]].dtype, term.dtype):
            terms.append(Term(conversion, arguments))
        else:
            numbers.append(arguments[0])
            continue
        numbers.append(len(terms) - 1)
    return tuple(terms)


def _conversion(source: str, target: str) -> str | None:
    """Return the term for a cast, or None where the value is held as a float on both sides."""
    if target in HALVES:
        return f"to_{target}"
    if target == "int32":
        return "to_int"
    # A generator of `OPS` alone may load a uint8 as an integer.
    is_integer = source not in _HELD_AS_FLOATS or (source, target) == ("uint8", "float32")
    return "to_float" if is_integer else None
