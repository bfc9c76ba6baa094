"""What a back end tells the fuser that its code generator can do."""

from collections.abc import Callable

from opdock_kernel.classes import frozen
from opdock_kernel.scalar_ops import SCALAR_OPS


@frozen
class MatmulSupport:
    """The formats of B that a back end reads, and how it wants them packed."""

    formats: frozenset[type]
    #: From the number of columns, or None if that is not fixed, to the width of a panel.
    panel_width: Callable[[int | None], int]
    #: With panels of int8, the most that two neighbours may add up to in magnitude for its sums
    #: to be exact. 256 allows any, and 0 asks for int16 instead.
    byte_pair_limit: int = 0
    #: Takes the place of `panel_width` for a B of float32.
    float_panel_width: Callable[[int | None], int] | None = None


@frozen(kw_only=True)
class Capabilities:
    """All that the fuser knows of a back end."""

    #: The scalar operators that it emits, and which of "gather", "index" and "scatter".
    terms: frozenset[str]
    dtypes: frozenset[str]
    matmul: MatmulSupport | None = None
    #: It runs the three loops of a `Chain` a few rows at a time.
    chains: bool = False
    #: It wants the inputs of windows in NHWC order, as its convolutions read them.
    channels_last: bool = False
    #: It reduces a stored float32 array as quickly where its rows lie side by side.
    column_reductions: bool = False
    #: Each operator's result is rounded to its float16 or bfloat16, even if it is never stored.
    rounds_halves: bool = False

    #: Which of `Repeat`, `Branch` and `LibraryCall` it runs, besides loops.
    steps: frozenset[type] = frozenset()
    #: With `LibraryCall`, the dtypes that its matmuls take as they are.
    library_dtypes: frozenset[str] = frozenset()

    def has(self, need: str | type) -> bool:
        """Whether it can be given a term, itself or expanded, a step or a format of B."""
        if isinstance(need, type):
            return need in self.steps or (self.matmul is not None and need in self.matmul.formats)
        return need in self.terms or (need in SCALAR_OPS and bool(SCALAR_OPS[need].expansion))
