"""Offer the whole table on one device type."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Iterator, Set
from typing import Any, cast

import numpy as np

from opdock_array import _ops
from opdock_array._table import ENTRIES, Entry, Namespace, Prepared, only_as_declared
from opdock_core import (
    ArgumentError,
    Call,
    Registry,
    UnknownOperatorError,
    as_dtype,
    dtype_from_code,
)
from opdock_core.planning import newest_opset

#: The attributes with which ONNX's operators name the dtype of a result.
_DTYPE_CODES = ("dtype", "output_datatype", "output_dtype", "output_type", "to")


def register_kernels(
    registry: Registry,
    device_type: str,
    namespace: Namespace,
    *,
    engine: str,
    priority: int = 0,
    dtypes: Collection[Any] | None = None,
) -> None:
    """Register every operator of this library as `engine`, computed with `namespace`.

    No attribute of `namespace` is read until a kernel runs, so it may import its library lazily.
    If it has arrays of only some `dtypes`, calls that read or make any other are declined.
    """
    import pkgutil

    for family in pkgutil.iter_modules(_ops.__path__, f"{_ops.__name__}."):
        importlib.import_module(family.name)
    held = None if dtypes is None else frozenset(map(as_dtype, dtypes))
    _register(registry, device_type, namespace, ENTRIES, engine, priority, held)


def families_of(op: str) -> list[str]:
    """Return what `register_operator` needs to know of an operator, once all are registered."""
    return sorted({entry.family.rpartition(".")[2] for entry in ENTRIES if entry.op == op})


def register_operator(
    registry: Registry, device_type: str, op: str, families: Collection[str], *, engine: str
) -> None:
    """Register one operator on NumPy, and import no other family."""
    for family in families:
        importlib.import_module(f"{_ops.__name__}.{family}")
    _register(registry, device_type, np, [x for x in ENTRIES if x.op == op], engine, 0, None)


def _register(
    registry: Registry,
    device_type: str,
    namespace: Namespace,
    entries: Collection[Entry],
    engine: str,
    priority: int,
    held: Set[np.dtype[Any]] | None,
) -> None:
    for entry in entries:
        if entry.accepts is only_as_declared and _is_replaced(registry, entry.op):
            continue
        if namespace is np or not entry.host_only:
            registry.kernel(
                entry.op,
                device_type,
                engine=engine,
                priority=priority,
                dtypes=entry.dtypes,
                accepts=entry.accepts if held is None else _within(held, entry),
                opsets=entry.opsets,
                contiguous=False,
                reads_shapes=False,
            )(_bound(entry, namespace))


def _is_replaced(registry: Registry, op: str) -> bool:
    try:
        return not registry.schema(op).default
    except UnknownOperatorError:
        return False


class _Preparing(functools.partial[Prepared]):
    """A kernel that turns its attributes into tables once for each node, on the first run."""

    def __call__(self, x: Any, /, **attributes: Any) -> Any:
        return super().__call__(**attributes)(x)

    def __opdock_bind__(self, **attributes: Any) -> Prepared:
        prepared = functools.cache(functools.partial(self.func, *self.args, **attributes))
        return lambda x: prepared()(x)

    @property
    def __signature__(self) -> inspect.Signature:
        _, *attributes = inspect.signature(self.func).parameters.values()
        x = inspect.Parameter("x", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return inspect.Signature([x, *attributes])


def _bound(entry: Entry, namespace: Namespace) -> Callable[..., Any]:
    if entry.prepares:
        return _Preparing(entry.function, namespace)
    function: Any = functools.partial(entry.function, namespace)
    if namespace is np and entry.same_as is not None:
        # Core calls a ufunc with fewer checks, which counts for small arrays.
        signature, function = (
            inspect.signature(function),
            functools.partial(getattr(np, entry.same_as)),
        )
        function.__signature__ = signature
    # A plugin may declare any other operator anew, so only a standard one is sure to fit.
    function.__opdock_fits__ = newest_opset(entry.op.rpartition(".")[0]) is not None
    return cast(Callable[..., Any], function)


def _within(held: Set[np.dtype[Any]], entry: Entry) -> Callable[[Call], str | None]:
    def accepts(call: Call) -> str | None:
        for dtype in _dtypes_on_device(call):
            if dtype not in held:
                return f"has no arrays of {'strings' if dtype.hasobject else dtype.name}"
        return entry.accepts(call) if entry.accepts else None

    return accepts


def _dtypes_on_device(call: Call) -> Iterator[np.dtype[Any]]:
    for position, spec in enumerate(call.inputs):
        if spec is not None and spec.dtype is not None and not call.schema.input(position).host:
            yield spec.dtype
    for name, value in call.attributes.items():
        if name in _DTYPE_CODES and value:
            # The kernel reports a code that names no dtype.
            with contextlib.suppress(ArgumentError):
                yield dtype_from_code(value)
        elif name in ("value", "sparse_value") and isinstance(value, np.ndarray):
            yield as_dtype(value.dtype)
        elif name in ("value_string", "value_strings") and value is not None:
            yield as_dtype("string")
