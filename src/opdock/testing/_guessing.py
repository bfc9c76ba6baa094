"""Make calls from a schema alone, and vary the calls that work."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

import attrs
import numpy as np

from opdock.testing._comparing import is_inexact
from opdock.testing._trial import LAYOUTS, Trial
from opdock_core import ArgumentError, Schema, Spec, as_dtype

_PREFERRED = ("float32", "float64", "float16", "int64", "int32", "bool")
_Shape = tuple[int, ...]
_ALIKE: tuple[_Shape, ...] = (
    *((3, 4), (2, 3, 4, 5), (5,), (), (1,), (4, 4), (2, 3, 4), (0,), (2, 0, 3), (0, 4)),
    # Whole vectors and tiles, and then some with a remainder.
    *((8, 64), (131,), (67, 129)),
)
#: The shape of the first input, and that of the others.
_UNALIKE: tuple[tuple[_Shape, _Shape], ...] = (
    *(((2, 3, 4), (4,)), ((3, 1), (1, 4)), ((3, 4), ()), ((), (3,)), ((2, 3, 4), (2, 1, 4))),
    *(((3, 4), (4, 5)), ((2, 3, 4), (4, 5)), ((35, 67), (67, 19))),
)
_GROWN, _MAX_GROWN_ELEMENTS = (67, 259), 1 << 17
_ATTRIBUTE_VALUES: dict[str, list[Any]] = {
    "float": [0.75, 2.0],
    "int": [1, 2, 0, -1],
    "bool": [True, False],
}


def is_standard(schema: Schema) -> bool:
    return schema.plugin == "opdock-core"


def dtypes_to_try(schema: Schema, declared: Collection[str] | None) -> list[str]:
    """Return the dtypes that the first input may have, the most usual first."""
    allowed = schema.types.get(schema.inputs[0].type) if schema.inputs else None
    stated = [set(names) for names in (allowed, declared) if names is not None]
    return _in_order(set.intersection(*stated) if stated else _PREFERRED)


def _in_order(names: Collection[str]) -> list[str]:
    tensors = sorted(set(names) - {"sequence", "map"})
    return [name for name in dict.fromkeys([*_PREFERRED, *tensors]) if name in tensors]


def guesses(schema: Schema, dtype: str) -> Iterator[Trial]:
    """Yield calls that may be valid. Whoever runs them finds out which are."""
    required = [a for a in schema.attributes.values() if a.required]
    if any(a.type not in _ATTRIBUTE_VALUES for a in required) or any(
        p.host for p in _needed(schema)
    ):
        return
    attributes = {a.name: _ATTRIBUTE_VALUES[a.type][0] for a in required}
    outputs = max((i + 1 for i, p in enumerate(schema.outputs) if not p.optional), default=1)
    counts = [len(_needed(schema))]
    if schema.inputs and schema.inputs[-1].variadic:
        counts.append(len(schema.inputs) + 1)
    elif not is_standard(schema):
        # ONNX's optional inputs have rules that no schema states, so its own cases supply those.
        counts.append(len(schema.inputs))
    for count in dict.fromkeys(counts):
        shapes = [(shape, shape) for shape in _ALIKE[: None if count else 1]]
        for seed, (first, others) in enumerate([*shapes, *_UNALIKE * (count > 1)]):
            random = np.random.default_rng(seed)
            inputs = tuple(
                _values(random, others if i else first, _dtype_of(schema, i, dtype))
                for i in range(count)
            )
            yield Trial(schema, inputs, attributes, outputs)


def _needed(schema: Schema) -> list[Any]:
    return [formal for formal in schema.inputs if not formal.optional]


def _dtype_of(schema: Schema, position: int, first: str) -> str:
    allowed = schema.types.get(schema.input(position).type)
    return first if allowed is None or first in allowed else [*_in_order(allowed), first][0]


def _values(random: np.random.Generator, shape: _Shape, dtype: str) -> Any:
    # Eighths are exact in narrow floats, and give ties. Zero is left for `variants` to add.
    eighths = random.integers(1, 25, shape) * random.choice([-1, 1], shape)
    return _cast(np.asarray(eighths / 8), dtype)


def _cast(x: Any, name: str) -> Any:
    """Keep the values small, and those of integers away from zero, by which one may divide."""
    if name == "string":
        return x.astype(str).astype(object)
    if "complex" not in name:
        x = x.real
    if name == "bool":
        return np.asarray(x > 0)
    dtype = as_dtype(name)
    if not is_inexact(dtype):
        whole = np.clip(np.ceil(np.abs(np.nan_to_num(x.astype(np.float64)))), 1, 7)
        x = np.where((x < 0) & (not name.startswith("u")), -whole, whole).astype(np.int64)
    return np.asarray(x).astype(dtype)


def first_dtype(trial: Trial) -> str | None:
    x = trial.inputs[0] if trial.inputs else None
    return Spec(x.dtype).type_name if isinstance(x, np.ndarray) else None


def retyped(trial: Trial, dtype: str) -> Trial | None:
    """Return the call with another dtype for the first input, and for those tied to it."""
    if first_dtype(trial) in (None, "string", dtype):
        return None
    schema, old = trial.schema, trial.inputs[0].dtype

    def is_tied(position: int, x: Any) -> bool:
        formal = schema.input(position)
        same = formal.type == schema.inputs[0].type or formal.type not in schema.types
        return isinstance(x, np.ndarray) and x.dtype == old and same

    try:
        inputs = [_cast(x, dtype) if is_tied(i, x) else x for i, x in enumerate(trial.inputs)]
    except (ArgumentError, TypeError, ValueError):
        return None
    return attrs.evolve(trial, inputs=tuple(inputs), promised=False)


def variants(trial: Trial, dtypes: list[str]) -> Iterator[Trial]:
    """Yield a working call again: with special values, strides, other attributes and dtypes."""
    trial = attrs.evolve(trial, promised=False)
    schema = trial.schema
    if trial.inputs and trial.is_data(0) and is_inexact((x := trial.inputs[0]).dtype) and x.size:
        for special in (np.nan, 0):
            changed = x.copy()
            changed.flat[x.size // 2] = special
            yield attrs.evolve(trial, inputs=(changed, *trial.inputs[1:]))
        if x.dtype == np.float32:
            large = np.asarray(x * np.float32(32))
            yield attrs.evolve(trial, inputs=(large, *trial.inputs[1:]), extreme=True)
    if any(map(trial.is_data, range(len(trial.inputs)))):
        yield from (attrs.evolve(trial, layout=layout) for layout in LAYOUTS)
    if not is_standard(schema):
        for name, attribute in schema.attributes.items():
            for value in _ATTRIBUTE_VALUES.get(attribute.type, ()):
                yield attrs.evolve(trial, attributes={**trial.attributes, name: value})
        for count in range(trial.outputs + 1, len(schema.outputs) + 1):
            yield attrs.evolve(trial, outputs=count)
    yield from filter(None, map(retyped, itertools.repeat(trial), dtypes))


def grown(trial: Trial) -> Iterator[Trial]:
    """Yield a working call again, with each of its sizes in turn grown past 64 and past 256.

    Axes of one size are taken to be tied, so they grow together. Where one array has that size
    twice, each of its axes is also tried alone. Elements are drawn from those that it had.
    """
    data = {at: x for at, x in enumerate(trial.inputs) if trial.is_data(at) and x.size}
    groups: dict[tuple[int, ...], list[tuple[int, int]]] = {}
    for at, x in data.items():
        for axis, size in enumerate(x.shape):
            for key in [(size,), (size, axis)][: 1 + (x.shape.count(size) > 1)]:
                groups.setdefault(key, []).append((at, axis))
    random = np.random.default_rng(0)
    for ((size, *_), axes), larger in itertools.product(groups.items(), _GROWN):
        shapes = {at: list(x.shape) for at, x in data.items()}
        for at, axis in axes:
            shapes[at][axis] = larger
        if size < larger and sum(map(math.prod, shapes.values())) <= _MAX_GROWN_ELEMENTS:
            inputs, picks = list(trial.inputs), random.integers(size, size=larger)
            for at, axis in axes:
                inputs[at] = inputs[at].take(picks, axis)
            yield attrs.evolve(trial, inputs=tuple(inputs), promised=False)
