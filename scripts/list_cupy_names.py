"""Write cupy_names.json: the names that CuPy shares with NumPy, and the parameters that CuPy takes.

Usage, with CuPy installed (it needs no GPU): python scripts/list_cupy_names.py
"""

import inspect
import json
import operator
import re
from pathlib import Path

import cupy
import numpy as np

TABLE = Path(__file__).parents[1] / "libs/simulator/src/opdock_simulator/cupy_names.json"
OWNERS = ("fft", "lib", "lib.stride_tricks", "linalg", "ndarray", "random")
GENERATORS = ("random.Generator", "random.RandomState")


def parameters(thing):
    """The names of a function's parameters; None for anything else, or if it takes any."""
    if isinstance(thing, cupy.ufunc):
        return [f"x{i}" for i in range(thing.nin)] + ["out", "dtype", "casting"]
    if isinstance(thing, type) or not callable(thing):
        return None
    try:
        formals = inspect.signature(thing).parameters.values()
        texts = ["*" * (p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)) + p.name for p in formals]
    except ValueError:  # Cython puts the signature in the docstring.
        found = re.match(r"[\w.]+\((.*?)\)", thing.__doc__ or "")
        texts = [text.split("=")[0].split()[-1] for text in found[1].split(",")] if found else ["*"]
    if any(text.startswith("*") for text in texts):
        return None
    return [text for text in texts if text != "self"]


def shared(owner):
    ours, theirs = (operator.attrgetter(owner)(lib) if owner else lib for lib in (cupy, np))
    for name in sorted({*dir(ours)} & {*dir(theirs)}):
        thing, path = getattr(ours, name), f"{owner}.{name}".lstrip(".")
        if not name.startswith("_") and (path in OWNERS or not inspect.ismodule(thing)):
            yield path, parameters(thing)


def all_names():
    names = {"__version__": cupy.__version__}
    for owner in ("", *GENERATORS, *OWNERS):
        names.update(shared(owner))
    return names


if __name__ == "__main__":
    names = all_names()
    lines = [f"{json.dumps(name)}: {json.dumps(names[name])}" for name in sorted(names)]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
