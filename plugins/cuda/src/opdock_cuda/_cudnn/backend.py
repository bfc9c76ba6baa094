"""Descriptors of cuDNN's graph API, which are all made and read in the same way."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_bool, c_double, c_float, c_int, c_int64, c_void_p
from typing import Any, TypeAlias

from opdock_cuda._cudnn import enums
from opdock_gpu.dnn import Api

#: For each attribute, the type of its elements and their values.
Settings: TypeAlias = Mapping[int, tuple[int, Sequence[Any]]]

C_TYPES: dict[int, Any] = {
    enums.TYPE_HANDLE: c_void_p,
    enums.TYPE_DATA_TYPE: c_int,
    enums.TYPE_BOOLEAN: c_bool,
    enums.TYPE_NAN_PROPOGATION: c_int,
    enums.TYPE_POINTWISE_MODE: c_int,
    enums.TYPE_INT64: c_int64,
    enums.TYPE_FLOAT: c_float,
    enums.TYPE_DOUBLE: c_double,
    enums.TYPE_VOID_PTR: c_void_p,
    enums.TYPE_CONVOLUTION_MODE: c_int,
    enums.TYPE_HEUR_MODE: c_int,
    enums.TYPE_NUMERICAL_NOTE: c_int,
    enums.TYPE_BACKEND_DESCRIPTOR: c_void_p,
}


def integers(*values: int) -> tuple[int, Sequence[int]]:
    return enums.TYPE_INT64, values


def link(*descriptors: c_void_p) -> tuple[int, Sequence[c_void_p]]:
    return enums.TYPE_BACKEND_DESCRIPTOR, descriptors


def draft(api: Api, owner: ExitStack, kind: int, settings: Settings) -> c_void_p:
    """Return a descriptor that is not finalised."""
    descriptor = c_void_p()
    api.call("BackendCreateDescriptor", kind, byref(descriptor))
    owner.callback(api.call, "BackendDestroyDescriptor", descriptor)
    for attribute, (element, values) in settings.items():
        array = api.array(C_TYPES[element], values)
        api.call("BackendSetAttribute", descriptor, attribute, element, len(values), array)
    return descriptor


def build(api: Api, owner: ExitStack, kind: int, settings: Settings) -> c_void_p:
    descriptor = draft(api, owner, kind, settings)
    api.call("BackendFinalize", descriptor)
    return descriptor


def try_build(api: Api, owner: ExitStack, kind: int, settings: Settings) -> c_void_p | None:
    """Like `build`, but give None for what cuDNN says that it does not support."""
    descriptor = draft(api, owner, kind, settings)
    status = api.unchecked("BackendFinalize", descriptor)
    # The thousands of a status are its category.
    if status // 1000 * 1000 == enums.STATUS_NOT_SUPPORTED:
        return None
    api.check("BackendFinalize", status)
    return descriptor


def count(api: Api, descriptor: c_void_p, attribute: int, element: int) -> int:
    found = c_int64()
    api.call("BackendGetAttribute", descriptor, attribute, element, 0, byref(found), None)
    return found.value


def read(api: Api, descriptor: c_void_p, attribute: int, element: int, most: int) -> list[Any]:
    return _fill(api, descriptor, attribute, element, [0] * most)


def read_links(
    api: Api, owner: ExitStack, descriptor: c_void_p, attribute: int, kind: int, most: int
) -> list[c_void_p]:
    """cuDNN returns descriptors by filling in empty ones."""
    blanks = [draft(api, owner, kind, {}) for _ in range(most)]
    return blanks[: len(_fill(api, descriptor, attribute, enums.TYPE_BACKEND_DESCRIPTOR, blanks))]


def _fill(
    api: Api, descriptor: c_void_p, attribute: int, element: int, slots: Sequence[Any]
) -> list[Any]:
    if not slots:
        return []
    array, found = api.array(C_TYPES[element], slots), c_int64()
    api.call("BackendGetAttribute", descriptor, attribute, element, len(slots), byref(found), array)
    return list(array[: found.value])
