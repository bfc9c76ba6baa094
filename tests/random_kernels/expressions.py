"""Random expressions of a given type, as source. Each has just one right value.

"int" and "float" are Python's own types, and the others NumPy's. A Python int is kept small, since
a kernel has 64 bits for it, and nothing divides one by zero or casts a float that does not fit.
"""

import random

import attrs
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
NUMBERS = [*INTEGERS, *FLOATS]
_RELATIONS = ["<", "<=", ">", ">=", "==", "!="]


@attrs.frozen
class Variable:
    name: str
    type: str
    #: Whether it is computed only from what all iterations of the parallel loop share.
    uniform: bool = False
    #: The size that it stays below, if it is a loop's index.
    below: str | int | None = None
    assignable: bool = True


@attrs.frozen
class Table:
    """An array. A size is a letter for an argument, and a number for a private array."""

    name: str
    type: str
    sizes: tuple
    #: For each axis, the only index that this iteration may use, or None.
    own: tuple = ()
    writable: bool = False

    def size(self, axis):
        size = self.sizes[axis]
        return str(size) if isinstance(size, int) else f"{self.name}.shape[{axis}]"


@attrs.frozen
class Function:
    name: str
    #: Each is a type, or a `Table`.
    parameters: tuple
    results: tuple


@attrs.frozen
class Scope:
    chance: random.Random
    #: The few types that this program prefers, so that its values meet each other.
    types: tuple
    variables: tuple = ()
    tables: tuple = ()
    functions: tuple = ()
    #: Whether to use only uniform values. A compiler for vector lanes treats those differently.
    uniform: bool = False

    def plus(self, *things):
        variables = tuple(x for x in things if isinstance(x, Variable))
        tables = tuple(x for x in things if isinstance(x, Table))
        return attrs.evolve(self, variables=self.variables + variables, tables=self.tables + tables)

    def perhaps_uniform(self, share=0.35):
        return attrs.evolve(self, uniform=self.uniform or self.chance.random() < share)

    def usable(self):
        return [x for x in self.variables if x.uniform or not self.uniform]

    def readable(self):
        return [x for x in self.tables if not (self.uniform and x.writable)]

    def free_axes(self):
        """Return each table and axis along which any index may be used."""
        return [
            (x, n) for x in self.tables for n in range(len(x.sizes)) if not (x.own and x.own[n])
        ]

    def any_type(self):
        return self.chance.choice(self.types if self.chance.random() < 0.85 else NUMBERS)


def cast(type):
    return type if type in ("int", "float", "bool", "bfloat16") else f"np.{type}"


def constant(scope, type):
    choice = scope.chance.choice
    if type == "bool":
        return choice(["True", "False"])
    if "int" in type:
        text = choice(["0", "1", "2", "3", "7", "100", "WIDTH", *["-1", "-5"] * (type[0] == "i")])
    else:
        text = choice(["0.0", "1.0", "0.5", "-2.25", "0.1", "-0.0", "3e4", "SCALE", "math.pi"])
    if type in ("int", "float"):
        return f"({text})" if text[0] == "-" else text
    return f"{cast(type)}({text})"


def index(scope, table, axis, depth):
    """Return an index that is in range."""
    if table.own and table.own[axis]:
        return table.own[axis]
    chance, size = scope.chance, table.size(axis)
    fitting = [x.name for x in scope.usable() if x.below == table.sizes[axis]]
    if fitting and chance.random() < 0.8:
        name = chance.choice(fitting)
        return chance.choice([name] * 5 + [f"{size} - 1 - {name}", f"{name} // 2"])
    if depth <= 0 or chance.random() < 0.3:
        return chance.choice(["0", "-1", f"{size} - 1", f"{size} // 2"])
    type = chance.choice(["int", "int", "int32", "int64", "uint8"])
    return f"{value(scope, type, depth - 1)} % {size}"


def element(scope, table, depth, **given):
    """`given` has indices for some axes, such as `axis0`."""
    axes = range(len(table.sizes))
    indices = (given.get(f"axis{n}") or index(scope, table, n, depth) for n in axes)
    return f"{table.name}[{', '.join(indices) or '()'}]"


def neighbour(scope, type=None):
    """Return a condition, and an element that is in range only where it holds. Or None."""
    places = [
        (table, axis, x.name)
        for table in scope.readable()
        for axis, size in enumerate(table.sizes)
        for x in scope.usable()
        if x.below == size and not any(table.own) and type in (None, table.type)
    ]
    if not places:
        return None
    table, axis, i = scope.chance.choice(places)
    at = scope.chance.choice([f"{i} + 1", f"{i} - 1", f"{i} + 5", f"2 * {i}", f"{i} - 9"])
    return f"0 <= {at} < {table.size(axis)}", element(scope, table, 0, **{f"axis{axis}": at})


def _leaf(scope, type, depth):
    chance = scope.chance
    names = [x.name for x in scope.usable() if x.type == type]
    if type == "int":
        names += [x.size(0) for x in scope.tables[:2] if x.sizes]
    tables = [x for x in scope.readable() if x.type == type]
    if tables and chance.random() < (0.5 if names else 0.9):
        return element(scope, chance.choice(tables), depth)
    if names and chance.random() < 0.85:
        return chance.choice(names[-4:] if chance.random() < 0.5 else names)
    return _converted(scope, type, 0) if chance.random() < 0.6 else constant(scope, type)


