"""ONNX Runtime's errors. Each that is raised is also the error that opdock itself would raise."""

import functools
from typing import Any

from opdock_core import ArgumentError, KernelError, NoKernelError, OpdockError
from opdock_graph import ModelError

InvalidArgument = ArgumentError


class Fail(OpdockError):
    """A model cannot be loaded or run, or its run was terminated."""


class NoSuchFile(OpdockError):
    """The model's path leads nowhere."""


class InvalidProtobuf(OpdockError):
    """The file is not an ONNX model, or is cut short."""


class InvalidGraph(OpdockError):
    """The model breaks ONNX's rules."""


class NotImplemented(OpdockError):
    """Nothing can run one of the model's nodes."""


class RuntimeException(OpdockError):
    """A node failed while it ran."""


class ModelLoadCanceled(OpdockError):
    """The options' flag for cancelling the load was set."""


class DeviceReset(OpdockError):
    """Never raised. Programs name it."""


class EPFail(OpdockError):
    """Never raised, since a run is never tried again on another provider."""


class EngineError(OpdockError):
    """Never raised. Programs name it."""


class ModelLoaded(OpdockError):
    """Never raised. Programs name it."""


class ModelRequiresCompilation(OpdockError):
    """Never raised. Programs name it."""


class NoModel(OpdockError):
    """Never raised. Programs name it."""


class NotFound(OpdockError):
    """Never raised. Programs name it."""


def of_loading(error: OpdockError, model: str | bytes) -> Exception:
    """Return the error for a model that cannot be read.

    Which of its classes ONNX Runtime raises for a bad graph depends on which of its checks comes
    first, so the error is all those that it may be.
    """
    from opdock_graph.files import parse_proto

    if not isinstance(error, ModelError):
        return also(error, Fail)
    try:
        parse_proto(model)
    except ModelError as first:
        is_absent = isinstance(first.__cause__, FileNotFoundError | NotADirectoryError)
        return also(error, NoSuchFile if is_absent else InvalidProtobuf)
    return also(error, InvalidGraph, Fail, InvalidArgument)


def of_planning(error: OpdockError) -> Exception:
    """Return the error for a model that was read, but cannot be given a plan."""
    if "_is_combined" in vars(type(error)) or type(error) is ModelLoadCanceled:
        return error  # It comes of the reading that the session asked for.
    if isinstance(error, NoKernelError):
        return also(error, NotImplemented, InvalidGraph, Fail)
    if isinstance(error, ModelError):
        return also(error, InvalidGraph, Fail)
    return also(error, Fail)


def of_running(error: OpdockError) -> Exception:
    """Return the error for a run that failed. ONNX Runtime's kernels each choose their own."""
    if type(error) is Fail:
        return error
    if isinstance(error, NoKernelError):
        return also(error, NotImplemented, Fail)
    if isinstance(error, KernelError) and isinstance(error, IndexError):
        return also(error, InvalidArgument, Fail)
    if isinstance(error, KernelError | ModelError) and isinstance(error, ValueError):
        return also(error, Fail, RuntimeException, InvalidArgument)
    if isinstance(error, InvalidArgument):
        return also(error, InvalidArgument)
    return also(error, Fail, RuntimeException)


def misuse(message: str) -> Exception:
    """Return the error for a bad use of values and bindings, where ONNX Runtime has no class."""
    return also(ArgumentError(message), RuntimeError)


def also(error: Exception, *classes: type[Exception]) -> Exception:
    """Return an error like this one that is also of these classes, and has the first one's name."""
    made = _rebuild((*classes, *_importable(type(error))), error.args)
    vars(made).update(vars(error))
    made.__cause__ = error.__cause__
    return made.with_traceback(error.__traceback__)


def _importable(kind: type) -> tuple[type, ...]:
    """A class that was made at run time cannot be pickled, but its bases can."""
    is_made = "_is_combined" in vars(kind) or KernelError in kind.__bases__
    return kind.__bases__ if is_made else (kind,)


def _rebuild(classes: tuple[type, ...], arguments: tuple[Any, ...]) -> Exception:
    return _combined(classes)(*arguments)


@functools.cache
def _combined(classes: tuple[type, ...]) -> type[Exception]:
    distinct = dict.fromkeys(classes)
    bases = tuple(a for a in distinct if not any(b is not a and issubclass(b, a) for b in distinct))
    members = {
        "__module__": __name__,
        "__str__": Exception.__str__,
        "__reduce__": lambda self: (_rebuild, (classes, self.args), vars(self)),
        "_is_combined": True,
    }
    name = "InvalidArgument" if classes[0] is InvalidArgument else classes[0].__name__
    return type(name, bases, members)
