
/* Float and bit instructions, as the PTX manual defines them. Approximate ones are exact here. */
#include <fenv.h>
#include <math.h>

typedef union { u64 bits; double f64; float f32; _Float16 f16; } Value;

static void round_as(int how) {
  static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  if (how & ROUNDING) fesetround(modes[(how & ROUNDING) / RZ]);
}
static void restore(int how) {
  if (how & ROUNDING) fesetround(FE_TONEAREST);
}
static float flushed(float x, int how) {
  return how & FTZ && fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x;
}

double unpack(u64 bits, int how) {
  const int format = how & FORMAT;
  const Value x = {format == BF16 ? bits << 16 : bits};
  return format == F64 ? x.f64 : format == F16 ? x.f16 : flushed(x.f32, format == F32 ? how : 0);
}

double to_integral(double x, int how) {
  const int rounding = how & ROUNDING;
  return rounding == RZ ? trunc(x) : rounding == RM ? floor(x) : rounding == RP ? ceil(x) : rint(x);
}

/* It has eight significant bits, and float32's exponents. */
static double nearest_bfloat16(double x, int how) {
  if (!isfinite(x) || x == 0) return x;
  const int last_place = (ilogb(x) < -126 ? -126 : ilogb(x)) - 7;
  return ldexp(to_integral(ldexp(x, -last_place), how), last_place);
}

u64 pack(double x, int how) {
  const int format = how & FORMAT;
  if (how & SAT) x = x > 1 ? 1 : x > 0 ? x : 0;
  if (format == F64) return (Value){.f64 = x}.bits;
  if (isnan(x)) return format == F32 ? 0x7fffffff : 0x7fff;
  volatile double exact = format == BF16 ? nearest_bfloat16(x, how) : x;
  volatile Value y = {0};
  round_as(how);
  if (format == F16) y.f16 = exact;
  else y.f32 = flushed(exact, format == F32 ? how : 0);
  restore(how);
  return format == BF16 ? y.bits >> 16 : y.bits;
}

u64 pack_integer(s128 x, int how) {
  round_as(how);
  volatile s128 exact = x;
  volatile double y = (how & FORMAT) == F32 ? (float)exact : (double)exact;
  restore(how);
  return pack(y, how);
}

u64 saturated(double x, int bits, int is_signed, int how) {
  if (isnan(x)) return bits == 64 || (how & FORMAT) == F64 ? 1ull << (bits - 1) : 0;
  const s128 end = (s128)1 << (bits - is_signed), lowest = is_signed ? -end : 0;
  return x >= (double)end ? end - 1 : x <= (double)lowest ? lowest : (s128)x;
}

#define FLOAT(name, result) \
  u64 float_##name(int how, u64 A, u64 B, u64 C) { \
    volatile double a = unpack(A, how), b = unpack(B, how), c = unpack(C, how); \
    round_as(how); \
    volatile double y = result; \
    restore(how); \
    return pack(y, how); }
#define EXTREME(pick, is_first) \
  how & KEEPS_NAN && isunordered(a, b) ? NAN : a == b ? (is_first ? a : b) : pick(a, b)

FLOAT(add, a + b) FLOAT(sub, a - b) FLOAT(mul, a * b) FLOAT(div, a / b) FLOAT(rcp, 1 / a)
FLOAT(fma, (how & FORMAT) == F32 ? fmaf(a, b, c) : fma(a, b, c))
FLOAT(sqrt, sqrt(a)) FLOAT(rsqrt, 1 / sqrt(a)) FLOAT(ex2, exp2(a)) FLOAT(lg2, log2(a))
FLOAT(sin, sin(a)) FLOAT(cos, cos(a)) FLOAT(tanh, tanh(a))
FLOAT(neg, -a) FLOAT(abs, fabs(a)) FLOAT(copysign, copysign(b, a))
FLOAT(min, EXTREME(fmin, signbit(a))) FLOAT(max, EXTREME(fmax, !signbit(a)))

#define BITS(name) u64 bits_##name(int width, int is_signed, u64 a, u64 b, u64 c, u64 d)
#define EACH_BIT(value) ({ u64 y = 0; for (u64 i = 0; i < width; i++) y |= ((u64)(value) & 1) << i; y; })

BITS(popc) { return __builtin_popcountll(a); }
BITS(clz) { return a ? __builtin_clzll(a) - (64 - width) : width; }
BITS(bfind) { return a ? 63 - __builtin_clzll(a) : 0xffffffff; }
BITS(bfind_shiftamt) { return a ? bits_clz(width, 0, a, 0, 0, 0) : 0xffffffff; }
BITS(brev) { return EACH_BIT(a >> (width - 1 - i)); }
BITS(lop3) { return EACH_BIT(d >> ((a >> i & 1) * 4 + (b >> i & 1) * 2 + (c >> i & 1))); }
BITS(bfi) { return EACH_BIT(i >= (u8)c && i < (u8)c + (u8)d ? a >> (i - (u8)c) : b >> i); }

BITS(bfe) {
  const int start = (u8)b, length = (u8)c, last = start + length < width ? start + length - 1 : width - 1;
  return EACH_BIT(i < length && start + i < width ? a >> (start + i) : is_signed && length ? a >> last : 0);
}

/* Each nibble of `c` picks a byte of `b` and `a`, or with its top bit that byte's sign. */
BITS(prmt) {
  const u64 bytes = b << 32 | a;
  return EACH_BIT(bytes >> (8 * (c >> i / 8 * 4 & 7) + (c >> i / 8 * 4 & 8 ? 7 : i % 8)));
}
