"""The compiled forms of one kernel, and the way from a call to the one that fits it."""

import inspect
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from opdock_core import CPU, ArgumentError, DeviceOption, NoKernelError, as_dtype, registry
from opdock_core.planning import TARGET, Target
from opdock_kernel._arguments import ArgumentType, ArrayType, accept, check_written
from opdock_kernel._frontend import Translation, translate
from opdock_kernel._frontend.source import Dependency, watcher
from opdock_kernel._launch import Executable
from opdock_kernel._library_launches import LIBRARY_LAUNCHES, MAX_LAUNCHES, key_of
from opdock_kernel.classes import frozen

_MAX_SHORTCUTS = 8


@frozen
class _Launch:
    """A call whose arguments have been checked."""

    target: Target
    translation: Translation
    executable: Executable
    #: By parameter, without those that are None.
    arguments: dict[str, Any]


class Variants:
    """A kernel's executables, by device and argument types."""

    def __init__(self, function: types.FunctionType, lines: Sequence[str]) -> None:
        self._function, self._lines = function, lines
        self._forget()

    def _forget(self) -> None:
        self._signature = inspect.signature(self._function, follow_wrapped=False)
        self._names = tuple(self._signature.parameters)
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        self._arity = -1 if inspect.Parameter.KEYWORD_ONLY in kinds else len(self._names)
        self._compiled: dict[Hashable, tuple[Translation, Executable]] = {}
        self._shortcuts: dict[Hashable, Callable[[tuple[Any, ...]], bool]] = {}
        self._recent: tuple[Callable[[tuple[Any, ...]], bool], ...] = ()
        self._dependencies: dict[Hashable, Dependency] = {}
        self._is_fresh = watcher([])

    def _refresh(self) -> None:
        """Forget all code if a name that it was compiled from has been bound to something else."""
        try:
            if not self._is_fresh():
                self._forget()
        except (AttributeError, KeyError, ValueError):  # The name has been deleted.
            self._forget()

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        self._refresh()
        given = self._bind(args, kwargs) if kwargs or len(args) != self._arity else args
        for shortcut in self._recent:
            if shortcut(given):
                return None
        if all(x is None or isinstance(x, int | float) or _is_scalar(x) for x in given):
            return self._function(*args, **kwargs)
        launch = self._prepare(given)
        translation, target = launch.translation, launch.target
        arrays = {name: x for name, x in launch.arguments.items() if not _is_scalar(x)}
        check_written(self._function.__name__, arrays, translation.written, target)
        shared = [target.empty(shape, as_dtype(dtype)) for shape, dtype in translation.shared]
        if not shared:
            self._add_shortcut(launch.executable, given)
        with target.activated():
            launch.executable.launch([*launch.arguments.values(), *shared])
        return None

    def source(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        self._refresh()
        launch = self._prepare(self._bind(args, kwargs))
        with launch.target.activated():
            return launch.executable.source()

    def _bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        if not kwargs and len(args) < self._arity:
            defaults, missing = self._function.__defaults__ or (), self._arity - len(args)
            if missing <= len(defaults):
                return args + defaults[-missing:]
        elif len(args) <= self._arity and kwargs.keys() == {*self._names[len(args) :]}:
            return (*args, *[kwargs[name] for name in self._names[len(args) :]])
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self._function.__name__}{self._signature}: {error}.") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _prepare(self, given: tuple[Any, ...]) -> _Launch:
        kernel, target = self._function.__name__, TARGET.get() or registry.target(CPU)
        arguments: dict[str, Any] = {}
        kinds: list[ArgumentType] = []
        homes: dict[DeviceOption, str] = {}
        for name, value in zip(self._names, given, strict=True):
            accepted, kind, device = accept(f"The argument {name} of {kernel}", value, target)
            kinds.append(kind)
            if kind is not None:
                arguments[name] = accepted
            if isinstance(kind, ArrayType) and device is not None:
                homes.setdefault(device, name)
        if len(homes) > 1:
            places = " and ".join(f"{name} is on {device}" for device, name in homes.items())
            raise ArgumentError(
                f"{kernel} runs where its arrays are, but {places}. "
                "Move them to one device with opdock.to_device."
            )
        if (device := next(iter(homes), target.device)) != target.device:
            target = Target(target.snapshot, device, threads=target.threads)
        key = (target.driver, device, *kinds)
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = self._compile(kinds, target)
        return _Launch(target, *compiled, arguments)

    def _compile(
        self, kinds: Sequence[ArgumentType], target: Target
    ) -> tuple[Translation, Executable]:
        if (emit := getattr(target.driver, "emit_kernel", None)) is None:
            raise NoKernelError(
                f"{self._function.__name__} cannot run on {target.device}, whose Device has no "
                "emit_kernel method. Move the arrays to another device, or give this one an "
                "emitter: see opdock_kernel.emitting."
            )
        translation = translate(self._function, self._lines, kinds)
        with target.activated():
            executable = emit(translation.program)
        self._dependencies |= translation.dependencies
        self._is_fresh = watcher(self._dependencies.values())
        return translation, executable

    def _add_shortcut(self, executable: Executable, given: tuple[Any, ...]) -> None:
        key = (executable, *[(type(x), type(getattr(x, "dtype", None))) for x in given])
        shortcuts = dict(self._shortcuts)
        if (shortcut := shortcuts.pop(key, None)) is None:
            shortcut = executable.shortcut(given)
            if (
                shortcut is not None
                and hasattr(shortcut, "record")
                and (name := key_of(self._function))
            ):
                LIBRARY_LAUNCHES[name] = [shortcut, *LIBRARY_LAUNCHES.get(name, ())][:MAX_LAUNCHES]
        if shortcut is not None:
            self._shortcuts = dict([(key, shortcut), *shortcuts.items()][:_MAX_SHORTCUTS])
            self._recent = tuple(self._shortcuts.values())


def _is_scalar(value: Any) -> bool:
    return isinstance(value, np.generic)
