"""Answer questions about a snapshot: what runs where, and why."""

from collections.abc import Set

import attrs

from opdock_core._calls.dispatch import Decision, is_switched_off
from opdock_core._calls.old_opsets import adapter_for
from opdock_core._state.snapshot import Snapshot


@attrs.frozen
class Explanation:
    """What would run a call. `str()` also says why every other kernel lost."""

    #: The engine that wins, or None where a body runs or nothing can.
    engine: str | None
    #: The plugin of the winning kernel or body, or None where nothing can run it.
    plugin: str | None
    _text: str = attrs.field(repr=False)

    def __str__(self) -> str:
        return self._text


def explain_decision(decision: Decision) -> Explanation:
    if decision.kernel is not None:
        engine, plugin = decision.kernel.engine, decision.kernel.plugin
        outcome = f"runs on engine {engine}"
    elif decision.body is not None:
        engine, plugin = None, decision.body.plugin
        outcome = "is rewritten for the newest opset" if decision.adapts else "runs as its body"
        survey = decision.target.snapshot.setting("body runner")
        if error := getattr(survey, "obstacle", lambda *_: None)(decision):
            return Explanation(None, None, str(error if decision.adapts else decision.error(error)))
    else:
        return Explanation(None, None, str(decision.error()))
    title = f"{decision.call} on {decision.call.device} {outcome}, from {plugin}"
    return Explanation(engine, plugin, "\n".join([title, *decision.verdicts()]))


def ops_with_kernels(snapshot: Snapshot, device_types: Set[str], engine: str | None) -> set[str]:
    return {
        op
        for (device_type, op), kernels in snapshot.kernels.items()
        for kernel in kernels
        if device_type in device_types
        and (snapshot.setting("alias", device_type, engine) or engine) in (None, kernel.engine)
        and snapshot.served_by(kernel)
        and not is_switched_off(snapshot, kernel)
    }


def with_runnable_bodies(snapshot: Snapshot, runnable: Set[str]) -> set[str]:
    """Add each operator whose body calls only operators that can run."""
    names = snapshot.op_names()
    needs = {}
    for name in names - runnable:
        newest = snapshot.versions(name)[-1]
        if body := adapter_for(newest) or snapshot.bodies.get((name, newest.version)):
            needs[name] = body.mentions & names
    found = set(runnable)
    while ready := {name for name, used in needs.items() if name not in found and used <= found}:
        found |= ready
    return found
