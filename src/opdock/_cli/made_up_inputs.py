"""Make up a model's inputs from their dtypes and shapes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opdock import ArgumentError, KernelError, Value
from opdock_graph.inspecting import describe


def make_up(
    inputs: Sequence[Value], given: Mapping[str, Any], options: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the inputs that are not given, and the sizes that had to be taken as 1."""
    wanted = [value for value in inputs if value.name not in given]
    for value in wanted:
        if value.container:
            raise ArgumentError(
                f"The input {value.name!r} is a {value.container}. Use the Python interface."
            )
        if value.dtype is None or value.shape is None:
            raise ArgumentError(
                f"The input {value.name!r} is {describe(value)}, which is too little to make it up "
                "from. Give it with -i."
            )
    free = dict.fromkeys(size for v in wanted for size in _shape(v) if isinstance(size, str))
    sizes: dict[int | str, int] = {}
    for value in inputs:
        if value.name in given:
            sizes.update(zip(_shape(value), given[value.name].shape, strict=False))
    sizes.update(_size(option, list(free)) for option in options)
    random = np.random.default_rng(0)
    arrays = {
        v.name: _array(v, [sizes.get(n, 1) if isinstance(n, str) else n for n in _shape(v)], random)
        for v in wanted
    }
    return arrays, [name for name in free if name not in sizes]


@contextlib.contextmanager
def blaming(made_up: bool) -> Iterator[None]:
    """Say of a run that fails that its inputs were made up, if they were."""
    try:
        yield
    except KernelError as error:
        if not made_up:
            raise
        raise ArgumentError(
            f"{error}\nThe inputs were made up. Set their sizes with --dim, or give them with -i."
        ) from error


def _shape(value: Value) -> list[int | str]:
    """A size that has no name is called INPUT.AXIS."""
    return [f"{value.name}.{i}" if n is None else n for i, n in enumerate(value.shape or ())]


def _size(option: str, free: list[str]) -> tuple[str, int]:
    name, equals, size = option.rpartition("=")
    if not equals or not size.isdecimal():
        raise ArgumentError(f"--dim takes a name and a size, as in --dim batch=1, not {option!r}.")
    if name not in free:
        raise ArgumentError(
            f"No input that is made up has a size {name!r}. "
            f"Those that can be set are: {', '.join(map(repr, free)) or 'none'}."
        )
    return name, int(size)


def _array(value: Value, shape: list[int], random: np.random.Generator) -> Any:
    dtype = np.dtype(value.dtype)
    try:
        if dtype.hasobject:
            return np.full(shape, "text", dtype)
        if "float" in dtype.name:
            return random.random(shape, np.float32).astype(dtype, copy=False)
        # 1 is valid as an index, as a length and in a mask, where a random integer is not.
        return np.ones(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise ArgumentError(f"Cannot make up {value.name!r} with shape {shape}: {error}") from error
