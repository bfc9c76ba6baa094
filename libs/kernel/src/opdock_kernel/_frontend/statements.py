"""Read a function's statements. A call of another function is read in its place."""

import ast
import inspect
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from opdock_kernel._frontend import arrays, joins
from opdock_kernel._frontend.arithmetic import binary, result_kind
from opdock_kernel._frontend.builder import Builder, Grid
from opdock_kernel._frontend.conversions import expression_of
from opdock_kernel._frontend.expressions import Evaluator
from opdock_kernel._frontend.functions import Parallel, Range
from opdock_kernel._frontend.liveness import assigned_in, live_at_joins
from opdock_kernel._frontend.ranges import counted, nested_loops
from opdock_kernel._frontend.source import MISSING, Dependency, LanguageError, Source, Unsupported
from opdock_kernel._frontend.values import Number, View, described, is_float
from opdock_kernel._ir import Block, Const, For, Forever, If, Leave, Statement
from opdock_kernel._jit import JitFunction
from opdock_kernel.classes import frozen

_MAX_PASSES = 12
_REMEDIES = {
    ast.FunctionDef: "Define the function outside, and decorate it with opdock.jit.",
    ast.Global: "Write the result to an array.",
    ast.Nonlocal: "Write the result to an array.",
    ast.Import: "Import outside the kernel.",
    ast.ImportFrom: "Import outside the kernel.",
    ast.Try: "Test the condition with `if`.",
}


@frozen
class _Exit:
    """A `break`, `continue`, `return` or end of a body, before its join is known."""

    body: list[Statement]
    variables: Mapping[str, Any]
    label: str | None


@frozen
class _Loop:
    #: The labels that `break` and `continue` leave. A parallel loop cannot be broken.
    end: str | None
    next: str
    exits: list[_Exit] = attrs.Factory(list)


