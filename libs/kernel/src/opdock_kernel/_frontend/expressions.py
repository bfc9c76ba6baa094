"""Read a function's expressions."""

import ast
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opdock_core import as_dtype
from opdock_kernel._frontend import arrays
from opdock_kernel._frontend.arithmetic import RELATIONS, binary, compare, unary
from opdock_kernel._frontend.builder import Builder
from opdock_kernel._frontend.conversions import index_of, truth
from opdock_kernel._frontend.functions import implementation
from opdock_kernel._frontend.joins import choose, select
from opdock_kernel._frontend.source import MISSING, Dependency, Source, Unsupported
from opdock_kernel._frontend.values import (
    WEAK,
    Number,
    Unsure,
    View,
    apply,
    described,
    dtype_of,
    is_number,
)
from opdock_kernel._jit import JitFunction

_REMEDIES = {
    ast.Slice: "Slices are not in the language. Loop over the indices.",
    ast.List: "Lists are not in the language. Use a tuple, or a private array from np.zeros.",
    ast.NamedExpr: "The operator := is not in the language. Assign on a line of its own.",
    ast.Lambda: "A lambda is not in the language. Call another opdock.jit function.",
}
#: What these modules hold is taken not to change.
_FIXED_MODULES = ("math", "ml_dtypes", "numpy", "opdock", "opdock_kernel")
Inliner = Callable[[JitFunction, Sequence[Any], Mapping[str, Any]], Any]


