"""Small codes packed into words, least significant bit first."""

import numpy as np

from opdock_array._arguments import normalize_axis, scalar
from opdock_array._table import Array, Namespace, kernel
from opdock_core import dtype_from_code


def _layout(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """Return the radix, the codes in a group, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None:
        if not 1 <= bits <= 8:
            raise ValueError(f"bits must be from 1 to 8, not {bits}")
        return 2**bits, 1, bits
    if bits is not None or radix is None or group_size is None:
        raise ValueError("set either bits, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
        raise ValueError(
            f"radix {radix} and group_size {group_size} are out of range: the radix must be "
            "from 2 to 256, group_size positive, and radix ** group_size below 2 ** 63"
        )
    return radix, group_size, (radix**group_size - 1).bit_length()


def _pad_rows(xp: Namespace, x: Array, multiple: int) -> Array:
    padding = xp.zeros((*x.shape[:-1], -x.shape[-1] % multiple), x.dtype)
    return xp.concatenate([x, padding], axis=-1)


def _to_digits(xp: Namespace, x: Array, base: int, count: int) -> Array:
    """Replace each number of a row with `count` uint8 digits."""
    digits = xp.empty((*x.shape, count), np.uint8)
    width = base.bit_length() - 1
    for place in range(count):
        if base == 1 << width:
            digits[..., place] = (x >> (width * place)) & (base - 1)
        else:
            digits[..., place] = x // base**place % base
    return digits.reshape(*x.shape[:-1], x.shape[-1] * count)


def _from_digits(xp: Namespace, digits: Array, base: int, count: int) -> Array:
    """Join each `count` digits of a row into a number, of the smallest type that holds it."""
    digits = _pad_rows(xp, digits, count)
    dtype = np.min_scalar_type(base**count - 1)
    numbers = digits[..., ::count].astype(dtype)
    for place in range(1, count):
        numbers += digits[..., place::count].astype(dtype) * base**place
    return numbers


@kernel("Pack")
def pack(
    xp: Namespace,
    x: Array,
    *,
    axis: int,
    bits: int | None,
    group_size: int | None,
    output_type: int,
    radix: int | None,
) -> Array:
    radix, group_size, width = _layout(bits, radix, group_size)
    word = dtype_from_code(output_type)
    if word.name not in ("uint8", "uint32"):
        raise ValueError(f"output_type must be UINT8 (2) or UINT32 (12), not {word}")
    axis = normalize_axis(axis, x.ndim)
    groups = _from_digits(xp, xp.moveaxis(x, axis, -1), radix, group_size)
    if 8 % width:
        octets = _from_digits(xp, _to_digits(xp, groups, 2, width), 2, 8)
    else:
        octets = _from_digits(xp, groups, 2**width, 8 // width)
    return xp.moveaxis(_from_digits(xp, octets, 256, word.itemsize), -1, axis)


@kernel("Unpack")
def unpack(
    xp: Namespace,
    x: Array,
    count: Array,
    *,
    axis: int,
    bits: int | None,
    group_size: int | None,
    radix: int | None,
) -> Array:
    radix, group_size, width = _layout(bits, radix, group_size)
    axis = normalize_axis(axis, x.ndim)
    length, word_bits = scalar("count", count), 8 * x.dtype.itemsize
    group_count = -(-length // group_size)
    words = -(-group_count * width // word_bits)
    if length < 0 or x.shape[axis] != words:
        raise ValueError(
            f"count is {length}, which takes {words} words, but axis {axis} has {x.shape[axis]}"
        )
    rows = xp.moveaxis(x, axis, -1)
    if 8 % width:
        groups = _from_digits(xp, _to_digits(xp, rows, 2, word_bits), 2, width)
    else:
        groups = _to_digits(xp, rows, 2**width, word_bits // width)
    codes = groups if group_size == 1 else _to_digits(xp, groups, radix, group_size)
    return xp.moveaxis(codes[..., :length], -1, axis)
