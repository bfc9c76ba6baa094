"""The fuser with its typed loop IR, as opdock's own back ends use it.

Any back end may, but this module is not stable yet. `opdock_graph.compiling` is.
"""

from opdock_graph._fusion.capabilities import Capabilities, MatmulSupport
from opdock_graph._fusion.control_ir import Branch, LibraryCall, Repeat
from opdock_graph._fusion.interpreter import interpret
from opdock_graph._fusion.loop_ir import (
    ACCESSING,
    INDEXING,
    Access,
    Address,
    Chain,
    Formula,
    Lookup,
    Loop,
    Term,
    identity_of,
)
from opdock_graph._fusion.matmul_formats import (
    BlockQuantized,
    BytePairs,
    Columns,
    Contraction,
    Depthwise,
    HalfPanels,
    Matmul,
    Panels,
    Strided,
    Winograd,
)
from opdock_graph._fusion.node_by_node import add_node_compiler
from opdock_graph._fusion.ops import DECOMPOSED_OPS, cost_of, declines, ops_for
from opdock_graph._fusion.region import FusedRegion
from opdock_graph._fusion.verifier import verify
from opdock_graph._planning.compilers import with_control_flow
from opdock_graph._runtime.region_runners import Aliases
from opdock_graph._runtime.stopping import check_stop
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import maximum, minimum
from opdock_kernel.scalar_ops import DTYPES, HALVES, SCALAR_OPS

__all__ = [
    "ACCESSING",
    "DECOMPOSED_OPS",
    "DTYPES",
    "HALVES",
    "INDEXING",
    "SCALAR_OPS",
    "Access",
    "Address",
    "Aliases",
    "BlockQuantized",
    "Branch",
    "BytePairs",
    "Capabilities",
    "Chain",
    "Columns",
    "Contraction",
    "Depthwise",
    "Dim",
    "Formula",
    "FusedRegion",
    "HalfPanels",
    "LibraryCall",
    "Lookup",
    "Loop",
    "Matmul",
    "MatmulSupport",
    "Panels",
    "Repeat",
    "Strided",
    "Term",
    "Winograd",
    "add_node_compiler",
    "check_stop",
    "cost_of",
    "declines",
    "identity_of",
    "interpret",
    "maximum",
    "minimum",
    "ops_for",
    "verify",
    "with_control_flow",
]
