"""The entry point: control flow, composite operators, and planned running of bodies."""

from opdock_core import Registry, hookimpl
from opdock_graph._bodies import flex_attention, microsoft, onnx_functions, standard
from opdock_graph._planning.planner import obstacle, plan_body, plan_subgraph
from opdock_graph._planning.subgraphs import ENGINE, Planner
from opdock_graph._runtime.subgraph_runners import RUNNERS

OPDOCK_API = 1


@hookimpl
def opdock_register_ops(registry: Registry) -> None:
    vars(plan_body)["obstacle"] = obstacle  # `registry.explain` asks it.
    registry.set_body_runner(plan_body)
    microsoft.register(registry)
    standard.register(registry)
    onnx_functions.register(registry)
    registry.body(flex_attention.OP, uses=flex_attention.USES)(flex_attention.flex_attention)


@hookimpl
def opdock_register_kernels(registry: Registry, device_type: str) -> None:
    # Scan had a batch axis at opset 8, which no newer form can stand in for.
    for op, opset in [*dict.fromkeys(RUNNERS).items(), ("Scan", 8)]:
        opsets = None if opset is None else [opset]
        add = registry.kernel(
            op, device_type, engine=ENGINE, priority=0, opsets=opsets, contiguous=False
        )
        add(Planner(plan_subgraph).kernel(op, opset))
