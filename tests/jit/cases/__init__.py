"""Random calls of each operator that JIT takes.

A seed fixes the kind of a call: its attributes, ranks and dtypes. Its samples differ in sizes.
"""

from jit.cases import elementwise, layout, matmuls, recurrent, reductions, windows  # noqa: F401
from jit.cases.drawing import CASES, LEAST, MOST, i64, samples
from jit.cases.layout import bound

__all__ = ["CASES", "LEAST", "MOST", "bound", "i64", "samples"]
