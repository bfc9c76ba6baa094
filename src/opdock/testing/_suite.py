"""Run ONNX's suite on a device, and work out which kernels it would gain most from."""

import collections
from collections.abc import Collection, Iterator, Mapping, Set
from typing import Any

import numpy as np

from opdock._terminal import counted
from opdock.testing._comparing import compare, is_inexact, widened
from opdock.testing._report import FAILED, PASSED, UNCOMPARED, Fault, Result
from opdock_core import NoKernelError, Registry
from opdock_graph import Graph, Session
from opdock_graph.suite import Case, node_cases

_MAX_SHOWN = 10
# ONNX's own runner allows this much, where its cases ask for less than the dtype can give.
_BFLOAT16_RTOL = 2**-6


def check_suite(registry: Registry, device_type: str, ops: Collection[str] | None) -> Result:
    passed, declined, failures = [], [], []
    for case in node_cases():
        if ops is not None and not set(case.ops) <= set(ops):
            continue
        try:
            _run(case, Session(case.graph, device_type, registry=registry))
            passed.append(case)
        except NoKernelError:
            declined.append(case)
        except Fault as fault:
            failures.append(f"{case.name}: {fault.detail}")
        except Exception as error:
            first = str(error).partition("\n")[0]
            failures.append(f"{case.name}: {type(error).__name__}: {first}")
    tally = f"{counted(len(passed), 'case')} passed, {len(failures)} failed, "
    lines = [f"{tally}{len(declined)} lack a kernel", *failures[:_MAX_SHOWN]]
    if gains := _most_wanted(registry, device_type, declined):
        lines.append("These kernels, added in this order, would each unlock up to so many cases:")
        lines.append(", ".join(f"{op} {gain}" for op, gain in gains))
    status, fault_name = (FAILED, "suite") if failures else (PASSED, None)
    if not passed and not failures:
        status = UNCOMPARED
    return Result("suite", f"ONNX's suite on {device_type}", status, "\n".join(lines), fault_name)


def _run(case: Case, session: Session) -> None:
    def agree(actual: Any, expected: Any) -> Any:
        if not is_inexact(expected.dtype):
            return actual == expected
        rtol = max(case.rtol, _BFLOAT16_RTOL * (expected.dtype.name == "bfloat16"))
        return np.isclose(widened(actual), widened(expected), rtol, case.atol, equal_nan=True)

    outputs = session.run(None, case.feeds)
    for formal, actual, expected in zip(case.graph.outputs, outputs, case.expected, strict=True):
        compare(formal.name, actual, expected, agree)


def _most_wanted(registry: Registry, device_type: str, cases: list[Case]) -> list[tuple[str, int]]:
    """Choose greedily. A kernel also unlocks each operator whose body it completes."""
    snapshot = registry.target(device_type).snapshot
    names = snapshot.op_names()
    bodies = {op: body.mentions & names for (op, _), body in sorted(snapshot.bodies.items())}
    have = {*registry.list_ops(device=device_type), "Constant"}
    needs = collections.Counter(frozenset(_ops(case.graph)) - have for case in cases)
    chosen: list[tuple[str, int]] = []
    while len(chosen) < _MAX_SHOWN:
        waiting = {ops: count for ops, count in needs.items() if not ops <= have}
        options = {op: _closure(have | {op}, bodies) for op in sorted(names - have)}
        gains = {
            op: sum(count for ops, count in waiting.items() if ops <= runnable)
            for op, runnable in options.items()
        }
        best = max(gains, key=gains.__getitem__, default=None)
        if best is None or not gains[best]:
            break
        chosen.append((best, gains[best]))
        have = options[best]
    return chosen


def _ops(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield node.op
        for inner in node.subgraphs():
            yield from _ops(inner)


def _closure(runnable: set[str], bodies: Mapping[str, Set[str]]) -> set[str]:
    while ready := {op for op, used in bodies.items() if op not in runnable and used <= runnable}:
        runnable = runnable | ready
    return runnable
