"""Each dtype as LLVM holds it, and the conversions between them.

A bool is a bit in a register and a byte in memory. A half is its 16 bits.
"""

from opdock_core import as_dtype
from opdock_cpu._jit.codegen.ir import Function, Value, byte_size, vector
from opdock_graph.fuser import HALVES, Term

_FLOATS = {"float32": "float", "float64": "double"}


def element_of(dtype: str) -> str:
    """Return the type of an element in memory."""
    return _FLOATS.get(dtype) or f"i{8 * as_dtype(dtype).itemsize}"


def is_signed(dtype: str) -> bool:
    return dtype.startswith("int")


def constant(function: Function, term: Term, lanes: int) -> Value:
    element = "i1" if term.dtype == "bool" else element_of(term.dtype)
    number = term.value if term.dtype in _FLOATS else term.value.view(f"i{term.value.itemsize}")
    return function.constant(vector(lanes, element), number.item())


def cast(x: Value, source: str, target: str) -> Value:
    if source in HALVES:
        return _widened(x, source)
    if target in HALVES:
        return _narrowed(x, target)
    if target == "bool":
        return x.compare("!=", 0)
    element = element_of(target)
    if target not in _FLOATS:
        return _truncated(x, target) if x.is_float else _resized(x, element, is_signed(source))
    if x.is_float:
        return x.cast("fpext" if element == "double" else "fptrunc", element)
    return x.cast("sitofp" if is_signed(source) else "uitofp", element)


def _resized(x: Value, element: str, signed: bool) -> Value:
    if x.element == element:
        return x
    if x.element != "i1" and byte_size(element) < byte_size(x.element):
        return x.cast("trunc", element)
    return x.cast("sext" if signed else "zext", element)


def _truncated(x: Value, target: str) -> Value:
    """Convert a float to an integer. LLVM's own is undefined where the value does not fit."""
    if target == "uint64":
        large = x >= 2.0**63
        low = _truncated(large.choose(x - 2.0**63, x), "int64")
        return low.binary("xor", large.cast("zext", "i64").binary("shl", 63))
    bits = 64 if target in ("int64", "uint32") else 32
    fits = x.intrinsic("fabs") < 2.0 ** (bits - 1)
    whole = fits.choose(x.cast("fptosi", f"i{bits}"), -(1 << (bits - 1)))
    return _resized(whole, element_of(target), True)


def _widened(bits: Value, dtype: str) -> Value:
    if dtype == "float16":
        return bits.cast("bitcast", "half").cast("fpext", "float")
    return bits.cast("zext", "i32").binary("shl", 16).cast("bitcast", "float")


def _narrowed(x: Value, dtype: str) -> Value:
    """Round to the nearest half, ties to even."""
    if dtype == "float16":
        return x.cast("fptrunc", "half").cast("bitcast", "i16")
    bits = x.cast("bitcast", "i32")
    # A carry out of a NaN's fraction would make it a number.
    rounded = x.compare("!=", x).choose(0x7FC00000, bits + 0x7FFF + (bits.binary("lshr", 16) & 1))
    return rounded.binary("lshr", 16).cast("trunc", "i16")
