"""Hold a random kernel to the same source, run as plain Python."""

import re

import numpy as np

from random_kernels.cases import defined, kernel_and_cases, viewed
from random_kernels.expressions import Table
from random_kernels.programs import INEXACT, RISKY


def placed(case, place):
    """Return the bases, each made by `place`, and the arguments that view them."""
    bases = [place(x) if view else x for x, view in zip(case.before, case.views, strict=True)]
    return bases, viewed(bases, case.views)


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
    made, cases = kernel_and_cases(seed)
    way = "reading it"
    try:
        for way, *how in runs(defined(made)):  # noqa: B007
            for case in cases:
                check_case(made, case, *how)
    except Exception as error:
        numbered = (f"{n:3} {line}" for n, line in enumerate(made.source.splitlines(), 1))
        error.add_note("\n".join([f"Seed {seed}, {way}:", *numbered]))
        raise
