"""Choose what runs a call, and say why everything else lost."""

from collections.abc import Callable, Iterator, Set

import attrs

from opdock_core._calls.old_opsets import adapter_for, newest_form
from opdock_core._calls.target import DEFAULT, Target
from opdock_core._errors import AmbiguousKernelError, NoKernelError, kernel_error
from opdock_core._schemas.schema import Schema
from opdock_core._schemas.standard import is_experimental
from opdock_core._state.kernel import Body, Call, Kernel
from opdock_core._state.snapshot import Snapshot

_NOT_ASKED = 1 << 30
_Rank = tuple[int, int, int]


@attrs.frozen
class Decision:
    """What runs a call: a kernel, a body, or nothing."""

    target: Target
    #: The call as the winner sees it, which may be the newest form of an older one.
    call: Call
    kernel: Kernel | None = None  #: The kernel that won, if one did.
    body: Body | None = None  #: The body that runs, if no kernel won.
    #: Whether the body only rewrites an old form of the operator.
    adapts: bool = False

    def error(self, of_body: NoKernelError | None = None) -> NoKernelError:
        """Return the error for a call that nothing asked for can run."""
        target, call = self.target, self.call
        engines, reasons = ",".join(target.engines), self.verdicts()
        named = f" with engine {engines}" if engines != DEFAULT else ""
        if of_body is not None:
            causes = *of_body.problem.splitlines(), *of_body.reasons
            reasons += ["  Its body cannot run either:", *(f"    {line}" for line in causes)]
        if DEFAULT not in target.engines:
            remedy = {"engine": f'Pass engine="{engines},{DEFAULT}", or leave engine out.'}
        elif candidates(target, call.schema):
            remedy = {"cast": "Cast or reshape the inputs to suit a kernel, or use another device."}
        else:
            plugin = f"Install a plugin that has {call.op} for {call.device.device_type}, register"
            remedy = {"plugin": f"{plugin} a kernel with registry.kernel, or use another device."}
        return NoKernelError(f"{call} cannot run on {call.device}{named}").having(
            reasons=reasons,
            remedies=remedy,
            refusals={kernel.engine: verdict for kernel, verdict in [*self._judged()][::-1]},
            plugin_failures=target.snapshot.plugin_failures(),
        )

    def _judged(self) -> Iterator[tuple[Kernel, str]]:
        for rank, kernel in candidates(self.target, self.call.schema):
            if kernel is self.kernel:
                yield kernel, f"runs it, at priority {kernel.priority}"
            elif reason := _refusal(self.target, kernel, self.call):
                yield kernel, reason
            elif rank[0] == _NOT_ASKED or self.kernel is None:
                yield kernel, "can run it, but was not asked for"
            elif kernel.priority < self.kernel.priority:
                yield kernel, f"can run it, but has the lower priority {kernel.priority}"
            else:
                yield kernel, f"can run it, but {self.kernel.engine} is preferred"

    def verdicts(self) -> list[str]:
        """Return a line for each kernel of the operator here, and each engine that has none."""
        versions = {plugin.name: plugin.version for plugin in self.target.snapshot.plugins}
        judged, lines = list(self._judged()), []
        width = max((len(kernel.engine) for kernel, _ in judged), default=0)
        for kernel, verdict in judged:
            plugin = f"{kernel.plugin} {versions.get(kernel.plugin, '')}".strip()
            lines.append(f"  {kernel.engine:{width}} ({plugin}): {verdict}")
        serving = {DEFAULT, *(kernel.engine for kernel, _ in judged)}
        for engine in self.target.engines:
            if _real_engine(self.target, engine) not in serving:
                lines.append(f"  {engine}: {_absence(self.target, engine, self.call.op)}")
        return lines


