"""Plan again, for the other engines, a region that its compiler has declined."""

import attrs

from opdock_core import NoKernelError
from opdock_core.planning import Target
from opdock_graph._ir.graph import Graph
from opdock_graph._planning.compilers import Compiler, Declined
from opdock_graph._planning.placement import Policy
from opdock_graph._planning.planner import plan_graph


def without_compiler(compiler: Compiler, region: Graph, target: Target, reason: str) -> Declined:
    kernels = {
        key: tuple(x for x in each if getattr(x.function, "compiler", None) is not compiler)
        for key, each in target.snapshot.kernels.items()
    }
    others = attrs.evolve(target, snapshot=attrs.evolve(target.snapshot, kernels=kernels))
    try:
        return Declined(plan_graph(region, others, Policy()))
    except NoKernelError as error:
        declined = f"  {compiler.engine} has declined them: {reason}"
        raise error.having(reasons=[declined, *error.reasons]) from None
