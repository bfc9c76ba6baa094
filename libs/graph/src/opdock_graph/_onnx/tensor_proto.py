"""Read ONNX's tensors as read-only NumPy arrays."""

import math
from typing import Any

import numpy as np

from opdock_core import dtype_from_code
from opdock_core.planning import check_bytes
from opdock_graph._errors import ModelError
from opdock_graph._onnx.external_data import ModelFiles

# NumPy gives each of these a byte, where a file packs them.
_PACKED_BITS = {
    **dict.fromkeys(["int2", "uint2"], 2),
    **dict.fromkeys(["int4", "uint4", "float4_e2m1fn"], 4),
    **dict.fromkeys(["float6_e2m3fn", "float6_e3m2fn"], 6),
}
#: Where a tensor without `raw_data` has its elements, for the dtypes that are stored as numbers.
_NUMBER_FIELDS: dict[Any, str] = {
    np.float32: "float_data",
    np.float64: "double_data",
    np.int64: "int64_data",
    **dict.fromkeys([np.int32, np.int8, np.uint8, np.bool_], "int32_data"),
}


def is_packed(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _PACKED_BITS


def read_tensor(proto: Any, files: ModelFiles | None, data: Any = None) -> Any:
    """Read a TensorProto into an array.

    `data` is the tensor's `raw_data`, where that was read apart from it.
    """
    dtype = dtype_from_code(proto.data_type)
    if min(proto.dims, default=0) < 0:
        raise ValueError(f"the weight {proto.name!r} has the shape {list(proto.dims)}")
    if proto.data_location == proto.EXTERNAL:
        data = _external(proto, files, dtype)
    if data is None and dtype.hasobject:
        # ONNX's reader pads each string to the longest, and then drops the NULs that end one.
        texts = np.array([text.decode() for text in proto.string_data], object)
        return _frozen(texts.reshape(tuple(proto.dims)))
    if data is None:
        return _frozen(_inline(proto, dtype))
    if is_packed(dtype):
        inline = type(proto)(dims=proto.dims, data_type=proto.data_type, raw_data=bytes(data))
        return read_tensor(inline, None)
    return np.frombuffer(memoryview(data).toreadonly(), dtype).reshape(tuple(proto.dims))


def _inline(proto: Any, dtype: np.dtype[Any]) -> Any:
    """Only rare forms need ONNX's own reader, which is slow to import."""
    if dtype.type in _NUMBER_FIELDS and not proto.HasField("segment"):
        if proto.HasField("raw_data"):
            flat = np.frombuffer(proto.raw_data, dtype)
        else:
            flat = np.array(getattr(proto, _NUMBER_FIELDS[dtype.type])[:]).astype(dtype)
        if flat.size == math.prod(shape := proto.dims[:]):
            return flat.reshape(shape)
    from onnx import numpy_helper

    return numpy_helper.to_array(proto)


def _external(proto: Any, files: ModelFiles | None, dtype: np.dtype[Any]) -> memoryview:
    if files is None:
        raise ModelError(
            f"The weight {proto.name!r} is in a file beside the model. Pass the model's path."
        )
    entries = {entry.key: entry.value for entry in proto.external_data}
    nbytes = -(-math.prod(proto.dims) * _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)
    if int(entries.get("length", nbytes)) not in (0, nbytes):
        raise ValueError(f"the weight {proto.name!r} needs {nbytes} bytes, not {entries['length']}")
    return files.weight(proto.name, entries["location"], int(entries.get("offset", 0)), nbytes)


def read_sparse(proto: Any, files: ModelFiles | None) -> Any:
    values, indices = read_tensor(proto.values, files), read_tensor(proto.indices, files)
    name, shape = proto.values.name, list(proto.dims)
    flat = indices.ndim == 1
    if (
        min(shape, default=0) < 0
        or indices.dtype.kind not in "iu"
        or values.ndim != 1
        or indices.shape != ((len(values),) if flat else (len(values), len(shape)))
        or ((indices < 0) | (indices >= (math.prod(shape) if flat else proto.dims[:]))).any()
    ):
        raise ValueError(f"the sparse weight {name!r} has indices that do not fit it")
    check_bytes(math.prod(shape) * values.itemsize, f"The sparse weight {name!r}, made dense,")
    dense = np.full(tuple(proto.dims), "" if values.dtype == object else 0, values.dtype)
    if flat:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return _frozen(dense)


def _frozen(array: Any) -> Any:
    array.flags.writeable = False
    return array
