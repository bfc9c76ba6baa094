"""What a program is told when it reaches for a part of ONNX Runtime that is not here."""

from typing import Any, NoReturn

from opdock_core import OpdockError

_BY_REMEDY = {
    "Register operators with opdock.registry, or install a plugin.": "register_custom_ops_library",
    "A device comes with an opdock plugin: pip install it.": """
        register_execution_provider_library unregister_execution_provider_library""",
    "Pass the original ONNX model. opdock keeps its compiled code in a cache of its own.": """
        ModelCompiler OrtCompileApiFlags OrtExternalInitializerInfo OrtEpContextData
        OrtEpContextDataBuffer set_ep_context_data_read_func clear_ep_context_data_read_func
        ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
        ModelPackageWriteMode""",
    "opdock has only dense tensors: make the model's sparse inputs dense.": """
        SparseTensor ort_value_from_sparse_tensor as_sparse_tensor sparse_coo_from_numpy
        sparse_csr_from_numpy""",
    "Work is queued on the device's current stream.": "OrtSyncStream create_sync_stream",
    "Pass providers=, or call add_provider().": "set_provider_selection_policy_delegate",
}
_REMEDIES = {name: remedy for remedy, names in _BY_REMEDY.items() for name in names.split()}


class NotOfferedError(OpdockError, AttributeError, NotImplementedError):
    """It is an `AttributeError`, so that a program can test for a feature with `hasattr`."""


def not_offered(name: str) -> NotOfferedError:
    remedy = _REMEDIES.get(name, "The page 'Coming from ONNX Runtime' lists what it does.")
    return NotOfferedError(f"opdock.ort does not offer {name}. {remedy}")


class _Refusing(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise not_offered(name)


class Partial(metaclass=_Refusing):
    """A class of ONNX Runtime's, which says what to do about any member that it lacks."""

    __slots__ = ()

    def __getattr__(self, name: str) -> NoReturn:
        raise not_offered(name)


class SparseTensor(Partial):
    """Has no instances. Programs name it in annotations, and test results against it."""

    def __init__(self, *arguments: Any) -> None:
        raise not_offered("SparseTensor")
