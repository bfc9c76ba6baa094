"""The entry point: control flow, composite operators, and planned running of bodies."""

from opdock_core import Registry, hookimpl
from opdock_graph import _bodies, _contrib, _flex_attention, _onnx_bodies
from opdock_graph._control_flow import ENGINE, Planner
from opdock_graph._loops import RUNNERS
from opdock_graph._planner import plan_body, plan_subgraph

OPDOCK_API = 1


@hookimpl
def opdock_register_ops(registry: Registry) -> None:
    registry.set_body_runner(plan_body)
    _contrib.register(registry)
    _bodies.register(registry)
    _onnx_bodies.register(registry)
    registry.body(_flex_attention.OP, uses=_flex_attention.USES)(_flex_attention.flex_attention)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    # Scan had a batch axis at opset 8, which no newer form can stand in for.
    for op, opset in [*dict.fromkeys(RUNNERS).items(), ("Scan", 8)]:
        opsets = None if opset is None else [opset]
        add = registry.kernel(
            op, device_type, engine=ENGINE, priority=0, opsets=opsets, contiguous=False
        )
        add(Planner(plan_subgraph).kernel(op, opset))