class Reader:
    """Reads one function, for one call of it."""

    def __init__(
        self,
        builder: Builder,
        function: types.FunctionType,
        lines: Sequence[str],
        caller: "Reader | None" = None,
    ) -> None:
        self._builder, self._source, self._caller = builder, Source(function, lines), caller
        self._value = Evaluator(builder, self._source, self._inline)
        self._live = live_at_joins(self._source.tree)
        self._line = self._source.tree.lineno
        self._loops: list[_Loop] = []
        self._returns: list[_Exit] = []
        self._label = builder.name("return")
        code = Dependency(function, "__code__", function.__code__)
        builder.dependencies[id(function), "__code__"] = code

    def run(self, arguments: Mapping[str, Any]) -> Any:
        """Write the function's statements, and return its result."""
        builder, tree = self._builder, self._source.tree
        self._value.variables = dict(arguments)
        try:
            if tree.args.vararg or tree.args.kwarg:
                raise Unsupported("A kernel cannot take * or ** parameters. Name each one.")
            with builder.writing([]) as body:
                if self._block(tree.body):
                    self._returns.append(_Exit(body, {"": None}, None))
            if len(self._returns) == 1 and self._returns[0].body is body:
                builder.body += body
                return self._returns[0].variables[""]
            edges = [(way.body, [way.variables[""]]) for way in self._returns]
            result = joins.join(builder, ["The result"], edges)[0] if edges else None
            for way in self._returns:
                way.body.append(Leave(self._label))
            builder.body.append(Block(self._label, body))
            return result
        except Unsupported as problem:
            raise LanguageError(f"{problem}\n{self._traceback()}") from None

    def _traceback(self) -> str:
        outer = f"{self._caller._traceback()}\n" if self._caller else ""
        return outer + self._source.quote(self._line)

    def _inline(self, callee: JitFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        builder, function = self._builder, callee.py_func
        reader: Reader | None = self
        while reader is not None:
            if reader._source.function is function:
                raise Unsupported(f"{function.__name__} calls itself. Write it as a loop.")
            reader = reader._caller
        try:
            bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise Unsupported(f"{function.__name__} cannot be called so: {error}.") from None
        bound.apply_defaults()
        arguments = {name: builder.keep(x, name) for name, x in bound.arguments.items()}
        result = Reader(builder, function, callee.lines, self).run(arguments)
        self._move_to(self._line)
        return result

    def _move_to(self, line: int) -> None:
        self._line, self._builder.where = line, self._source.where(line)

    def _block(self, nodes: Sequence[ast.stmt]) -> bool:
        """Read statements, and return whether their end can be reached."""
        for node in nodes:
            self._move_to(node.lineno)
            if self._statement(node) is False:
                return False
        return True

    def _statement(self, node: ast.stmt) -> bool | None:
        match node:
            case ast.Assign():
                result = self._value(node.value)
                result = self._builder.keep(result, getattr(node.targets[0], "id", "t"))
                for target in node.targets:
                    self._assign(target, result)
            case ast.AnnAssign(value=ast.expr() as value):
                self._assign(node.target, self._builder.keep(self._value(value)))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr():
                self._value(node.value)
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
                raise Unsupported("A loop cannot have an `else` in a kernel. Set a flag.")
            case ast.For():
                self._for(node)
            case ast.While():
                return self._while(node)
            case ast.Break() | ast.Continue() | ast.Return():
                self._leave(node)
                return False
            case ast.Assert():
                test = expression_of(self._value.test(node.test))
                self._builder.check(
                    test, AssertionError, self._text(node.msg, ast.unparse(node.test))
                )
            case ast.Raise(exc=ast.expr() as error):
                call = error if isinstance(error, ast.Call) else ast.Call(error, [], [])
                kind = self._value(call.func)
                if not (isinstance(kind, type) and issubclass(kind, Exception)) or call.args[1:]:
                    raise Unsupported('A kernel raises only as in `raise ValueError("text")`.')
                text = self._text(next(iter(call.args), None), "raised")
                self._builder.check(Const("bool", False), kind, text)
                return False
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                remedy = _REMEDIES.get(type(node), "Do that outside the kernel.")
                raise Unsupported(f"This statement is not in the kernel language. {remedy}")
        return None

    def _text(self, node: ast.expr | None, default: str) -> str:
        if not isinstance(text := default if node is None else self._value(node), str):
            raise Unsupported("An error's message must be constant text. Leave the numbers out.")
        return text

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                is_new = isinstance(value, View) and value.label == arrays.UNNAMED
                self._value.variables[name] = attrs.evolve(value, label=name) if is_new else value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                if not isinstance(value, tuple) or len(value) != len(targets):
                    raise Unsupported(
                        f"{len(targets)} names cannot be assigned from {described(value)}. Give "
                        "one name for each item; `parallel` always yields tuples."
                    )
                for inner, item in zip(targets, value, strict=True):
                    self._assign(inner, item)
            case _:
                arrays.write(self._builder, self._element(target), value)

    def _element(self, target: ast.expr) -> View:
        if isinstance(target, ast.Subscript) and isinstance(
            view := self._value(target.value), View
        ):
            return arrays.element(self._builder, view, self._value(target.slice))
        raise Unsupported("A kernel assigns only to variables, and to the elements of arrays.")

    def _update(self, node: ast.AugAssign) -> None:
        builder, op = self._builder, type(node.op)
        if isinstance(node.target, ast.Name):
            name = node.target.id
            result = binary(builder, op, self._value.read(name), self._value(node.value))
            self._value.variables[name] = builder.keep(result, name)
            return
        place = self._element(node.target)
        before = len(builder.body)
        old, term = arrays.read(builder, place, ()), self._value(node.value)
        if (
            op in (ast.Add, ast.Sub)
            and place.array.dtype in arrays.ATOMIC_DTYPES
            and is_float(result_kind(operator.add, old, term)) == is_float(old.kind)
            and arrays.may_be_shared(builder, place)
        ):
            del builder.body[before]
            arrays.add_atomically(builder, place, term, op)
        else:
            arrays.write(builder, place, binary(builder, op, old, term))

    def _leave(self, node: ast.Break | ast.Continue | ast.Return) -> None:
        body, loops = self._builder.body, self._loops
        crossed = {ast.Return: loops, ast.Break: loops[-1:]}.get(type(node), [])
        if any(loop.end is None for loop in crossed):
            raise Unsupported(
                "The iterations of a parallel loop have no order, so none can end the loop. "
                "Use `continue`, or loop over a range."
            )
        if isinstance(node, ast.Return):
            result = node.value and self._builder.keep(self._value(node.value))
            if result is not None and self._caller is None:
                raise Unsupported(
                    "A kernel that is called from Python returns nothing. Write the result to an "
                    "array, or call .py_func."
                )
            self._returns.append(_Exit(body, {"": result}, None))
        else:
            label = loops[-1].end if isinstance(node, ast.Break) else loops[-1].next
            loops[-1].exits.append(_Exit(body, dict(self._value.variables), label))

    def _if(self, node: ast.If) -> bool:
        builder, value = self._builder, self._value
        test = value.test(node.test)
        if not isinstance(test, Number):
            return self._block(node.body if test else node.orelse)
        before, bodies, ends = value.variables, [], []
        for nodes in (node.body, node.orelse):
            value.variables = dict(before)
            with builder.writing([]) as body:
                if self._block(nodes):
                    ends.append((body, value.variables))
            bodies.append(body)
        self._move_to(node.lineno)
        if len(ends) == 1:
            # What the branch that goes on declares must stay in scope.
            rest, value.variables = ends[0]
            builder.body += [If(test.expression, *([] if x is rest else x for x in bodies)), *rest]
            return True
        changed = assigned_in(node)
        names = sorted(
            name
            for name in changed & self._live[node]
            if any(end.get(name) is not before.get(name, MISSING) for _, end in ends)
        )
        edges = [(body, [end.get(name, MISSING) for name in names]) for body, end in ends]
        places = joins.join(builder, names, edges) if names else []
        value.variables = before | dict(zip(names, places, strict=True))
        builder.body.append(If(test.expression, *bodies))
        return bool(ends)

    def _while(self, node: ast.While) -> bool:
        builder, ends = self._builder, []

        def head(loop: _Loop) -> bool:
            test = self._value.test(node.test)
            ends.append(test is not True)
            if test is not True:
                builder.body.append(If(expression_of(test), [], [Leave(str(loop.end))]))
            return test is not False

        loop = self._loop(node, head, Forever)
        return ends[-1] or any(way.label == loop.end for way in loop.exits)

    def _for(self, node: ast.For) -> None:
        builder, items = self._builder, self._value(node.iter)
        if isinstance(items, Parallel):
            return self._parallel(node, items)
        if not isinstance(items, Range):
            raise Unsupported(
                f"A kernel loops over range or opdock.parallel, not over {described(items)}. "
                "Loop over the indices."
            )
        index = builder.variable("int64", getattr(node.target, "id", "i"))
        start, stop, item = counted(builder, items, index)

        def head(loop: _Loop) -> bool:
            self._assign(node.target, builder.keep(Number(item, int)))
            return True

        self._loop(node, head, lambda body: For(index, start, stop, body))
        return None

    def _loop(
        self,
        node: ast.For | ast.While,
        head: Callable[[_Loop], bool],
        repeat: Callable[[list[Statement]], Statement],
    ) -> _Loop:
        """Read a loop again and again, until its variables keep their kinds around it."""
        builder, before = self._builder, self._value.variables
        names = sorted(assigned_in(node) & self._live[node])
        first = [before.get(name, MISSING) for name in names]
        places = [joins.place_for(builder, name, [x]) for name, x in zip(names, first, strict=True)]
        returns = len(self._returns)
        for _ in range(_MAX_PASSES):
            del self._returns[returns:]
            self._value.variables = before | dict(zip(names, places, strict=True))
            loop = _Loop(builder.name("break"), builder.name("continue"))
            body = self._iteration(node, loop, head)
            edges = [(x.body, [x.variables[name] for name in names]) for x in loop.exits]
            columns = zip(names, first, *[values for _, values in edges], strict=True)
            needed = [joins.place_for(builder, name, values) for name, *values in columns]
            if joins.layout_of(tuple(needed)) == joins.layout_of(tuple(places)):
                break
            places = needed
        else:
            raise Unsupported("The types of this loop's variables do not settle. Cast them.")
        joins.declare(builder, places, first)
        for edge in edges:
            joins.assign(builder, places, edge)
        builder.body.append(Block(str(loop.end), [repeat(_closed(loop, body))]))
        self._value.variables = before | dict(zip(names, places, strict=True))
        return loop

    def _iteration(
        self, node: ast.For | ast.While, loop: _Loop, head: Callable[[_Loop], bool]
    ) -> list[Statement]:
        self._loops.append(loop)
        self._builder.loop_depth += 1
        with self._builder.writing([]) as body:
            if head(loop) and self._block(node.body):
                loop.exits.append(_Exit(body, self._value.variables, None))
        self._builder.loop_depth -= 1
        self._loops.pop()
        self._move_to(node.lineno)
        return body

    def _parallel(self, node: ast.For, items: Parallel) -> None:
        builder, own = self._builder, assigned_in(node)
        before = self._value.variables | dict.fromkeys(own, MISSING)
        self._value.per_iteration |= own
        outer, is_outermost = (builder.grid, builder.parallel_start), not builder.loop_depth
        builder.parallel_start = builder.mark()
        indices = tuple(builder.variable("int64", "i") for _ in items.extents)
        builder.extents |= dict(zip(indices, items.extents, strict=True))
        if is_outermost:
            builder.grid, builder.grid_start = indices, builder.parallel_start
        elif builder.grid is None:
            builder.serial[builder.where] = "it is inside another loop"

        def head(loop: _Loop) -> bool:
            self._assign(node.target, tuple(Number(index, int) for index in indices))
            return True

        self._value.variables, loop = dict(before), _Loop(None, builder.name("continue"))
        body = _closed(loop, self._iteration(node, loop, head))
        self._value.variables, (builder.grid, builder.parallel_start) = before, outer
        if is_outermost:
            builder.body.append(
                Grid(builder.name("grid"), body, indices, items.extents, builder.where)
            )
        else:
            builder.body += nested_loops(indices, items.extents, body)


def _closed(loop: _Loop, body: list[Statement]) -> list[Statement]:
    for way in loop.exits:
        if way.label is not None:
            way.body.append(Leave(way.label))
    return [Block(loop.next, body)]
