"""The registry: where operators, kernels, devices and allocators are added and looked up."""

import contextlib
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from opdock_core._calls import listing
from opdock_core._calls.operation import BodyRunner
from opdock_core._calls.target import DEFAULT, Target, engine_names
from opdock_core._device import CPU, CUDA, HIP, Device, DeviceOption, DeviceType, device_type_name
from opdock_core._device.allocator import Allocator, AllocatorEntry, Wrapper
from opdock_core._eager import prepare_call
from opdock_core._eager.functional import Operators
from opdock_core._errors import RegistrationError, did_you_mean
from opdock_core._schemas.from_signature import Types, dtype_names, schema_from_function
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.standard import is_experimental, standard_names
from opdock_core._state.kernel import Body, Call, Kernel
from opdock_core._state.origin import clashes, note_origin, replaces
from opdock_core._state.plugins import Store
from opdock_core._state.snapshot import PluginInfo, Setting, Snapshot

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Registry:
    """Operators, and what can run them.

    A new one holds only the standard schemas. With `plugins=True` it also loads the installed
    plugins, when it is first used.
    """

    def __init__(self, *, plugins: bool = False) -> None:
        self._store = Store(self, discover=plugins)
        #: The operators of this registry as functions, like `opdock.Functional`.
        self.functional = Operators(self._store)

    def op(
        self,
        name: str,
        *,
        version: int = 1,
        outputs: str | Sequence[str] = ("Y",),
        types: Types | None = None,
        infer: Callable[..., Any] | None = None,
        side_effects: bool = False,
        default: bool = False,
        match: bool = False,
    ) -> Callable[[_Function], _Function]:
        """Declare an operator as `declare` does, with the function as its body.

        A body is made of `Functional` calls, and runs wherever no kernel accepts the call. Its
        arguments have `.dtype`, `.ndim` and `.shape`, but no data. It returns one value, or a
        tuple. If it takes the keyword `ctx`, `ctx.wanted` has a flag for each output asked for.
        With `match`, the body is also a `pattern`.
        """
        add = self._declaration(name, version, outputs, types, infer, side_effects, default, True)
        return (lambda function: self.pattern(name)(add(function))) if match else add

    def declare(
        self,
        name: str,
        *,
        version: int = 1,
        outputs: str | Sequence[str] = ("Y",),
        types: Types | None = None,
        infer: Callable[..., Any] | None = None,
        side_effects: bool = False,
        default: bool = False,
    ) -> Callable[[_Function], _Function]:
        """Declare an operator whose inputs and attributes are the function's signature.

        In `outputs`, "Mask?" is optional and "*Rest" variadic. `types` is either the dtypes that
        all inputs and outputs share, or maps each to its dtypes, to another that it must match,
        or to a type variable. `infer` takes a `Spec` for each input, and the attributes, and
        returns `(dtype, shape)`, or a list of those for several outputs. A `default` declaration
        gives way to another of the same version, whichever is made first.
        """
        return self._declaration(name, version, outputs, types, infer, side_effects, default, False)

    def _declaration(self, name: str, *given: Any) -> Callable[[_Function], _Function]:
        *details, has_body = given
        if callable(name):
            raise RegistrationError('Name the operator: @registry.op("acme.Swish").')

        def add(function: _Function) -> _Function:
            plugin = self._owner(function)
            schema = self._noted(schema_from_function(name, function, plugin, *details), function)
            body = Body(name, plugin, function) if has_body else None
            self._store.change(lambda state: _with_schema(state, schema, body))
            return function

        return add

    def body(
        self, op: str, *, uses: Collection[str] | None = None, default: bool = False
    ) -> Callable[[_Function], _Function]:
        """Give a body to the newest version of an operator that has none.

        `uses` names the operators that it calls, where its code does not show them. A `default`
        body gives way to another, whichever is added first.
        """

        def add(function: _Function) -> _Function:
            key = op, self._knowing(op).schema(op).version
            called = None if uses is None else frozenset(uses)
            body = Body(op, self._owner(function), function, called, default)
            self._insert("bodies", key, self._noted(body, function), f"a body for {op}")
            return function

        return add

    def pattern(self, op: str) -> Callable[[_Function], _Function]:
        """Add a spelling of an operator, written as a body is, that its kernels take in models."""
        return self._rule("pattern", op)

    def gradient(self, op: str) -> Callable[[_Function], _Function]:
        """Give an operator a gradient, written as a body is, in place of that through its body.

        It takes the inputs, the outputs and their gradients, and returns the inputs' gradients.
        """
        return self._rule("gradient", op)

    def _rule(self, kind: str, op: str) -> Callable[[_Function], _Function]:
        def add(function: _Function) -> _Function:
            rule = Body(self._knowing(op).schema(op).name, self._owner(function), function)
            self._append("rules", (kind, op), self._noted(rule, function))
            return function

        return add

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undo, at the end of a `with` block, all that any thread has registered or set in it."""
        before = self._everything()
        try:
            yield
        finally:
            self._store.change(lambda state: before)

    def kernel(
        self,
        op: str,
        device_type: str | Collection[str],
        *,
        engine: str,
        priority: int = 100,
        dtypes: Collection[Any] | None = None,
        opsets: Collection[int] | None = None,
        accepts: Callable[[Call], str | None] | None = None,
        contiguous: bool = True,
        reads_shapes: bool = True,
        prepare: Mapping[str, Callable[[Any], Any]] | None = None,
    ) -> Callable[[_Function], _Function]:
        """Register a function that computes an operator on one type of device, or several.

        The highest `priority` that accepts a call wins. `dtypes` tests the first input; `accepts`
        returns None, or the reason to decline. Without `opsets`, the kernel gets the operator's
        newest form. With `contiguous=False` it gets strided inputs as they are. With
        `reads_shapes=False`, `accepts` can be asked while a model is planned, with no shapes.
        `prepare` maps a parameter to a function for its input, which a weight goes through once.
        Of several types, `opdock_register_kernels` adds just the one that it was called for.
        """
        several = isinstance(device_type, Collection) and not isinstance(device_type, str)
        given: Collection[Any] = device_type if several and device_type else [device_type]
        names = dict.fromkeys(map(device_type_name, given))
        types = None if dtypes is None else dtype_names(dtypes)
        versions = None if opsets is None else frozenset(opsets)
        rest = reads_shapes, dict(prepare or {})
        details = _engine_name(engine), int(priority), types, versions, accepts, contiguous
        if self._store.thread.plugin is None:
            self._warn_if_mistyped(op, names.keys() - {CPU, CUDA, HIP})

        def add(function: _Function) -> _Function:
            for name in names:
                kernel = Kernel(op, self._owner(function), function, name, *details, *rest)
                if not getattr(function, "__opdock_fits__", False):  # Tests check our own.
                    kernel.check_signature(self._knowing(op).served_by(kernel))
                if not several or self._store.thread.device_type in (None, name):
                    self._append("kernels", (name, op), self._noted(kernel, function))
            return function

        return add

    def _warn_if_mistyped(self, op: str, device_types: Collection[str]) -> None:
        checks = [("operator", op, self._knowing(op).op_names(), 0.85)]
        for name in device_types:
            checks.append(("device type", name, frozenset(self._store.loaded().devices), 0.6))
        for kind, name, known, likeness in checks:
            if name not in known and (hint := did_you_mean(name, known, likeness)):
                text = f"There is no {kind} {name!r}, so this kernel lies dormant.{hint}"
                warnings.warn(text, stacklevel=3)

    def add_device(self, device: Device) -> None:
        """Register a type of device. It also needs an allocator."""
        if not isinstance(device, Device) or not hasattr(device, "name"):
            raise RegistrationError(f"{device!r} is not an instance of opdock.Device with a name.")
        entry = DeviceType(device_type_name(device.name), self._owner(type(device)), device)
        what = f"the device type {entry.name!r}"
        self._insert("devices", entry.name, self._noted(entry, type(device)), what)

    def set_allocator(self, device_type: str, allocator: Allocator, *, priority: int = 100) -> None:
        """Offer an allocator. The highest priority serves new memory; ours have 0."""
        has_methods = hasattr(allocator, "allocate") and hasattr(allocator, "free")
        if isinstance(allocator, type) or not has_methods:
            raise RegistrationError(f"{allocator!r} is not an instance of opdock.Allocator.")
        entry = AllocatorEntry(allocator, priority, self._owner(type(allocator)))
        self._append("allocators", device_type_name(device_type), entry, first=True)

    def wrap_allocator(self, device_type: str, wrap: Callable[[Allocator], Allocator]) -> None:
        """Use `wrap(winner)` in place of whichever allocator wins. It is called on first use."""
        wrapper = self._noted(Wrapper(wrap, self._owner(wrap)), wrap)
        self._append("wrappers", device_type_name(device_type), wrapper)

    def get_allocator(self, device_type: str) -> Allocator:
        """Return the allocator that serves new memory."""
        return self._store.loaded().allocator(DeviceOption.parse(device_type).device_type)

    def alias_engine(self, device_type: str, alias: str, engine: str) -> None:
        """Let `alias` mean `engine` on one type of device."""
        key = "alias", device_type_name(device_type), _engine_name(alias)
        self._set(key, _engine_name(engine))

    def prefer_engine(self, device_type: str, engine: str | None, *, op: str | None = None) -> None:
        """Try these engines ("A,B") first, for one operator or all. None ends the preference."""
        if op is not None:
            self._knowing(op).schema(op)
        self._set(("prefer", device_type_name(device_type), op), engine_names(engine))

    def set_body_runner(self, runner: BodyRunner) -> None:
        """Replace the call-by-call running of bodies, as a graph library does."""
        self._set(("body runner",), runner)

    def list_ops(
        self,
        *,
        device: DeviceOption | str | None = None,
        engine: str | None = None,
        domain: str | None = None,
    ) -> list[str]:
        """Return the names of all operators, or of those that a device or an engine can run."""
        if device is not None:
            device_type = DeviceOption.parse(device).device_type
            snapshot = self._store.loaded(device_type)
            device_types = {snapshot.device_type(device_type).name}
        else:
            snapshot = self._everything() if engine else self._store.loaded()
            device_types = set(snapshot.devices)
        if engine is not None and engine.upper() != DEFAULT:
            names = listing.ops_with_kernels(snapshot, device_types, _engine_name(engine))
        elif device is not None:
            names = listing.with_runnable_bodies(
                snapshot, listing.ops_with_kernels(snapshot, device_types, None)
            )
        else:
            names = set(snapshot.op_names())
        wanted = "" if domain == "ai.onnx" else domain
        return sorted(name for name in names if wanted in (None, name.rpartition(".")[0]))

    def list_devices(self) -> list[DeviceType]:
        """Return the device types. Each is probed only when asked whether it is available."""
        return sorted(self._store.loaded().devices.values(), key=lambda entry: entry.name)

    def list_plugins(self) -> list[PluginInfo]:
        """Return the installed plugins, those that failed to load included."""
        return list(self._everything().plugins)

    def schema(self, op: str, opset: int | None = None) -> Schema:
        """Return an operator's schema, as `Functional` has it or at another opset."""
        return self._store.loaded().schema(op, opset)

    def kernels(self, op: str) -> list[Kernel]:
        """Return an operator's kernels, by device type and then highest priority first."""
        snapshot = self._everything()
        snapshot.schema(op)
        found = [k for name in snapshot.devices for k in snapshot.kernels.get((name, op), ())]
        return sorted(found, key=lambda k: (k.device_type, -k.priority, k.engine))

    def explain(self, op: str, /, *inputs: Any, **keywords: Any) -> listing.Explanation:
        """Say what would run this `Functional` call, without running it or probing a device."""
        request, operation, _ = prepare_call(self._store, self.schema(op), inputs, keywords)
        return listing.explain_decision(operation.decide(request.inputs))

    def target(self, device: DeviceOption | str, *also: str, **choices: Any) -> Target:
        """Fix what is registered now for a device, and for the device types `also`."""
        option = DeviceOption.parse(device)
        return Target(self._store.loaded(option.device_type, *also), option, **choices)

    def _everything(self) -> Snapshot:
        return self._store.loaded(*self._store.loaded().devices)

    def _knowing(self, op: str) -> Snapshot:
        """Load the plugins only if one of them may be what declares this operator."""
        current = self._store.current()
        return current if current.versions(op) else self._store.loaded()

    def _owner(self, code: object) -> str:
        """Name the plugin that is loading, or else the module that `code` comes from."""
        code = getattr(code, "func", code)
        return self._store.thread.plugin or getattr(code, "__module__", None) or "__main__"

    def _noted(self, item: Any, function: Any) -> Any:
        return item if self._store.thread.plugin else note_origin(item, function)

    def _edit(self, table: str, key: Any, update: Callable[[Any], Any]) -> None:
        def edit(state: Any) -> Any:
            entries = getattr(state, table)
            return attrs.evolve(state, **{table: {**entries, key: update(entries.get(key))}})

        self._store.change(edit)

    def _append(self, table: str, key: Any, item: Any, first: bool = False) -> None:
        def update(old: Any) -> Any:
            kept = [x for x in old or () if first or not replaces(item, x, clashes(item, x))]
            return (item, *kept) if first else (*kept, item)

        self._edit(table, key, update)

    def _insert(self, table: str, key: Any, item: Any, what: str) -> None:
        def update(old: Any) -> Any:
            if old is None or (isinstance(old, Body) and old.default) or replaces(item, old):
                return item
            if isinstance(item, Body) and item.default:
                return old
            raise RegistrationError(f"{item.plugin} cannot add {what}: {old.plugin} already has.")

        self._edit(table, key, update)

    def _set(self, key: tuple[str | None, ...], value: Any) -> None:
        self._edit("settings", key, lambda old: Setting(value, self._owner(None)))


def _engine_name(engine: str) -> str:
    names = engine_names(engine)
    if len(names) != 1 or names[0] == DEFAULT:
        raise RegistrationError(f"{engine!r} cannot name an engine. Use one word, such as 'ACME'.")
    return names[0]


def _with_schema(state: Snapshot, schema: Schema, body: Body | None) -> Snapshot:
    name, key = schema.name, (schema.name, schema.version)
    is_closed = name in standard_names() and not is_experimental(schema)
    for other in state.versions(name):
        gives_way = other.version != schema.version or other.default or replaces(schema, other)
        if is_closed or not gives_way:
            if schema.default and not is_closed:
                return state
            raise RegistrationError(
                f"{schema.plugin} cannot declare {name}: {other.plugin} already has. "
                "Whichever does not own the domain must use its own, or a new version=, or only "
                "add a kernel with registry.kernel."
            )
    kept = [other for other in state.declared.get(name, ()) if other.version != schema.version]
    versions = tuple(sorted([*kept, schema], key=lambda other: other.version))
    bodies = {at: each for at, each in {**state.bodies, key: body}.items() if each is not None}
    return attrs.evolve(state, declared={**state.declared, name: versions}, bodies=bodies)
