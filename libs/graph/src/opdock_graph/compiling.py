"""Fusion for compilers: write a code generator for loops, and get whole regions.

`FusedRegion` turns reshapes, slices and broadcasts into strides, joins elementwise operators,
reductions and matmuls into few loops, shares an arena among what they store, and keeps all sizes
symbolic. Sizes are integers, or support `+`, `-`, `*`, `//` and `%`.
"""

from opdock_graph._fusion.disk_cache import cached_binary
from opdock_graph._fusion.loop_ir import Access, Lookup
from opdock_graph._fusion.released.adapter import FusedRegion
from opdock_graph._fusion.released.ir import Address, Formula, Loop, Product, Relay, Term
from opdock_graph._fusion.released.operators import (
    DECODER_OPS,
    OPS,
    PRODUCT_OPS,
    QUANTIZED_OPS,
    declines,
)
from opdock_graph._shapes.rules.nn import fixed_windows as fixed_windows  # Not stable.
from opdock_graph._sizes import Dim
from opdock_graph._sizes.reasoner import maximum, minimum

__all__ = [
    "DECODER_OPS",
    "OPS",
    "PRODUCT_OPS",
    "QUANTIZED_OPS",
    "Access",
    "Address",
    "Dim",
    "Formula",
    "FusedRegion",
    "Lookup",
    "Loop",
    "Product",
    "Relay",
    "Term",
    "cached_binary",
    "declines",
    "maximum",
    "minimum",
]