def decide(
    target: Target,
    call: Call,
    expanding: Set[Schema] = frozenset(),
    can_ask: Callable[[Kernel], bool] = lambda kernel: True,
    skip: Set[Kernel] = frozenset(),
) -> Decision:
    """Choose for a call. Bodies of the operators in `expanding` are already running.

    A kernel for which `can_ask` is false is taken to accept. That serves a planner that does not
    know the sizes yet, and that will decide again when it does. Kernels in `skip` decline.
    """
    winner: tuple[_Rank, Kernel] | None = None
    for rank, kernel in candidates(target, call.schema):
        if rank[0] == _NOT_ASKED or (winner and rank != winner[0]):
            break
        certain = kernel.accepts is None or can_ask(kernel)
        if kernel in skip or _refusal(target, kernel, call, ask=certain):
            continue
        if not certain:
            return Decision(target, call, kernel)
        if winner:
            raise _tie(call, winner[1], kernel)
        winner = rank, kernel
    if winner:
        return Decision(target, call, winner[1])
    if call.schema in expanding:
        return Decision(target, call)
    body = target.snapshot.bodies.get((call.op, call.schema.version))
    if adapter := body if is_experimental(call.schema) else adapter_for(call.schema):
        return Decision(target, call, body=adapter, adapts=True)
    if newer := newest_form(call):
        return decide(target, newer, expanding, can_ask, skip)
    return Decision(target, call, body=body)


def candidates(target: Target, schema: Schema) -> list[tuple[_Rank, Kernel]]:
    """Return the kernels of this version of an operator, best first."""
    snapshot, device_type = target.snapshot, target.device.device_type
    key = "candidates", schema, device_type, target.engines
    known: list[tuple[_Rank, Kernel]] | None = snapshot.cache.get(key)
    if known is not None:
        return known
    asked = [_real_engine(target, engine) for engine in target.engines]
    preferred = [
        _real_engine(target, engine)
        for op in (schema.name, None)
        for engine in snapshot.setting("prefer", device_type, op) or ()
    ]

    def rank(kernel: Kernel) -> _Rank:
        name = kernel.engine if kernel.engine in asked else DEFAULT
        place = asked.index(name) if name in asked else _NOT_ASKED
        return place, [*preferred, kernel.engine].index(kernel.engine), -kernel.priority

    kernels = snapshot.kernels.get((device_type, schema.name), ())
    ranked = [(rank(k), k) for k in kernels if schema in snapshot.served_by(k)]
    ranked.sort(key=lambda pair: (pair[0], pair[1].engine, pair[1].plugin))
    return snapshot.remember(key, ranked)


def is_switched_off(snapshot: Snapshot, kernel: Kernel) -> bool:
    prefix = f"{kernel.device_type.upper()}:"
    names = (name.removeprefix(prefix) for name in snapshot.disabled)
    return any(
        (snapshot.setting("alias", kernel.device_type, name) or name) == kernel.engine
        for name in names
    )


def _real_engine(target: Target, engine: str) -> str:
    return target.snapshot.setting("alias", target.device.device_type, engine) or engine


def _refusal(target: Target, kernel: Kernel, call: Call, ask: bool = True) -> str | None:
    if is_switched_off(target.snapshot, kernel):
        return "is switched off by OPDOCK_DISABLE_ENGINES"
    if reason := kernel.unfit_for(call):
        return reason
    if kernel.accepts is None or not ask:
        return None
    by_name = any(_real_engine(target, engine) == kernel.engine for engine in target.engines)
    try:
        asked = call if by_name == call.by_name else attrs.evolve(call, by_name=by_name)
        if (said := kernel.accepts(asked)) is not None and not (isinstance(said, str) and said):
            raise TypeError(f"it returned {said!r}. Return None to accept, or the reason as text.")
    except Exception as error:
        culprit = f"accepts() of the {kernel.engine} kernel from {kernel.plugin}, given {call},"
        raise kernel_error(culprit, error) from error
    return said


def _absence(target: Target, engine: str, op: str) -> str:
    device_type = target.device.device_type
    present = {
        kernel.engine
        for (place, _), kernels in target.snapshot.kernels.items()
        for kernel in kernels
        if place == device_type
    }
    if _real_engine(target, engine) in present:
        return f"has no kernel for {op}"
    return f"is not an engine of {device_type}, which has {', '.join(sorted(present)) or 'none'}"


def _tie(call: Call, one: Kernel, other: Kernel) -> AmbiguousKernelError:
    return AmbiguousKernelError(
        f"{call} on {call.device}: {one.engine} from {one.plugin} and {other.engine} from "
        f"{other.plugin} tie at priority {one.priority}. Choose with engine= or "
        "registry.prefer_engine, or give one a higher priority."
    )
