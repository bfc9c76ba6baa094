"""Random kernels, as source. No iteration of a parallel loop touches what another writes."""

import itertools
import random

import attrs

from random_kernels.expressions import (
    INTEGERS,
    NUMBERS,
    Function,
    Scope,
    Table,
    Variable,
    call,
    cast,
    condition,
    constant,
    element,
    index,
    value,
)

#: Marks a line that may index out of range.
RISKY = "  # may fault"
#: The output that holds what `math` computes. It is rounded otherwise than in Python.
INEXACT = "inexact"
#: Each function, and the least that it is given.
_MATH = dict.fromkeys(("exp", "expm1", "sin", "cos", "tanh", "erf", "atan"), -9)
_MATH |= {"log": 0.125, "log1p": -0.5}
_STORED = {"int": "int64", "float": "float64"}
_HEAD = ["WIDTH, SCALE = 5, 0.75", ""]


@attrs.frozen
class Place:
    """Where a statement stands."""

    depth: int
    #: The statements that may end a body here.
    exits: tuple = ()
    #: What the function returns, unless it is the kernel.
    results: tuple | None = None
    is_parallel: bool = False

    def inside(self, *exits):
        return attrs.evolve(self, depth=self.depth - 1, exits=exits or self.exits)


def indented(lines):
    return [f"    {line}" for line in lines]


