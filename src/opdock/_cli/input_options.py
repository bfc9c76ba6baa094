"""Read the arrays that the `-i` options name."""

import os
from collections.abc import Sequence
from typing import Any

from opdock import ArgumentError, Graph, Value
from opdock._files.reading import Lone, by_input, listed, parse_arrays, read_bytes, restored


def read_inputs(options: Sequence[str], graph: Graph) -> tuple[dict[str, Any], list[str]]:
    """Return the arrays by name, and the files that they came from."""
    accepted = [*graph.inputs, *graph.overridable]
    feeds, paths = {}, []
    for option in options:
        name, path = _split(option, [value.name for value in accepted])
        paths.append(path)
        for key, array in _read(name, path, graph.inputs).items():
            if key in feeds:
                raise ArgumentError(f"The input {key!r} is given twice.")
            feeds[key] = array
    return restored(feeds, accepted), paths


def _split(option: str, names: list[str]) -> tuple[str | None, str]:
    """Both a name and a path may hold "="."""
    name = max((n for n in names if option.startswith(f"{n}=")), key=len, default=None)
    if name is None and "=" in option and not os.path.exists(option):
        name = option.partition("=")[0]
    path = option if name is None else option[len(name) + 1 :]
    # A shell leaves "~" alone after "=".
    return name, os.path.expanduser(path)


def _read(name: str | None, path: str, inputs: Sequence[Value]) -> dict[str, Any]:
    content = parse_arrays(read_bytes(path, path), path)
    if name is None:
        if (arrays := by_input(content, inputs)) is None:
            raise ArgumentError(
                f"Say which input {path} is, as -i NAME={path}. The model takes {listed(inputs)}."
            )
        return arrays
    if isinstance(content, Lone):
        return {name: content.array}
    if name in content or len(content) == 1:
        return {name: content[name] if name in content else next(iter(content.values()))}
    raise ArgumentError(f"{path} has no array {name!r}. It has {', '.join(content) or 'none'}.")
