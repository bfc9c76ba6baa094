"""Offer the whole table on one device type."""

import contextlib
import functools
import inspect
from collections.abc import Collection, Iterator, Set
from typing import Any

import numpy as np

from opdock_array._index import Row, rows
from opdock_array._table import Namespace, Prepared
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
_OF_TWO_ARRAYS = inspect.signature(lambda a, b: None)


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
    held = None if dtypes is None else frozenset(map(as_dtype, dtypes))
    _register(registry, device_type, namespace, rows(), engine, priority, held)


def has_kernel(op: str) -> bool:
    return any(row.op == op for row in rows())


def register_operator(registry: Registry, device_type: str, op: str, *, engine: str) -> None:
    """Register only this operator, on NumPy."""
    _register(registry, device_type, np, [row for row in rows() if row.op == op], engine, 0, None)


def _register(
    registry: Registry,
    device_type: str,
    namespace: Namespace,
    chosen: Collection[Row],
    engine: str,
    priority: int,
    held: Set[np.dtype[Any]] | None,
) -> None:
    for row in chosen:
        # No plugin can declare a standard operator anew.
        is_ours = newest_opset(row.op.rpartition(".")[0]) or not _is_replaced(registry, row.op)
        if (is_ours or not row.is_only_as_declared) and (namespace is np or not row.host_only):
            function = _function(row, namespace)
            function.__opdock_fits__ = bool(is_ours)
            registry.kernel(
                row.op,
                device_type,
                engine=engine,
                priority=priority,
                dtypes=row.dtypes,
                accepts=functools.partial(_accepts, row, held)
                if row.has_accepts or held is not None
                else None,
                opsets=row.opsets,
                contiguous=False,
                reads_shapes=False,
            )(function)


def _is_replaced(registry: Registry, op: str) -> bool:
    try:
        return not registry.schema(op).default
    except UnknownOperatorError:
        return False


class _Imported(functools.partial[Any]):
    """A kernel whose family is imported when its signature is read, which dispatch does first.

    From then on it is a plain `partial` of the entry's function.
    """

    row: Row

    @property
    def __signature__(self) -> inspect.Signature:
        function = self.row.entry().function
        self.__setstate__((function, self.args, None, vars(self)))  # type: ignore[attr-defined]
        _, *parameters = inspect.signature(function).parameters.values()
        return inspect.Signature(parameters)


class _Preparing(_Imported):
    """A kernel that turns its attributes into tables once for each node, on the first run."""

    def __call__(self, x: Any, /, **attributes: Any) -> Any:
        return super().__call__(**attributes)(x)

    def __opdock_bind__(self, **attributes: Any) -> Prepared:
        prepared = functools.cache(functools.partial(self.func, *self.args, **attributes))
        return lambda x: prepared()(x)

    @property
    def __signature__(self) -> inspect.Signature:
        x = inspect.Parameter("x", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return inspect.Signature([x, *super().__signature__.parameters.values()])


def _function(row: Row, namespace: Namespace) -> Any:
    if namespace is np and row.same_as is not None:
        # Core calls a ufunc with fewer checks, which counts for small arrays.
        bare: Any = functools.partial(getattr(np, row.same_as))
        bare.__signature__ = _OF_TWO_ARRAYS
        return bare
    kind = _Preparing if row.prepares else _Imported
    function = kind(lambda *given, **named: row.entry().function(*given, **named), namespace)
    function.row = row
    return function


def _accepts(row: Row, held: Set[np.dtype[Any]] | None, call: Call) -> str | None:
    if held is not None:
        for dtype in _dtypes_on_device(call):
            if dtype not in held:
                return f"has no arrays of {'strings' if dtype.hasobject else dtype.name}"
    accepts = row.entry().accepts
    return accepts(call) if accepts else None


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
