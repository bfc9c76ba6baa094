"""Find all that a plugin has registered, and check each part."""

import re
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from typing import Any

import numpy as np

import opdock_core
from opdock._simulating import compiling_for
from opdock._terminal import counted
from opdock.testing._compiling import check_compiling
from opdock.testing._kernels import Bench, check_body, check_kernel, code_of
from opdock.testing._memory import check_allocator, check_device
from opdock.testing._references import plainest
from opdock.testing._report import FAILED, UNEXERCISED, Report, Result
from opdock.testing._samples import Sample, authors_trials
from opdock.testing._start_up import check_start_up
from opdock.testing._suite import check_suite
from opdock_core import CPU, CUDA, HIP, ArgumentError, DeviceOption, OpdockError, Registry
from opdock_core.planning import Target, did_you_mean

_MAX_GROWN_OPS = 100


def check(
    plugin: str,
    *,
    samples: Iterable[Sample] = (),
    ops: Collection[str] | None = None,
    calls: int | None = None,
    suite: bool = True,
    registry: Registry | None = None,
) -> Report:
    """Check the kernels, bodies, devices and allocators of a plugin.

    `plugin` is a distribution's name or, for what a program has registered itself, the name of
    the module that defines it. Each sample is `(operator, inputs)` or `(operator, inputs,
    attributes)`, and joins those of the plugin's hook `opdock_samples`. `ops` limits the check to
    those operators, and `calls` to so many calls for each kernel. With `suite=False`, ONNX's suite
    is not run on the plugin's devices.
    """
    return _check(plugin, samples, ops, calls, suite, registry or opdock_core.registry, None)


def check_only_compiling(
    plugin: str, architecture: str, ops: Collection[str] | None, calls: int | None
) -> Report:
    with compiling_for(architecture) as compilations:
        return _check(plugin, (), ops, calls, False, opdock_core.registry, compilations)


def _check(
    plugin: str,
    samples: Iterable[Sample],
    ops: Collection[str] | None,
    calls: int | None,
    suite: bool,
    registry: Registry,
    compilations: Any,
) -> Report:
    installed = {_canonical(info.name): info for info in registry.list_plugins()}
    info = installed.get(_canonical(plugin))
    host = registry.target(CPU)
    host.snapshot.device(host.device)
    if isinstance(ops, str):
        raise ArgumentError(f"ops must be a list of operators, such as [{ops!r}].")
    for op in ops or ():
        registry.schema(op)
    if calls is not None and calls < 1:
        raise ArgumentError(f"calls must be 1 or more, not {calls}.")
    if info is None and plugin not in _owners(host):
        raise ArgumentError(_not_a_plugin(plugin, [each.name for each in installed.values()]))

    results = []
    if info is not None:
        plugin = info.name
        results.append(check_start_up(plugin, list(host.snapshot.devices)))
        if info.error:
            return Report(
                plugin, (*results, Result("loading", "loading", FAILED, info.error, "error"))
            )
        samples = [*_own_samples(plugin), *samples]
    served = {op for (_, op), ks in host.snapshot.kernels.items() for k in ks if k.plugin == plugin}
    grows = ops is not None or len(served) <= _MAX_GROWN_OPS
    bench = Bench(host, plainest(host), authors_trials(samples, host), calls, grows=grows)
    with np.errstate(all="ignore"):
        if compilations:
            found = check_compiling(bench, plugin, ops, compilations)
        else:
            found = list(_parts(plugin, registry, bench, ops, suite))
    if not found:
        which = "" if ops is None else f" for {', '.join(ops)}"
        detail = f"it has no body, device or allocator, and no kernel{which} on a device here"
        found = [Result("loading", "loading", UNEXERCISED, detail)]
    cards = {
        name: getattr(x.device, "simulated", None) for name, x in host.snapshot.devices.items()
    }
    note = " that ran nothing" if compilations else ""
    return Report(plugin, (*results, *found), {k: f"{x}{note}" for k, x in cards.items() if x})


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _owners(host: Target) -> set[str]:
    state = host.snapshot
    tables = (state.kernels, state.declared, state.allocators, state.wrappers)
    several = {item.plugin for table in tables for items in table.values() for item in items}
    bodies = {body.plugin for body in state.bodies.values()}
    return several | bodies | {entry.plugin for entry in state.devices.values()}


