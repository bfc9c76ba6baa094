"""Integer dot-product instructions, in the forms that processors have."""

from collections.abc import Callable

from opdock_cpu._jit.codegen.ir import Value, byte_size, vector

#: Two products of bytes must fit 16 bits, and 255 times this does.
SATURATING_PAIR_LIMIT = 128
#: By lanes: the sums of pairs of products of bytes, and of pairs of products of 16-bit integers.
_X86 = {
    4: ("x86.ssse3.pmadd.ub.sw.128", "x86.sse2.pmadd.wd"),
    8: ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
    16: ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
}


def parts(x: Value, element: str) -> Value:
    type = vector(x.lanes * byte_size(x.element) // byte_size(element), element)
    return x.function.emit(type, f"bitcast {x} to {type}")


def _fenced(total: Value) -> Value:
    """Keep LLVM from regrouping the sums, and running out of registers. It costs nothing."""
    return total.cast("bitcast", "float").intrinsic("arithmetic.fence").cast("bitcast", "i32")


def _dot_i16(a: Value, b: Value, total: Value) -> Value:
    """Multiply pairs of int16. LLVM knows this form as one instruction, with the sum in VNNI."""
    a, b = (parts(x, "i16").cast("sext", "i32") for x in (a, b))
    products = a * b
    return _fenced(total + (products.part(0, total.lanes, 2) + products.part(1, total.lanes, 2)))


def _dot_u8i8(a: Value, b: Value, total: Value) -> Value:
    call, (pairs, fours) = total.function.intrinsic, _X86[total.lanes]
    sums = call(pairs, vector(2 * total.lanes, "i16"), [], parts(a, "i8"), parts(b, "i8"))
    return _fenced(total + call(fours, total.type, [], sums, sums.like(1)))


def _dot_vnni(a: Value, b: Value, total: Value) -> Value:
    name = f"x86.avx512.vpdpbusd.{total.lanes * 32}"
    return total.function.intrinsic(name, total.type, [], total, a, b)


METHODS: dict[str, Callable[[Value, Value, Value], Value]] = {
    "float": Value.fma,
    "dot_i16": _dot_i16,
    "dot_u8i8": _dot_u8i8,
    "vnni": _dot_vnni,
}
