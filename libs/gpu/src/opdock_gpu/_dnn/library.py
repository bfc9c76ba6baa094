"""What a plugin says of its vendor's library, and checked calls into that library."""

import contextlib
import ctypes
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from opdock_core.planning import signal_error
from opdock_gpu._dnn.problems import Problem, Shape
from opdock_kernel.classes import frozen


@frozen
class Api:
    """A C library whose functions share a prefix, and return a status that is 0 on success."""

    _prefix: str
    _functions: Mapping[str, Any]
    #: Gives the library's own words for a status.
    _explain: Callable[["Api", int], str]

    @classmethod
    def load(
        cls,
        paths: Iterable[str],
        prefix: str,
        signatures: Mapping[str, tuple[Any, Sequence[Any]]],
        explain: Callable[["Api", int], str],
    ) -> "Api":
        """Bind the first of `paths` that loads, or raise `OSError` with why none did.

        `signatures` gives the result and argument types of each function, named without `prefix`.
        """
        failures = []
        for path in paths:
            if os.path.dirname(path) and not os.path.exists(path):
                continue
            try:
                binary = ctypes.CDLL(path)
                functions = {name: binary[prefix + name] for name in signatures}
            except (OSError, AttributeError) as error:
                if signal_error():
                    raise
                failures.append(str(error))
                continue
            for name, function in functions.items():
                function.restype, function.argtypes = signatures[name]
            return cls(prefix, functions, explain)
        raise OSError("; ".join(dict.fromkeys(failures)) or "no such file")

    def unchecked(self, name: str, *arguments: Any) -> Any:
        """Call a function, and return its result for the caller to judge."""
        return self._functions[name](*arguments)

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function, and `check` the status that it returns."""
        self.check(name, self._functions[name](*arguments))

    def check(self, name: str, status: int) -> None:
        """Raise `RuntimeError`, with the library's own words, unless a function's status is 0."""
        if status:
            words = self._explain(self, status)
            raise RuntimeError(f"{self._prefix}{name} returned {status}: {words}")

    def create(self, kind: str, owner: contextlib.ExitStack) -> ctypes.c_void_p:
        """Call Create<kind>, and have `owner` call Destroy<kind>."""
        made = ctypes.c_void_p()
        self.call(f"Create{kind}", ctypes.byref(made))
        owner.callback(self.call, f"Destroy{kind}", made)
        return made

    @staticmethod
    def array(item_type: Any, values: Sequence[Any]) -> Any:
        """Return the values as a ctypes array of `item_type`."""
        return (item_type * len(values))(*values)

    @staticmethod
    def strides(shape: Shape) -> Shape:
        """Return the strides of a packed tensor, in elements."""
        return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@frozen
class Plan:
    """A problem, made ready to run."""

    #: Queues the work, given the addresses of the problem's tensors and then of the workspace.
    run: Callable[..., None]
    #: The bytes of workspace that it needs.
    workspace: int = 0


@frozen(kw_only=True)
class Library:
    """A vendor's DNN library. It must have the functions Create, Destroy and SetStream."""

    #: The name of the engine, such as "CUDNN".
    engine: str
    #: Other names that a caller may use for the engine.
    aliases: tuple[str, ...] = ()
    #: Loads the library, or raises `OSError`, with the remedy, if it is missing or too old.
    load: Callable[[], Api]
    #: For each type of problem, `planner(api, handle, problem, owner)`. The exit stack `owner` is
    #: closed when the plan is dropped.
    planners: Mapping[type, Callable[[Api, Any, Any, contextlib.ExitStack], Plan]]
    #: For each type of problem, the names of the dtypes that it takes.
    dtypes: Mapping[type, Collection[str]]
    #: Whether a convolution can pad the two ends of an axis by different amounts.
    pads_unevenly: bool
    #: Gives a reason to decline a problem, or None.
    refusal: Callable[[Problem], str | None] = lambda problem: None
    #: Says how its result can differ from the other engines', or None. Such a problem runs here
    #: only if the caller names the engine.
    deviation: Callable[[Problem], str | None] = lambda problem: None
    #: Whether its max pooling skips NaN, and starts from the lowest finite value.
    pools_finite_values: bool = False