def _converted(scope, type, depth):
    present = sorted({x.type for x in (*scope.usable(), *scope.readable())} - {type})
    source = scope.chance.choice(present or ["int"]) if depth <= 0 else scope.any_type()
    x = value(scope, source, depth - 1) if present or depth > 0 else constant(scope, source)
    if source == "bfloat16" or (type == "bfloat16" and source != "float32"):
        x, source = f"np.float32({x})", "float32"
    if "float" in source and "int" in type:
        # `max` keeps its first argument unless the second is larger, so this drops NaN.
        low, high = (f"{cast(source)}({n})" for n in (0 if type[0] == "u" else -99, 99))
        x = f"min(max({low}, {x}), {high})"
        if type == "int":
            return f"{scope.chance.choice(['int', 'math.floor', 'math.ceil', 'round'])}({x})"
    elif (source == "int" and type in INTEGERS) or (type == "int" and source != "bool"):
        x = f"{x} % 100"
    return f"{cast(type)}({x})"


def _operands(scope, type, depth):
    """Return two operands that NumPy promotes to this type."""
    chance, other = scope.chance, scope.any_type()
    first = value(scope, type, depth)
    if type != "bfloat16" and chance.random() < 0.3:
        weak = "float" if "float" in type and chance.random() < 0.6 else "int"
        second = value(scope, weak, depth if chance.random() < 0.4 else 0)
        second = f"({second} % 100)" if "int" in type else second
    elif {type, other} <= set(NUMBERS) and np.result_type(type, other) == type:
        second = value(scope, other, depth)
    else:
        second = value(scope, type, depth)
    return chance.sample([first, second], 2)


def _of_python(scope, type, depth):
    chance, a, b = scope.chance, value(scope, type, depth), value(scope, type, depth)
    divisor = chance.choice(["3", "4", "(-3)", f"({value(scope, 'int', 0)} % 5 + 1)"])
    forms = [f"({a} + {b})", f"({a} - {b})", f"({a} // {divisor})", f"({a} % {divisor})"]
    if type == "int":
        bits = [f"({a} {sign} {b})" for sign in "&|^"]
        forms += [f"({a} * {b} % 101)", f"({a} * 3)", f"({a} >> 1)", chance.choice(bits)]
    else:
        forms += [f"({a} * {b})", f"({a} / {divisor})", f"({value(scope, 'int', depth)} / 4)"]
    return chance.choice(forms)


def _of_numpy(scope, type, depth):
    chance, signs = scope.chance, ["+", "-", "*"] * 3
    if type in INTEGERS:
        signs += ["//", "%", "&", "|", "^", "<<", ">>", "~", "**"]
    else:
        signs += ["/", "/", "//", "%", "sqrt", "of integers"] * (type != "bfloat16")
    match sign := chance.choice(signs):
        case "~":
            return f"(~{value(scope, type, depth)})"
        case "**":
            return f"({value(scope, type, depth)} ** {chance.choice([2, 3])})"
        case "sqrt":
            return f"{cast(type)}(math.sqrt(abs({value(scope, type, depth)})))"
        case "of integers":
            a, b = (value(scope, chance.choice(INTEGERS), depth) for _ in "ab")
            return f"{cast(type)}({a} / {b})"
    return "({} {sign} {})".format(*_operands(scope, type, depth), sign=sign)


def call(scope, function, depth):
    arguments = (
        x.name if isinstance(x, Table) else value(scope, x, depth) for x in function.parameters
    )
    return f"{function.name}({', '.join(arguments)})"


def value(scope, type, depth):
    """Return an expression that is safe to use as an operand."""
    chance = scope.chance
    if depth < 0:
        names = [x.name for x in scope.usable() if x.type == type]
        tables = [x for x in scope.readable() if x.type == type]
        if tables and not (names and chance.random() < 0.6):
            return element(scope, chance.choice(tables), 0)
        return chance.choice(names) if names else constant(scope, type)
    if depth == 0 or chance.random() < 0.15:
        return _leaf(scope, type, depth)
    if type == "bool":
        return condition(scope, depth)
    functions, draw = [f for f in scope.functions if f.results == (type,)], chance.random()
    if functions and chance.random() < 0.25:
        return call(scope, chance.choice(functions), depth - 1)
    if draw < 0.55:
        return (_of_python if type in ("int", "float") else _of_numpy)(scope, type, depth - 1)
    if draw < 0.67:
        return _converted(scope, type, depth)
    a = value(scope, type, depth - 1)
    if draw < 0.77 and (guarded := neighbour(scope, type)):
        return f"({guarded[1]} if {guarded[0]} else {a})"
    if draw < 0.85:
        return f"({a} if {condition(scope, depth - 1)} else {value(scope, type, depth - 1)})"
    if draw < 0.94:
        names = ["min", "max", *["np.minimum", "np.maximum"] * (type in INTEGERS)]
        return f"{chance.choice(names)}({a}, {value(scope, type, depth - 1)})"
    return chance.choice([f"abs({a})", f"(-{a})"])


def condition(scope, depth):
    chance, draw = scope.chance, scope.chance.random()
    if depth > 0 and draw < 0.3:
        a, b = (condition(scope.perhaps_uniform(0.2), depth - 1) for _ in "ab")
        return chance.choice([f"({a} and {b})", f"({a} or {b})", f"(not {a})", f"({a} != {b})"])
    if draw < 0.4 and (guarded := neighbour(scope)):
        return f"({guarded[0]} and np.float32({guarded[1]}) > 0)"
    if draw < 0.55:
        return f"({value(scope, 'int', depth)} % {chance.choice([2, 3, 7])} == 0)"
    if draw < 0.6:
        test = chance.choice(["isnan", "isinf", "isfinite"])
        return f"math.{test}({value(scope, chance.choice(FLOATS), depth)})"
    if (type := scope.any_type()) == "bool":
        return value(scope, "bool", -1)
    if type in ("int", "float"):
        a, b = value(scope, type, depth), value(scope, type, depth)
    else:
        a, b = _operands(scope, type, depth)
    return f"({a} {chance.choice(_RELATIONS)} {b})"
