"""Transposed tiles, for a loop in which each lane walks along a row of its own.

Taking one element from each row would cost a load for each lane. So a stretch of every row is
loaded at once, and transposed into a buffer that holds a vector for each step of the loop.
"""

from collections.abc import Sequence

from opdock_cpu._jit.codegen.ir import Value, joined
from opdock_cpu._jit.language.affine import LoopView, constant_trips
from opdock_cpu._jit.language.bounds_checks import may_stop
from opdock_cpu._jit.language.divergence import Divergence
from opdock_kernel.classes import frozen
from opdock_kernel.emitting import Access, Array, Expression, For, Load, Store, walk

#: The steps in a tile, which for floats is a cache line; and those that are transposed together.
STEPS, QUAD = 16, 4


@frozen
class Tile:
    array: Array
    #: In terms of the loop's index, and of what the loop does not change.
    indices: tuple[Expression, ...]


def tiles_of(loop: For, divergence: Divergence) -> dict[Access, Tile]:
    """Return the accesses that can go through a tile, if all lanes are active.

    Their checks have left the loop already, since each is affine and sure to be reached.
    """
    if (constant_trips(loop) or STEPS) < 2 * QUAD or any(map(may_stop, loop.body)):
        return {}
    view, tiles = LoopView(loop), dict[Access, Tile]()
    for x in loop.body:
        if isinstance(x, Load | Store) and x.array.shape is None and x.array.unit_stride:
            slopes = [view.slope(index) for index in x.indices]
            walks = slopes == [0] * (len(slopes) - 1) + [1]
            across = [divergence.slope(index) for index in x.indices]
            if walks and any(slope != 0 for slope in across) and across != slopes:
                indices = (view.at(index, loop.index) for index in x.indices)
                tiles[x] = Tile(x.array, tuple(index for index in indices if index))
    accesses = [x for x in walk(loop.body) if isinstance(x, Access)]
    for array in {x.array for x in accesses if not isinstance(x, Load)}:
        # Nothing may read memory whose new value is still in a buffer.
        if len({tiles.get(x) for x in accesses if x.array == array}) > 1:
            tiles = {x: tile for x, tile in tiles.items() if x.array != array}
    return tiles


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """Transpose each square of four lanes in four vectors. No element leaves its square."""
    lanes = vectors[0].lanes

    def mixed(a: Value, b: Value, pattern: Sequence[int]) -> Value:
        order = [
            start + k % QUAD + k // QUAD * lanes for start in range(0, lanes, QUAD) for k in pattern
        ]
        return joined([a, b]).shuffled(order)

    a, b, c, d = vectors
    halves = [(mixed(a, b, zipped), mixed(c, d, zipped)) for zipped in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*pair, half) for pair in halves for half in ((0, 1, 4, 5), (2, 3, 6, 7))]


def concatenated(parts: Sequence[Value]) -> Value:
    middle = len(parts) // 2
    return (
        joined([concatenated(parts[:middle]), concatenated(parts[middle:])]) if middle else parts[0]
    )
