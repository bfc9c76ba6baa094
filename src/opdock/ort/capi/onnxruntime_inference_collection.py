"""The module in which ONNX Runtime defines its Python classes."""

from opdock.ort._adapters import AdapterFormat
from opdock.ort._binding import IOBinding
from opdock.ort._devices import OrtDevice
from opdock.ort._enums import OrtDeviceVendorId
from opdock.ort._refusal import SparseTensor
from opdock.ort._session import InferenceSession
from opdock.ort._session import InferenceSession as Session
from opdock.ort._values import OrtValue, copy_tensors

__all__ = [
    "AdapterFormat",
    "IOBinding",
    "InferenceSession",
    "OrtDevice",
    "OrtDeviceVendorId",
    "OrtValue",
    "Session",
    "SparseTensor",
    "copy_tensors",
    "get_ort_device_type",
]


def get_ort_device_type(device_type: str) -> int:
    """Return the kind of a type of device."""
    return OrtDevice.make(device_type, 0).device_type()
