"""Hold a random kernel to the same source, run as plain Python."""

import linecache
import math
import re

import attrs
import numpy as np

import opdock
from opdock import as_dtype
from random_kernels.expressions import Table
from random_kernels.programs import INEXACT, RISKY, RandomKernel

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


def cases_of(made):
    """Yield two calls with the same layouts. One fills some vectors, and the other none."""
    random, python = np.random.default_rng(made.seed), defined(made, plain=True)
    layouts = random.choice([*_LAYOUTS, *["plain"] * 7], len(made.parameters))
    views = [
        _LAYOUTS[layout][1] if isinstance(x, Table) else None
        for x, layout in zip(made.parameters, layouts, strict=True)
    ]
    for low, high in ((17, 41), (2, 8)):
        sizes = {"n": random.integers(low, high), "m": random.integers(2, 4)}
        sizes["k"] = random.integers(2, 5)
        pairs = zip(made.parameters, layouts, strict=True)
        before = [_argument(random, x, sizes, layout) for x, layout in pairs]
        after = [x.copy() if view else x for x, view in zip(before, views, strict=True)]
        try:
            with np.errstate(all="ignore"):
                python(*_viewed(after, views))
        except IndexError:
            after = None
        yield Case(before, views, after)


def _viewed(arguments, views):
    return [view(x) if view else x for x, view in zip(arguments, views, strict=True)]


def placed(case, place):
    """Return the bases, each made by `place`, and the arguments that view them."""
    bases = [place(x) if view else x for x, view in zip(case.before, case.views, strict=True)]
    return bases, _viewed(bases, case.views)


def check_case(made, case, run, place, fetch=np.asarray):
    """Whole bases are compared, so a write between the elements of a view shows too."""
    bases, arguments = placed(case, place)
    try:
        run(*arguments)
        found = [fetch(x) if view else x for x, view in zip(bases, case.views, strict=True)]
    except IndexError as error:
        assert case.after is None, f"Python ran to the end, but: {error}"
        lines = made.source.splitlines()
        line = lines[int(re.search(r"line (\d+)", str(error))[1]) - 1]
        assert line.endswith(RISKY), error
        return
    assert case.after is not None, "Python raised IndexError"
    for parameter, actual, expected in zip(made.parameters, found, case.after, strict=True):
        if isinstance(parameter, Table):
            _assert_same(parameter.name, actual, expected)


def _assert_same(name, actual, expected):
    if name.startswith(INEXACT):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-37, err_msg=name)
        return
    if "float" in expected.dtype.name:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        signs = (np.signbit(x) & ~np.isnan(x) for x in (actual, expected))
        np.testing.assert_array_equal(actual, expected, name)
        actual, expected = signs
    np.testing.assert_array_equal(actual, expected, name)


def check_kernel(seed, runs):
    """`runs(kernel)` yields a name and the last arguments of `check_case`, for each way to run."""
    made = RandomKernel(seed)
    cases, way = list(cases_of(made)), "reading it"
    try:
        for way, *how in runs(defined(made)):  # noqa: B007
            for case in cases:
                check_case(made, case, *how)
    except Exception as error:
        numbered = (f"{n:3} {line}" for n, line in enumerate(made.source.splitlines(), 1))
        error.add_note("\n".join([f"Seed {seed}, {way}:", *numbered]))
        raise