def _not_a_plugin(name: str, plugins: list[str]) -> str:
    if name and any(metadata.distributions(name=name)):
        return (
            f"{name} is installed, but is not a plugin. Name a module under "
            "[project.entry-points.opdock] in its pyproject.toml, and install it again."
        )
    return (
        f"No plugin named {name!r} is installed.{did_you_mean(name, plugins)} Install it with pip, "
        f"and give its distribution's name. Installed: {', '.join(plugins) or 'none'}."
    )


def _own_samples(plugin: str) -> Iterator[Sample]:
    for point in metadata.distribution(plugin).entry_points.select(group="opdock"):
        yield from getattr(point.load(), "opdock_samples", tuple)()


def _parts(
    plugin: str, registry: Registry, bench: Bench, ops: Collection[str] | None, suite: bool
) -> Iterator[Result]:
    state = bench.host.snapshot
    for (op, version), body in sorted(state.bodies.items()):
        if body.plugin == plugin and (ops is None or op in ops):
            yield check_body(bench, state.schema(op, version))
    # The CPU is first, since what has run there is not missed on hardware that is absent.
    for name, entry in sorted(state.devices.items(), key=lambda item: (item[0] != CPU, item[0])):
        target = Target(state, DeviceOption(name))
        kernels = [
            kernel
            for (device_type, op), each in sorted(state.kernels.items())
            for kernel in each
            if (device_type, kernel.plugin) == (name, plugin) and (ops is None or op in ops)
            if not hasattr(kernel.function, "is_bid")
        ]
        if kernels and bench.portable and not entry.available:
            kernels = [kernel for kernel in kernels if code_of(kernel) not in bench.portable]
        allocators = [a.allocator for a in state.allocators.get(name, ()) if a.plugin == plugin]
        wraps = any(wrapper.plugin == plugin for wrapper in state.wrappers.get(name, ()))
        if not (kernels or allocators or wraps or entry.plugin == plugin):
            continue
        if not entry.available:
            lost = counted(len(kernels), "kernel") if kernels else "its memory"
            detail = f"the hardware is absent, so {lost} could not be tried\n{entry.reason}"
            detail += f"\nOr try --simulate {name}." * (name in (CUDA, HIP))
            yield Result("device", f"device {name}", UNEXERCISED, detail)
            continue
        try:
            winner = state.allocator(name)
        except OpdockError as error:
            yield Result("allocator", f"allocator on {name}", FAILED, str(error), "error")
            continue
        memory = [check_allocator(target, each) for each in allocators + [winner] * wraps]
        memory += [check_device(target)] if entry.plugin == plugin else []
        yield from memory
        if any(result.status == FAILED for result in memory):
            if kernels:
                detail = "their results would mean nothing until the memory is mended"
                yield Result(
                    "kernel", f"{counted(len(kernels), 'kernel')} on {name}", UNEXERCISED, detail
                )
            continue
        yield from (check_kernel(bench, kernel) for kernel in kernels)
        if suite and entry.plugin == plugin:
            yield check_suite(registry, name, ops)


def assert_conforms(
    plugin: str,
    *,
    samples: Iterable[Sample] = (),
    ops: Collection[str] | None = None,
    calls: int | None = None,
    suite: bool = True,
    registry: Registry | None = None,
) -> None:
    """Run `check`, and raise `AssertionError` with the report unless its verdict is "passed"."""
    __tracebackhide__ = True
    report = check(plugin, samples=samples, ops=ops, calls=calls, suite=suite, registry=registry)
    if report.verdict != "passed":
        raise AssertionError(f"\n{report}")
