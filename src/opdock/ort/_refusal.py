"""What a program is told when it reaches for a part of ONNX Runtime that is not here."""

from opdock_core import OpdockError

_ON_DEVICE = "To keep arrays on a device, use opdock.Session and run(..., on_device=True)."
_REMEDIES = {
    **dict.fromkeys(("IOBinding", "io_binding", "run_with_iobinding"), _ON_DEVICE),
    **dict.fromkeys(("OrtValue", "run_with_ort_values"), _ON_DEVICE),
    "end_profiling": "Use opdock.Session and its profile().",
    "register_custom_ops_library": "Register operators with opdock.registry, or install a plugin.",
    "set_providers": "Make another InferenceSession.",
}


class NotOfferedError(OpdockError, AttributeError, NotImplementedError):
    """It is an `AttributeError`, so that a program can test for a feature with `hasattr`."""


def not_offered(name: str) -> NotOfferedError:
    remedy = _REMEDIES.get(name, "The page 'Coming from ONNX Runtime' lists what it does.")
    return NotOfferedError(f"opdock.ort does not offer {name}. {remedy}")