class Evaluator:
    """One function's variables, and the values of its expressions."""

    def __init__(self, builder: Builder, source: Source, inline: Inliner) -> None:
        self._builder, self._source, self._inline = builder, source, inline
        self._locals = frozenset(source.function.__code__.co_varnames)
        self.variables: dict[str, Any] = {}
        #: Those that a parallel loop assigns. They have no value as it starts, or after it.
        self.per_iteration: set[str] = set()

    def __call__(self, node: ast.expr) -> Any:
        builder = self._builder
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self.read(name)
            case ast.Tuple(elts=items):
                return self._items(items)
            case ast.Attribute():
                return self._attribute(self(node.value), node.attr)
            case ast.Subscript():
                return self._subscript(self(node.value), node.slice)
            case ast.BinOp():
                # Deep expressions are cut up, so that nothing has to recurse far into them.
                left = builder.keep(self(node.left)) if _is_deep(node.left) else self(node.left)
                return binary(builder, type(node.op), left, self(node.right))
            case ast.UnaryOp(op=ast.Not()):
                test = self.test(node.operand)
                return (
                    Number(apply("not", test.expression), bool)
                    if isinstance(test, Number)
                    else not test
                )
            case ast.UnaryOp():
                return unary(builder, type(node.op), self(node.operand))
            case ast.BoolOp():
                return self._short_circuit(node.op, node.values, self)
            case ast.Compare():
                return self._chain(self(node.left), node.ops, node.comparators)
            case ast.IfExp():
                yes, no = functools.partial(self, node.body), functools.partial(self, node.orelse)
                return choose(builder, self.test(node.test), yes, no)
            case ast.Call():
                return self._call(node)
        remedy = f"{ast.unparse(node)} is not in the language. Write it with numbers and loops."
        raise Unsupported(_REMEDIES.get(type(node), remedy))

    def test(self, node: ast.expr) -> Any:
        """Return the truth of an expression."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, node.values, self.test)
        return truth(self(node))

    def read(self, name: str) -> Any:
        value = self.variables.get(name, MISSING)
        if isinstance(value, Unsure):
            self._builder.check(value.is_bound, UnboundLocalError, f"{name} has no value yet")
            return value.value
        if value is MISSING and name not in self._locals:
            value = _from_outside(name, self._source.outer(name, self._builder.dependencies))
        if value is MISSING and name in self.per_iteration:
            raise Unsupported(
                f"The iterations of a parallel loop are independent, so {name} cannot pass into "
                "one that assigns it, or out of it. Add to an element of an array, which is "
                "atomic, or loop over a range."
            )
        if value is MISSING:
            raise Unsupported(f"{name} has no value here. Assign to it first.")
        return value

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self(node))
            elif isinstance(inner := self(node.value), tuple):
                items += inner
            else:
                raise Unsupported(f"* unpacks a tuple, not {described(inner)}. Index it instead.")
        return tuple(items)

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, View):
            return arrays.attribute(self._builder, owner, name)
        if isinstance(owner, Number):
            if name != "dtype" or owner.kind in WEAK:
                raise Unsupported(f"A number has no .{name} in a kernel. Use a function or a cast.")
            return as_dtype(dtype_of(owner.kind))
        if (value := getattr(owner, name, MISSING)) is MISSING:
            raise Unsupported(f"{getattr(owner, '__name__', described(owner))} has no .{name}.")
        is_fixed = isinstance(owner, types.ModuleType) and owner.__name__ in _FIXED_MODULES
        if not is_fixed and not isinstance(
            owner, np.dtype | np.generic | np.ufunc | np.finfo | np.iinfo | tuple
        ):
            self._builder.dependencies[id(owner), name] = Dependency(owner, name, value)
        return _from_outside(name, value)

    def _subscript(self, owner: Any, node: ast.expr) -> Any:
        builder = self._builder
        if isinstance(owner, View):
            return arrays.read(builder, owner, self(node))
        if not isinstance(owner, tuple):
            raise Unsupported(
                f"Only arrays and tuples can be indexed, not {described(owner)}. "
                "Make it a tuple, or pass an array as an argument."
            )
        if isinstance(node, ast.Slice):
            parts: list[Any] = [x and self(x) for x in (node.lower, node.upper, node.step)]
            if not all(x is None or type(x) is int for x in parts) or parts[2] == 0:
                raise Unsupported("A slice of a tuple needs constant integers. Index it instead.")
            return owner[slice(*parts)]
        at = builder.bind(index_of(index := self(node), "An index"))
        if not owner or not (isinstance(index, Number) or -len(owner) <= index < len(owner)):
            raise Unsupported(
                f"This index is beyond a tuple of {len(owner)}. If that is a shape, pass an array "
                "of the rank that the kernel expects."
            )
        if not isinstance(index, Number):
            return _from_outside("An item", owner[index])
        inside = apply("and", apply(">=", at, 0), apply("<", at, len(owner)))
        builder.check(inside, IndexError, "an index of a tuple is out of range")
        chosen = owner[0]
        for position, item in enumerate(owner):
            chosen = builder.keep(select(builder, apply("==", at, position), item, chosen))
        return chosen

    def _short_circuit(
        self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = self._builder.keep(evaluate(nodes[0]))
        if len(nodes) == 1:
            return first
        ways = (lambda: first), (lambda: self._short_circuit(op, nodes[1:], evaluate))
        return choose(self._builder, first, *(ways if isinstance(op, ast.Or) else ways[::-1]))

    def _chain(self, left: Any, ops: Sequence[ast.cmpop], nodes: Sequence[ast.expr]) -> Any:
        builder = self._builder
        right = builder.keep(self(nodes[0])) if nodes[1:] else self(nodes[0])
        holds = self._relate(type(ops[0]), left, right)
        if len(ops) == 1:
            return holds
        holds = builder.keep(holds)
        return choose(builder, holds, lambda: self._chain(right, ops[1:], nodes[1:]), lambda: holds)

    def _relate(self, op: type, left: Any, right: Any) -> Any:
        if op in (ast.Is, ast.IsNot) and (left is None or right is None):
            return (left is right) == (op is ast.Is)
        if op not in RELATIONS:
            raise Unsupported("`in` is not in the language, and `is` only with None. Use ==.")
        if op in (ast.Eq, ast.NotEq) and all(
            isinstance(x, np.dtype | type | str) for x in (left, right)
        ):
            return RELATIONS[op][0](left, right)
        return compare(self._builder, op, left, right)

    def _call(self, node: ast.Call) -> Any:
        function, name = self(node.func), ast.unparse(node.func)
        stand_in = None if isinstance(function, JitFunction) else implementation(function)
        if stand_in is None and not isinstance(function, JitFunction):
            is_plain = isinstance(function, types.FunctionType)
            raise Unsupported(
                f"{name} cannot be called in a kernel. "
                + (
                    "Decorate it with opdock.jit."
                    if is_plain
                    else "Write it with numbers and loops."
                )
            )
        args = self._items(node.args)
        kwargs = {keyword.arg or "**": self(keyword.value) for keyword in node.keywords}
        if stand_in is None:
            return self._inline(function, args, kwargs)
        try:
            inspect.signature(stand_in).bind(self._builder, *args, **kwargs)
        except TypeError as error:
            raise Unsupported(f"{name} cannot be called so in a kernel: {error}.") from None
        return stand_in(self._builder, *args, **kwargs)


def _is_deep(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.left, ast.BinOp)


def _from_outside(name: str, value: Any) -> Any:
    is_array = not is_number(value) and hasattr(type(value), "__dlpack__")
    if (is_array and not isinstance(value, type)) or isinstance(value, list | dict):
        raise Unsupported(
            f"{name} is a {type(value).__name__} from outside the kernel, which could change "
            "unseen. Pass an array as an argument, or make it a tuple."
        )
    return value