class RandomKernel:
    """`source` defines `kernel`, which takes `parameters`."""

    def __init__(self, seed):
        self.seed = seed
        self.chance = chance = random.Random(seed)
        self._numbers = itertools.count()
        rare = chance.sample([*NUMBERS, "bfloat16", "bool", "float"], 2)
        scope = Scope(
            chance, ("float32", "float32", "int", chance.choice(["int32", "int64"]), *rare)
        )
        inputs = [self._input(type) for type in (*scope.types[1:], scope.any_type())]
        numbers = [
            Variable(self._name("p"), scope.any_type(), uniform=True, assignable=False)
            for _ in range(chance.randrange(3))
        ]
        self.parameters = [Table("grid", "float32", tuple("nmk")), *inputs, *numbers]
        self._totals, self._inexact = [], None
        self._wants_fault = chance.random() < 0.3
        lines = [*_HEAD]
        for _ in range(chance.randrange(3)):
            function, text = self._function(scope, inputs)
            scope, lines = attrs.evolve(scope, functions=(*scope.functions, function)), lines + text
        scope, body = scope.plus(*self.parameters), []
        for _ in range(chance.choice([1, 1, 1, 2])):
            if chance.random() < 0.4:
                text, scope = self._serial(scope)
                body += text
            text, outputs = self._stage(scope)
            scope, body = (
                scope.plus(*(Table(y.name, y.type, y.sizes) for y in outputs)),
                body + text,
            )
        head = f"def kernel({', '.join(x.name for x in self.parameters)}):"
        self.source = "\n".join([*lines, "@jit", head, *indented(body), ""])

    def _name(self, letter):
        return f"{letter}{next(self._numbers)}"

    def _input(self, type):
        sizes = self.chance.choices("nnmk", k=self.chance.choice([1, 1, 2, 2, 3]))
        return Table(self._name("x"), _STORED.get(type, type), tuple(sizes))

    def _function(self, scope, inputs):
        chance, name = self.chance, self._name("f")
        numbers = [Variable(self._name("a"), scope.any_type()) for _ in range(chance.randint(1, 2))]
        # A function that calls this one has the same arrays, under the same names.
        tables = inputs[:2]
        results = tuple(scope.any_type() for _ in range(chance.choice([1, 1, 2])))
        lines, scope = self._block(scope.plus(*tables, *numbers), Place(2, (), results), 2)
        head = f"def {name}({', '.join(x.name for x in (*tables, *numbers))}):"
        text = ["@jit", head, *indented([*lines, self._return(scope, results)]), ""]
        return Function(name, (*tables, *(x.type for x in numbers)), results), text

    def _return(self, scope, results):
        return f"return {', '.join(self._bounded(scope, type, 2) for type in results)}"

    def _bounded(self, scope, type, depth):
        return value(scope, type, depth) + " % 211" * (type == "int")

    def _serial(self, scope):
        """Code outside any parallel loop. The loops that follow may only read what it leaves."""
        lines, scope = self._block(scope, Place(1), self.chance.randint(1, 3))
        if self.chance.random() < 0.3:
            lines += [f"if {condition(scope, 0)} and {condition(scope, 0)}:", "    return"]
        variables = (attrs.evolve(x, uniform=True, assignable=False) for x in scope.variables)
        tables = (attrs.evolve(x, writable=False) for x in scope.tables)
        return lines, attrs.evolve(scope, variables=tuple(variables), tables=tuple(tables))

    def _stage(self, scope):
        chance = self.chance
        sizes = chance.choice(["n", "n", "nm", "mn", "mn", "kmn"])
        indices = [Variable(self._name("i"), "int", False, size, False) for size in sizes]
        outputs = [self._output(self._name("y"), type, indices) for type in _stored(scope.types)]
        self._totals = [
            Table(
                self._name("total"), chance.choice(["float32", "float64", *INTEGERS[2:4]]), ("k",)
            )
        ]
        self._totals.append(Table(self._name("total"), chance.choice(INTEGERS[6:]), ("m", "k")))
        self._inexact = self._output(self._name(INEXACT), "float64", indices)
        self.parameters += [attrs.evolve(x, writable=True) for x in self._totals]
        self.parameters += [*outputs, self._inexact]
        scope = scope.plus(*indices, *outputs)
        lines, scope = self._block(
            scope, Place(3, ("continue",), is_parallel=True), chance.randint(3, 6)
        )
        kept = [x for x in scope.variables if x.assignable]
        for x in kept:
            y = self._output(self._name("y"), _STORED.get(x.type, x.type), indices, slots=False)
            self.parameters.append(y)
            lines.append(f"{element(scope, y, 0)} = {x.name}")
        extents = ", ".join(f"grid.shape[{'nmk'.index(size)}]" for size in sizes)
        head = f"for ({', '.join(x.name for x in indices)},) in parallel({extents}):"
        return [head, *indented(lines)], outputs

    def _output(self, name, type, indices, slots=True):
        axes = [(x.below, x.name) for x in indices]
        if slots:
            axes.insert(self.chance.choice([0, len(axes) - 1, len(axes)]), ("k", None))
        if self.chance.random() < 0.2:
            self.chance.shuffle(axes)
        return Table(name, _STORED.get(type, type), *zip(*axes, strict=True), writable=True)

    def _block(self, scope, place, count):
        """Return statements, and the scope after them."""
        lines = []
        for _ in range(count):
            kinds = [self._declare] * 3 + [self._assign] * 4 + [self._store] * 3
            kinds += [self._allocate, self._unpack, self._view, self._accumulate]
            if place.depth:
                kinds += [self._branch] * 3 + [self._count] * 3 + [self._repeat, self._choose]
            if place.exits or place.results:
                kinds += [self._leave] * (1 if place.depth == 3 else 3)
            if place.is_parallel:
                kinds += [self._add, self._approximate] + [self._risk] * 3 * self._wants_fault
            text, *declared = self.chance.choice(kinds)(scope, place)
            lines, scope = lines + text, scope.plus(*declared)
        return lines, scope

    def _body(self, scope, place):
        """It ends with an effect, so that all that it computes may matter."""
        lines, scope = self._block(scope, place, self.chance.randint(0, 2))
        last = self.chance.choice([self._assign, self._store])
        return indented(lines + last(scope, place)[0])

    def _declare(self, scope, place):
        inner, type = scope.perhaps_uniform(), scope.any_type()
        x = Variable(self._name("v"), type, inner.uniform)
        return [f"{x.name} = {self._bounded(inner, type, 2)}"], x

    def _update(self, scope, target, type):
        if type not in ("int", "bool") and self.chance.random() < 0.6:
            return f"{target} {self.chance.choice('++-*')}= {value(scope, type, 2)}"
        if type == "int" and self.chance.random() < 0.5:
            return f"{target} += {self.chance.choice([1, 2, -1])}"
        return f"{target} = {self._bounded(scope, type, 2)}"

    def _assign(self, scope, place):
        if not (choices := [x for x in scope.variables if x.assignable]):
            return self._declare(scope, place)
        x = self.chance.choice(choices)
        return ([self._update(attrs.evolve(scope, uniform=x.uniform), x.name, x.type)],)

    def _unpack(self, scope, place):
        if functions := [f for f in scope.functions if len(f.results) == 2]:
            function = self.chance.choice(functions)
            a, b = (Variable(self._name("v"), type) for type in function.results)
            return [f"{a.name}, {b.name} = {call(scope, function, 1)}"], a, b
        choices = [x for x in scope.variables if x.assignable]
        pairs = [(a, b) for a, b in itertools.combinations(choices, 2) if a.type == b.type]
        if not pairs:
            return self._declare(scope, place)
        a, b = self.chance.choice(pairs)
        return ([f"{a.name}, {b.name} = {self._bounded(scope, b.type, 1)}, {a.name}"],)

    def _store(self, scope, place):
        if not (tables := [x for x in scope.tables if x.writable]):
            return self._assign(scope, place)
        table = self.chance.choice([*tables, tables[-1]])
        target = element(scope.perhaps_uniform(), table, 1)
        return ([self._update(scope.perhaps_uniform(0.1), target, table.type)],)

    def _allocate(self, scope, place):
        shape, type = self.chance.choice([(3,), (4,), (17,), (2, 3)]), scope.any_type()
        table = Table(self._name("s"), _STORED.get(type, type), shape, writable=True)
        dtype = "np.bool_" if type == "bool" else cast(table.type)
        return [
            f"{table.name} = np.zeros({shape[0] if len(shape) == 1 else shape}, {dtype})"
        ], table

    def _add(self, scope, place):
        """The terms of a sum of floats are small integers, so that their order does not matter."""
        table, inner = self.chance.choice(self._totals), scope.perhaps_uniform(0.2)
        term = f"{cast(table.type)}({value(inner, 'int', 1)} % 9)"
        term = term if "float" in table.type else value(inner, table.type, 1)
        at = element(scope.perhaps_uniform(), table, 1).removeprefix(f"{table.name}[")[:-1]
        forms = [f"np.add.at({table.name}, ({at},), {term})", f"{table.name}[{at}] += {term}"]
        return ([self.chance.choice(forms)],)

    def _approximate(self, scope, place):
        name, type = self.chance.choice(list(_MATH)), self.chance.choice(["float32", "float64"])
        x = f"min(max(np.{type}({_MATH[name]}), {value(scope, type, 1)}), np.{type}(9))"
        return ([f"{element(scope, self._inexact, 0)} = math.{name}({x})"],)

    def _risk(self, scope, place):
        """An index that is out of range in some iterations, which may not get this far."""
        self._wants_fault, chance = False, self.chance
        table, axis = chance.choice(scope.free_axes())
        size, t, x = table.size(axis), self._name("t"), Variable(self._name("v"), table.type)
        i = chance.choice([x.name for x in scope.variables if x.below is not None])
        at = chance.choice([i, f"{i} + 1", f"0 if {condition(scope, 0)} else BEFORE - {i}", t, t])
        target = element(scope, table, 0, **{f"axis{axis}": at})
        sides = chance.sample([x.name, target], 2) if table.writable else [x.name, target]
        access = " = ".join(sides) + RISKY
        if at == t:
            stop = f"{t} >= {size} - {chance.choice([0, 1])} and {condition(scope, 0)}"
            head = f"for {t} in range({size} + 2):"
            body = [f"if {chance.choice([stop, f'{t} >= {size}'])}:", "    break", access]
        else:
            head, body = f"if {condition(scope, 0)}:", [access]
        return [f"{x.name} = {constant(scope, x.type)}", head, *indented(body)], x

    def _view(self, scope, place):
        tables = [x for x in scope.tables if len(x.sizes) > 1 and not x.writable]
        if not tables:
            return self._declare(scope, place)
        table = self.chance.choice(tables)
        row = Table(self._name("r"), table.type, table.sizes[1:])
        return [f"{row.name} = {table.name}[{index(scope, table, 0, 1)}]"], row

    def _accumulate(self, scope, place):
        """A sum that starts as a Python number, and takes the type of its terms."""
        table, axis = self.chance.choice(scope.free_axes() or [(None, 0)])
        if table is None or table.type not in NUMBERS:
            return self._declare(scope, place)
        x, t = Variable(self._name("v"), table.type), self._name("t")
        term = element(scope, table, 0, **{f"axis{axis}": t})
        return [
            f"{x.name} = 0",
            f"for {t} in range({table.size(axis)}):",
            f"    {x.name} += {term}",
        ], x

    def _branch(self, scope, place):
        lines = []
        for word in self.chance.choice([["if"], ["if"], ["if", "else"], ["if", "elif", "else"]]):
            test = "" if word == "else" else f" {condition(scope.perhaps_uniform(), 1)}"
            lines += [f"{word}{test}:", *self._body(scope, place.inside())]
        return (lines,)

    def _choose(self, scope, place):
        """A variable that is first assigned in each of two branches."""
        x = Variable(self._name("v"), scope.any_type())
        a, b = (f"    {x.name} = {self._bounded(scope.perhaps_uniform(), x.type, 1)}" for _ in "ab")
        return [f"if {condition(scope.perhaps_uniform(), 1)}:", a, "else:", b], x

    def _leave(self, scope, place):
        exits = [*place.exits, *([self._return(scope, place.results)] if place.results else [])]
        effect = self._assign(scope, place)[0] * (self.chance.random() < 0.4)
        test = condition(scope.perhaps_uniform(0.25), 1)
        return ([f"if {test}:", *indented([*effect, self.chance.choice(exits)])],)

    def _count(self, scope, place):
        chance, inner, below = self.chance, scope.perhaps_uniform(0.2), None
        axes = [(x, n) for x, n in scope.free_axes() if x.sizes[n] not in ("n", 17)]
        if axes and chance.random() < 0.6:
            table, axis = chance.choice(axes)
            size, below, uniform = table.size(axis), table.sizes[axis], True
            bounds = chance.choice(
                [size] * 4 + [f"1, {size}", f"{size} - 1, -1, -1", f"0, {size}, 2"]
            )
        else:
            a, b, c = (value(inner, "int", 1) for _ in "abc")
            forms = [f"{a} % 5", f"{a} % 3, {b} % 6", f"{a} % 6, {b} % 3 - 2, -2"]
            forms += [f"{a} % 4, {b} % 8, {c} % 3 + 1", f"{value(inner, 'int32', 1)} % 4"]
            bounds, uniform = chance.choice(forms), inner.uniform
        t = Variable(self._name("t"), "int", uniform, below, assignable=False)
        body = self._body(scope.plus(t), place.inside("break", "continue"))
        values = chance.choice([f"range({bounds})"] * 6 + [f"reversed(range({bounds}))"])
        return ([f"for {t.name} in {values}:", *body],)

    def _repeat(self, scope, place):
        """It counts its turns first, so that it ends whatever its body does."""
        inner = scope.perhaps_uniform(0.2)
        turns = Variable(self._name("w"), "int", assignable=False)
        limit = f"{turns.name} < {value(inner, 'int', 1)} % 5"
        test = self.chance.choice([limit, f"{limit} and {condition(inner.plus(turns), 1)}", "True"])
        stop = [f"    if not {limit}:", "        break"] * (test == "True")
        body = self._body(scope.plus(turns), place.inside("break", "continue"))
        return [
            f"{turns.name} = 0",
            f"while {test}:",
            *stop,
            f"    {turns.name} += 1",
            *body,
        ], turns


def _stored(types):
    """Return the dtypes that store these types, each once, in a fixed order."""
    return sorted({_STORED.get(type, type) for type in types})
