"""The calls of a random kernel, and what plain Python makes of them."""

import linecache
import math

import attrs
import numpy as np

import opdock
from opdock import as_dtype
from random_kernels.expressions import Table
from random_kernels.nests import RandomNest
from random_kernels.programs import RandomKernel

#: Each gives the shape of a base, and from that base a view of the shape that was asked for.
_LAYOUTS = {
    "plain": (lambda shape: shape, lambda base: base),
    "transposed": (lambda shape: shape[::-1], lambda base: base.T),
    "reversed": (lambda shape: shape, lambda base: base[..., ::-1]),
    "stepped": (lambda shape: (*shape[:-1], 2 * shape[-1] - 1), lambda base: base[..., ::2]),
    "padded": (lambda shape: (*shape[:-1], shape[-1] + 3), lambda base: base[..., :-3]),
}


@attrs.frozen
class Case:
    """The arguments of one call, and what Python makes of them."""

    #: For an array, its base.
    before: list
    views: list
    #: None if Python raised IndexError.
    after: list | None


def defined(made, *, plain=False):
    """Return the kernel. Python counts a negative index from the end, so it gets a lower one."""
    name = f"<random kernel {made.seed}>"
    linecache.cache[name] = len(made.source), None, made.source.splitlines(True), name
    scope = {"math": math, "np": np, "bfloat16": as_dtype("bfloat16").type}
    if plain:
        scope |= {"jit": lambda function: function, "parallel": np.ndindex, "BEFORE": -1000}
    else:
        scope |= {"jit": opdock.jit, "parallel": opdock.parallel, "BEFORE": -1}
    exec(compile(made.source, name, "exec"), scope)
    return scope["kernel"]


def _values(random, type, shape):
    if type == "bool":
        return random.random(shape) < 0.5
    if "int" in type:
        limits, small = np.iinfo(type), random.integers(-4 * (type[0] == "i"), 9, shape)
        edges = random.choice(np.array([limits.min, limits.max, limits.max // 3], type), shape)
        return np.where(random.random(shape) < 0.05, edges, small.astype(type))
    edges = random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 6e4, 1.0, -3.0], shape)
    values = np.where(random.random(shape) < 0.08, edges, random.normal(0, 3, shape))
    return values.astype(as_dtype(type))


def _argument(random, parameter, sizes, layout):
    if not isinstance(parameter, Table):
        if parameter.type == "int":
            return int(random.integers(-5, 20))
        is_python = parameter.type in ("bool", "float")
        x = _values(
            random, parameter.type.replace("float", "float64") if is_python else parameter.type, ()
        )
        return x.item() if is_python else x[()]
    shape = _LAYOUTS[layout][0](tuple(sizes[size] for size in parameter.sizes))
    if parameter.name.startswith("total"):
        return random.integers(0, 9, shape).astype(parameter.type)
    return _values(random, parameter.type, shape)


def _cases_of(made):
    """Yield two calls with the same layouts. One fills some vectors, and the other none."""
    random, python = np.random.default_rng(made.seed), defined(made, plain=True)
    layouts = random.choice([*_LAYOUTS, *["plain"] * 7], len(made.parameters))
    views = [
        _LAYOUTS[layout][1] if isinstance(x, Table) else None
        for x, layout in zip(made.parameters, layouts, strict=True)
    ]
    for low, high in ((17, 41), (1, 8)):
        sizes = {"n": random.integers(low, high), "m": random.integers(2, 4 if low > 1 else 11)}
        sizes["k"] = random.integers(2, 5)
        pairs = zip(made.parameters, layouts, strict=True)
        before = [_argument(random, x, sizes, layout) for x, layout in pairs]
        after = [x.copy() if view else x for x, view in zip(before, views, strict=True)]
        try:
            with np.errstate(all="ignore"):
                python(*viewed(after, views))
        except IndexError:
            after = None
        yield Case(before, views, after)


class _Unbounded:
    """An array that grows to whatever index it is given."""

    def __init__(self, random, table):
        #: By index: what each element that was used held at first, and what it holds now.
        self.first, self.values = {}, {}
        self.shape = [1] * len(table.sizes)
        self._random, self._type = random, np.dtype(table.type).type

    def _reach(self, index):
        index = index if isinstance(index, tuple) else (index,)
        if min(index) < 0:
            raise IndexError(index)
        self.shape = [max(size, int(at) + 1) for size, at in zip(self.shape, index, strict=True)]
        if index not in self.first:
            self.first[index] = self.values[index] = self._type(self._random.integers(0, 4))
        return index

    def __getitem__(self, index):
        return self.values[self._reach(index)]

    def __setitem__(self, index, value):
        self.values[self._reach(index)] = value

    def base(self, values, layout, short_axis=None):
        shape = tuple(size - (axis == short_axis) for axis, size in enumerate(self.shape))
        base = np.full(_LAYOUTS[layout][0](shape), 9, self._type)
        view = _LAYOUTS[layout][1](base)
        for index, value in values.items():
            if short_axis is None or index[short_axis] < shape[short_axis]:
                view[index] = value
        return base


def _cases_of_nest(made):
    """Yield calls whose arrays just fit, and after each, some where one array is short by one."""
    random, python = np.random.default_rng(made.seed), defined(made, plain=True)
    layouts = random.choice([*_LAYOUTS, *["plain"] * 15], len(made.arrays))
    views = [_LAYOUTS["plain"][1], None, *(_LAYOUTS[layout][1] for layout in layouts)]
    for least, most in (([16, 1, 16], [38, 3, 38]), ([1, 1, 1], [19, 4, 9])):
        fixed = [np.zeros(random.integers(least, most), bool), int(random.integers(0, 5))]
        arrays = [_Unbounded(random, table) for table in made.arrays]
        pairs = list(zip(arrays, layouts, strict=True))
        try:
            with np.errstate(all="ignore"):
                python(*fixed, *arrays)
            after = fixed + [x.base(x.values, layout) for x, layout in pairs]
        except IndexError:
            after = None
        before = fixed + [x.base(x.first, layout) for x, layout in pairs]
        yield Case(before, views, after)
        axes = [(n, a) for n, x in enumerate(arrays) for a, size in enumerate(x.shape) if size > 2]
        for n, axis in random.permutation(axes)[:6]:
            short = arrays[n].base(arrays[n].first, layouts[n], axis)
            yield Case([*before[: 2 + n], short, *before[3 + n :]], views, None)


def kernel_and_cases(seed):
    """Every third seed gives a nest of regular loops."""
    if seed % 3 == 2:
        return (nest := RandomNest(seed)), list(_cases_of_nest(nest))
    return (made := RandomKernel(seed)), list(_cases_of(made))


def viewed(arguments, views):
    return [view(x) if view else x for x, view in zip(arguments, views, strict=True)]
