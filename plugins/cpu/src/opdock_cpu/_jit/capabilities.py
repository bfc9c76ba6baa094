"""What the CPU's code generator tells the fuser."""

import functools

from opdock_cpu._jit.codegen.b_formats import READERS
from opdock_cpu._jit.codegen.scalar_ops import EMITTERS
from opdock_cpu._jit.machine import Machine
from opdock_graph.fuser import (
    DTYPES,
    Branch,
    Capabilities,
    Columns,
    Depthwise,
    MatmulSupport,
    Repeat,
    Winograd,
)


def capabilities(machine: Machine) -> Capabilities:
    return Capabilities(
        terms=frozenset([*EMITTERS, "cast", "gather", "index", "scatter"]),
        dtypes=DTYPES if machine.converts_float16 else DTYPES - {"float16"},
        matmul=MatmulSupport(
            frozenset([*READERS, Columns, Depthwise, Winograd]),
            machine.panel_width,
            machine.byte_pair_limit,
            float_panel_width=functools.partial(machine.panel_width, floats=True),
        ),
        chains=True,
        channels_last=True,
        column_reductions=True,
        steps=frozenset([Branch, Repeat]),
    )
