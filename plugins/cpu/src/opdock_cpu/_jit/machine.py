"""The processor that code is generated for."""

import math

from opdock_cpu._jit.codegen.dot_products import SATURATING_PAIR_LIMIT
from opdock_cpu._jit.codegen.gemm import Tile
from opdock_kernel.classes import frozen

#: By a tile's vectors: the time of a multiplication. A narrow or a low tile loads more for each.
_COSTS = {1: 1.4, 2: 1.0, 3: 1.04, 4: 0.92}


@frozen(cache_hash=True)
class Machine:
    """A processor as LLVM names it, with the width of vector that is used."""

    triple: str
    cpu: str
    features: str
    #: Floats in a vector.
    lanes: int

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def row_width(self) -> int:
        """The elements that a row kernel handles in one iteration.

        Two vectors at a time hide latency; one of 16 lanes is already as long as many rows.
        """
        return min(2 * self.lanes, 16)

    @property
    def tiles(self) -> list[Tile]:
        """The tiles that fit the registers, the best first."""
        has_32_registers = self.lanes == 16 or self.architecture == "aarch64"
        shapes = [(6, 4), (8, 2), (8, 1), (8, 3)] if has_32_registers else [(6, 2), (8, 1), (4, 3)]
        return [Tile(rows, vectors, self.lanes) for rows, vectors in shapes]

    @property
    def converts_float16(self) -> bool:
        return self.architecture != "x86_64" or "+f16c" in self.features.split(",")

    @property
    def byte_method(self) -> str | None:
        """How it multiplies bytes, if that is quicker than widening them."""
        present = self.features.split(",")
        if {16: "+avx512vnni", 8: "+avxvnni"}.get(self.lanes) in present:
            return "vnni"
        return (
            "dot_u8i8"
            if {16: "+avx512bw", 8: "+avx2", 4: "+ssse3"}[self.lanes] in present
            else None
        )

    @property
    def byte_pair_limit(self) -> int:
        return {"vnni": 256, "dot_u8i8": SATURATING_PAIR_LIMIT, None: 0}[self.byte_method]

    def tile(self, columns: int, dtype: str) -> Tile:
        """Return the tile for panels of this width, and an A of this dtype."""
        tile = next(tile for tile in self.tiles if tile.columns == columns)
        method = {"int16": "dot_i16", "uint8": self.byte_method}.get(dtype) or "float"
        # That method needs two more registers.
        return Tile(
            tile.rows - 2 * (method == "dot_u8i8"),
            tile.vectors,
            tile.lanes,
            method,
        )

    def panel_width(self, columns: int | None, floats: bool = False) -> int:
        """Return the width of the best tile, unless another wastes much less.

        A tile of three vectors leaves no register spare, so it is only for plain `floats`.
        """
        if columns is None:
            return 2 * self.lanes

        def cost(tile: Tile) -> float:
            return math.ceil(columns / tile.columns) * tile.columns * _COSTS[tile.vectors]

        return min((tile for tile in self.tiles if floats or tile.vectors != 3), key=cost).columns


def native_lanes(features: str) -> int:
    present = features.split(",")
    return 16 if "+avx512f" in present else 8 if "+avx" in present else 4
