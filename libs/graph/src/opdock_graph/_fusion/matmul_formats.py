"""A matmul's operands, and the formats in which its right-hand side B can lie in memory.

Operands are numbers of accesses. Along the inner axis, A is made of 32-bit words, and B has
a row for each.
"""

from typing import ClassVar, TypeAlias

import attrs

from opdock_core import as_dtype
from opdock_graph._sizes import Dim
from opdock_kernel.classes import frozen


@frozen
class Strided:
    """The format of a B that is not packed.

    It is float32, read in place. There is one tap, and the columns are a multiple of `width`.
    """

    access: int
    width: int


@frozen
class Panels:
    """The format of a B that is packed.

    It lies in panels of `width` columns, each of which holds all its rows of words.

    Elements of float32 multiply an A of float32, int16 one of int16, and int8 one of uint8.
    """

    access: int
    width: int
    dtype: str = "float32"

    @property
    def k_pack(self) -> int:
        """The neighbours along the inner axis that share a word."""
        return 4 // as_dtype(self.dtype).itemsize


@frozen
class BytePairs:
    """Pairs of uint8 codes in panels, which less their zero points multiply an A of int16.

    Each panel has one row more than the depth: its first, which holds each zero point twice.
    """

    #: The dtype of its array, which has a pair in each element.
    WORD: ClassVar[str] = "uint16"

    access: int
    width: int


@frozen
class HalfPanels:
    """float16 or bfloat16 in panels, which are widened to multiply an A of float32."""

    access: int
    width: int
    dtype: str


@frozen(kw_only=True)
class BlockQuantized:
    """Unsigned codes in panels: an element is its code less a zero point, times a scale.

    A word holds the codes of several rows, the first in its lowest bits. Scales and zero points
    are float32, in panels that have a row for each `block` rows. There is one tap, of whole blocks.
    """

    access: int
    width: int
    scales: int
    #: None where all blocks have the zero point `2 ** (bits - 1)`.
    zero_points: int | None
    bits: int
    block: int
    #: The model allows each block of A to be rounded to integers of 8 bits or more.
    allow_int8_activations: bool


@frozen
class Depthwise:
    """Panels with a row for each tap. Each column has an element of A to itself.

    So A moves by one element along the row, and the depth is 1.
    With int16, a row holds two taps, and A is uint8 that can be read to the end of the last panel.
    """

    access: int
    width: int
    dtype: str = "float32"


@frozen
class Winograd:
    """The panels of a 3x3 convolution of stride 1, transformed for Winograd's method.

    In place of the nine taps a panel has each position of a tile. The rows are the pixels of whole
    images, in order. Along one axis, a tile's results are `collect @ (B * (spread @ A))`.
    """

    access: int
    width: int
    spread: tuple[tuple[float, ...], ...]
    collect: tuple[tuple[float, ...], ...]
    #: Of A and of the elements of B: float32, or int16 in pairs.
    dtype: str = "float32"
    #: With int16, `collect` gives this multiple of each result, modulo 2**32.
    divisor: int = 1


@frozen
class Columns:
    """float32, with each column's elements side by side. It is for too few to fill a vector."""

    access: int
    count: int
    width: ClassVar[int] = 1


Format: TypeAlias = Columns | (
    Strided | Panels | BytePairs | HalfPanels | BlockQuantized | Depthwise | Winograd
)


@frozen
class Matmul:
    """A matmul with its columns along the row. The outer axes of its batch come first."""

    a: int
    b: Format

    def renumbered(self, first: int) -> "Matmul":
        """Return it with its accesses counted from `first`."""
        roles = ("access", "scales", "zero_points")
        moved = {r: n + first for r in roles if (n := getattr(self.b, r, None)) is not None}
        return Matmul(self.a + first, attrs.evolve(self.b, **moved))


@frozen
class Contraction:
    """The sizes of a matmul's inner axis: a row of A is `depth` words at each of its taps."""

    #: Offsets in bytes. A convolution has one for each position of its window.
    taps: tuple[Dim, ...]
    depth: Dim
    #: The bytes from one row of a `Strided` B to the next.
    row_stride: Dim = 0
    #: The height and the width of the result's images, for a `Winograd` B.
    image: tuple[Dim, ...] = ()
