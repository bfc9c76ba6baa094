"""Random nests of regular loops, in which a compiler may move checks and loads, or make tiles.

Their arrays have no sizes of their own. Each is cut to just what Python reaches, so a bound that is
wrong by one gives a false fault, or misses a true one.
"""

import itertools
import random

from random_kernels.expressions import Table
from random_kernels.programs import RISKY, indented

_TYPES = ["float32"] * 5 + ["float64", "float16", "int32", "int64", "uint8"]


class RandomNest:
    """`source` defines `kernel`. It takes `grid` for its shape, a small int `p`, and arrays."""

    def __init__(self, seed):
        self.seed, self._numbers = seed, itertools.count()
        self.chance = chance = random.Random(seed)
        self._type, self._indices = chance.choice(_TYPES), chance.choice([["i"], ["i"], ["j", "i"]])
        types = [self._type] * 3 + [chance.choice(["int8", "int32", "int64"])]
        self._inputs = [self._table("x", type, chance.choice([1, 2, 2])) for type in types]
        #: For each output, its indices. "{}" is the one that an iteration may choose.
        self._outputs = {}
        for _ in range(3):
            flat = "j * n + i" if "j" in self._indices else "i"
            forms = [[*self._indices, "{}"]] * 3 + [[*self._indices[:-1], "n - 1 - i", "{}"]]
            form = chance.choice([*forms, ["{}", flat], [flat, "{}"], [f"2 * ({flat})", "{}"]])
            self._outputs[self._table("y", self._type, len(form))] = form
        self.arrays = [*self._inputs, *self._outputs]
        self.parameters = [Table("grid", "bool", tuple("nmk")), None, *self.arrays]
        first = next(iter(self._outputs))
        scalar = f"np.{self._type}"
        body = [f"a, b = {scalar}(1), {scalar}(i)", f"s = np.ones(6, {scalar})"]
        for _ in range(chance.randint(1, 3)):
            body += self._loop([], 2) if chance.random() < 0.8 else self._statement([], 1)
        body.append(f"{first.name}[{', '.join(self._outputs[first]).format(0)}] += a + b + s[p]")
        grid = "for j, i in parallel(m, n):" if "j" in self._indices else "for (i,) in parallel(n):"
        lines = ["n, m, k = grid.shape", grid, *indented(x + RISKY * ("[" in x) for x in body)]
        head = f"def kernel(grid, p, {', '.join(x.name for x in self.arrays)}):"
        self.source = "\n".join(["@jit", head, *indented(lines), ""])

    def _table(self, letter, type, rank):
        return Table(f"{letter}{next(self._numbers)}", type, (None,) * rank)

    def _index(self, names):
        """It reads the first name, so it is no constant. It is seldom negative."""
        chance, t = self.chance, names[0]
        u = chance.choice([*names[1:], "p"])
        if chance.random() < 0.55:
            return t
        forms = [f"{t} + 1", f"{t} + {u}", f"2 * {t}", f"{t} * p + 1", f"{t} // 2", f"{t} % 3"]
        forms += [f"{t} * 3 + {u}", f"50 - {t}", f"{t} & 5"]
        forms += [f"max({t} - 2, 0)", f"min({t} + {u}, k)"]
        forms += [f"abs({t} - {u})", f"{t} + {u} - 1", f"({t} + {u}) >> 1", f"np.int32({t}) + 2"]
        return chance.choice(forms)

    def _input(self, loops):
        chance, table = self.chance, self.chance.choice(self._inputs)
        names = [*loops[::-1], *self._indices[::-1]]
        along, across = names if chance.random() < 0.7 else chance.sample(names, len(names)), ["i"]
        axes = [self._index(along)]
        if len(table.sizes) == 2:
            axes.insert(chance.random() < 0.3, self._index(chance.choice([across] * 3 + [names])))
        elif chance.random() < 0.3:
            axes = [f"i * k + {axes[0]}"]
        return f"np.{self._type}({table.name}[{', '.join(axes)}])"

    def _output(self, loops):
        table, form = self.chance.choice(list(self._outputs.items()))
        free = self._index(loops[::-1]) if loops and self.chance.random() < 0.8 else "p"
        return f"{table.name}[{', '.join(form).format(free)}]"

    def _private(self, loops):
        return f"s[{self.chance.choice([*(f'{t} % 6' for t in loops), '0', 'p', 'i % 6'])}]"

    def _value(self, loops):
        def operand():
            read = self.chance.choice([self._input] * 4 + [self._output] * 2 + [self._private])
            return read(loops) if self.chance.random() < 0.7 else self.chance.choice("ab")

        forms = ["{} + {}", "{} - {}", "max({}, {})", f"{{}} + {{}} * {self._input(loops)}", "{}"]
        return self.chance.choice(forms).format(operand(), operand())

    def _test(self, loops):
        t, u = self.chance.choices([*loops, *loops, "i"], k=2)
        forms = [f"{t} > 2", f"{t} < k - 1", f"{t} % 3 == 0", f"{t} + p <= {u}"]
        forms += ["p > 1", "i < n - 2"]
        return self.chance.choice([*forms, *[f"{self._input(loops)} > 1"] * 2])

    def _statement(self, loops, depth):
        chance, draw = self.chance, self.chance.random()
        if draw < 0.12 and depth:
            return [f"if {self._test(loops)}:", *indented(self._statement(loops, depth - 1))]
        if draw < 0.17 and loops:
            return [f"if {self._test(loops)}:", f"    {chance.choice(['break', 'continue'])}"]
        if draw < 0.32 and depth:
            return self._loop(loops, depth - 1)
        targets = [self._output(loops)] * 4 + ["a", "a", "b", self._private(loops)]
        return [f"{chance.choice(targets)} {chance.choice(['=', '+='])} {self._value(loops)}"]

    def _loop(self, loops, depth):
        """Only an outermost loop is long."""
        chance, t, u = self.chance, f"t{next(self._numbers)}", self.chance.choice([*loops, "i"])
        forms = ["m", "p", "3", f"{u}, {u} + 3", f"{u} % 4", f"max({u} - 2, 0), {u} + 1", "1, p"]
        if not loops:
            forms += ["k"] * 9 + ["1, k", "p, k", "16", "k - 1, -1, -1", "0, k, 2", "i"]
        body = [self._statement([*loops, t], depth) for _ in range(chance.randint(1, 3))]
        return [f"for {t} in range({chance.choice(forms)}):", *indented(itertools.chain(*body))]
