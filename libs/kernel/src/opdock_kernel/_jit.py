"""`jit` and `parallel`. Defining a kernel imports nothing more: the rest waits for a call."""

import functools
import itertools
import linecache
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from opdock_core import ArgumentError
from opdock_kernel._library_launches import LIBRARY_LAUNCHES, key_of

if TYPE_CHECKING:
    from opdock_kernel._variants import Variants

#: The ids of their code, which are far quicker to hash than the code is.
_KERNELS: set[int] = set()
Observer: TypeAlias = Callable[[Any, tuple[Any, ...], dict[str, Any], Callable[[], Any]], Any]


class _Watch(threading.local):
    """What `opdock_kernel.observing` sets."""

    observer: Observer | None = None
    is_backwards = False


WATCH = _Watch()


class JitFunction:
    """A function in the kernel language. Calling it runs native code where its arrays are."""

    def __init__(self, function: types.FunctionType) -> None:
        functools.update_wrapper(self, function)
        #: The function as plain Python.
        self.py_func = function
        code = function.__code__
        if id(code) not in _KERNELS:
            _KERNELS.add(id(code))
            weakref.finalize(code, _KERNELS.discard, id(code))
        # Read now: the file may be edited before the first call, and a doctest's lines do not last.
        linecache.checkcache(code.co_filename)
        self.lines = linecache.getlines(code.co_filename, function.__globals__)
        self._variants: Variants | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if id(sys._getframe(1).f_code) in _KERNELS:
            # The caller is a `py_func`, which is plain Python all the way down.
            return self.py_func(*args, **kwargs)
        if self._variants is None and not kwargs and WATCH.observer is None:
            for launch in LIBRARY_LAUNCHES.get(self._key, ()):
                if launch(args):
                    return None
        call = (self._variants or self._start()).call
        if (observer := WATCH.observer) is not None:
            return observer(self.py_func, args, kwargs, functools.partial(call, args, kwargs))
        return call(args, kwargs)

    @functools.cached_property
    def _key(self) -> str:
        return key_of(self.py_func) or ""

    def generated_code(self, *args: Any, **kwargs: Any) -> str:
        """Return the code that a call with these arguments would run, in the device's language."""
        return (self._variants or self._start()).source(args, kwargs)

    def _start(self) -> "Variants":
        from opdock_kernel._variants import Variants

        self._variants = Variants(self.py_func, self.lines)
        return self._variants

    def __reduce__(self) -> Any:
        return self.py_func.__qualname__

    def __repr__(self) -> str:
        return f"<opdock.jit {self.py_func.__qualname__}>"


def jit(function: Callable[..., Any]) -> JitFunction:
    """Make a Python function into a kernel, which runs natively where its arrays are.

    It takes arrays and numbers, and writes its results to arrays. It is compiled on the first call
    with each set of dtypes and ranks. `.py_func` is the function as it was written, and
    `.generated_code(*arguments)` returns what the device runs.
    """
    if isinstance(function, JitFunction):
        return function
    if not isinstance(function, types.FunctionType) or function.__code__.co_name == "<lambda>":
        raise ArgumentError(f"opdock.jit takes a function written with def, not {function!r}.")
    return JitFunction(function)


def parallel(*extents: int) -> Iterator[tuple[int, ...]]:
    """Yield each tuple of indices below these extents, as `np.ndindex` does.

    In a kernel the iterations may run in any order or at once, so none may read what another
    writes. A lone argument may be a tuple, such as an array's shape.
    """
    if len(extents) == 1 and isinstance(extents[0], tuple):
        extents = extents[0]
    return itertools.product(*(range(n)[:: -1 if WATCH.is_backwards else 1] for n in extents))
