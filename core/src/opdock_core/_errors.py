"""Every error that opdock raises. Each also subclasses the built-in that a caller would expect."""

import _signal  # type: ignore[import-not-found]  # `signal` is slow, and swallows a ValueError.
import contextlib
import functools
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self


class OpdockError(Exception):
    """The base of all of opdock's errors."""

    def __init__(self, *args: Any, **fields: Any) -> None:
        if (error := signal_error()) is not None:
            raise error  # No error of ours takes its place, whichever `except` has caught it.
        super().__init__(*args, **fields)


class UnknownOperatorError(OpdockError, AttributeError, LookupError):
    """No schema has this name, at this opset."""


class ArgumentError(OpdockError, TypeError, ValueError):
    """An argument does not fit the schema, the model or the function that it was given to."""


class RegistrationError(OpdockError, TypeError, ValueError):
    """An operator, kernel, device or allocator cannot be registered as it was written."""


class DeviceUnavailableError(OpdockError, RuntimeError):
    """A device has no plugin, no driver or no hardware."""


class NoKernelError(OpdockError, NotImplementedError):
    """Nothing on the device can run this call. Its fields are the parts of its message."""

    reasons: Sequence[str] = ()
    #: Each remedy by what it changes, such as "engine"; and by engine, why it did not serve.
    remedies: Mapping[str, str] = {}
    refusals: Mapping[str, str] = {}
    plugin_failures = ""
    #: The call and its device; or the whole text, where that is all that was given.
    problem = functools.cached_property(lambda self: str(self))

    def having(self, **fields: Any) -> Self:
        """Set these fields, and add them to the message."""
        vars(self).update(fields, problem=self.problem)
        self.args = (self.message(self.remedies),)
        return self

    def message(self, remedies: Mapping[str, str]) -> str:
        """Return the message as it reads with these remedies."""
        lines = self.problem, *self.reasons, " ".join(remedies.values())
        return "\n".join(filter(None, lines)) + self.plugin_failures


class AmbiguousKernelError(OpdockError, RuntimeError):
    """Two kernels tie for first place."""


class OutOfMemoryError(OpdockError, MemoryError):
    """The memory could not be had, or is more than OPDOCK_MAX_BYTES allows."""


class KernelError(OpdockError, RuntimeError):
    """A kernel failed, or broke its contract.

    Where the kernel raised a built-in such as `IndexError`, this is an instance of that too.
    """

    returned, fault = "", "error"  #: What a kernel that broke its contract gave, and in a word.

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self).__bases__[-1], str(self))


def bad_result(culprit: str, returned: str, fault: str = "error") -> KernelError:
    error = KernelError(f"{culprit} returned {returned}.")
    error.returned, error.fault = returned, fault
    return error


@functools.cache
def _kernel_error_class(builtin: type) -> type[KernelError]:
    if issubclass(KernelError, builtin):
        return KernelError
    members = {"__module__": KernelError.__module__, "__str__": Exception.__str__}
    return type("KernelError", (KernelError, builtin), members)


def _rebuild(builtin: type, message: str) -> KernelError:
    return _kernel_error_class(builtin)(message)


_KEPT_BUILTINS = (
    *(MemoryError, ZeroDivisionError, OverflowError, ArithmeticError),
    *(IndexError, KeyError, NotImplementedError, ImportError, ValueError, TypeError),
)


def kernel_error(culprit: str, cause: Exception) -> KernelError:
    """Make the error that tells a caller who raised `cause`, and can be caught like it."""
    builtin = next((kind for kind in _KEPT_BUILTINS if isinstance(cause, kind)), RuntimeError)
    builtin = OutOfMemoryError if builtin is MemoryError else builtin
    return _rebuild(builtin, f"{culprit} failed: {type(cause).__name__}: {cause}")


def signal_error() -> BaseException | None:
    """In an `except` block of opdock's, return what a signal's handler raised to get there."""
    error = sys.exception()
    while error is not None:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not frames or not frames[0].f_globals.get("__name__", "").startswith("opdock"):
            break
        if any(map(_is_handler, frames[1:], frames)):
            return error
        error = error.__context__
    return None


def _is_handler(frame: Any, caller: Any) -> bool:
    """A handler is passed its caller's frame. One that deletes that is known by its code."""
    given = (x for v in frame.f_locals.values() for x in (v if type(v) is tuple else [v]))
    codes = (getattr(_signal.getsignal(n), "__code__", None) for n in range(1, _signal.NSIG))
    return any(x is caller for x in given) or frame.f_code in codes


class suppress(contextlib.suppress):
    """As in `contextlib`, but what a signal's handler raises passes: TimeoutError is an OSError."""

    def __exit__(self, *details: Any) -> bool:
        return super().__exit__(*details) and signal_error() is None


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Return a sentence, with a space before it, that offers the nearest names; or nothing."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = [full for lower, full in by_lower.items() if lower.rpartition(".")[2] == name.lower()]
    near = near or [by_lower[m] for m in get_close_matches(name.lower(), by_lower, 3, likeness)]
    return f" Did you mean {either(map(repr, near))}?" if near else ""


def either(items: Iterable[str]) -> str:
    """Join alternatives as "a, b or c"."""
    *rest, last = items
    return f"{', '.join(rest)} or {last}" if rest else last
