"""The entry point: control flow, composite operators, and planned running of bodies."""

from opdock_core import Registry, hookimpl
from opdock_graph import _contrib
from opdock_graph._control_flow import ENGINE, Planner
from opdock_graph._loops import RUNNERS
from opdock_graph._planner import plan_body, plan_subgraph

OPDOCK_API = 1


@hookimpl
def opdock_register_ops(registry: Registry) -> None:
    registry.set_body_runner(plan_body)
    _contrib.register(registry)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    for op in RUNNERS:
        add = registry.kernel(op, device_type, engine=ENGINE, priority=0, contiguous=False)
        add(Planner(plan_subgraph).kernel(op))
