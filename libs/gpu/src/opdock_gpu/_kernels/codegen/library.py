"""The types and functions that every kernel may use, on top of the vendor's prelude."""

_TYPES = """
struct Half { unsigned short bits; };
struct Bfloat16 { unsigned short bits; };
struct Bool { unsigned char byte; };

template <class To, class From> DEVICE To same_bits(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}

template <class T> DEVICE T widen(T x) { return x; }
DEVICE bool widen(Bool x) { return x.byte != 0; }
DEVICE float widen(Half x) { return float_from_half_bits(x.bits); }
DEVICE float widen(Bfloat16 x) { return same_bits<float>(unsigned(x.bits) << 16); }

template <class T> DEVICE T narrow(float x);
template <> DEVICE float narrow<float>(float x) { return x; }
template <> DEVICE Bool narrow<Bool>(float x) { return Bool{x != 0.0f}; }
template <> DEVICE Half narrow<Half>(float x) { return Half{half_bits_from_float(x)}; }
template <> DEVICE Bfloat16 narrow<Bfloat16>(float x) {
  // To nearest, ties to even. A carry out of a NaN's fraction would make it a number.
  const unsigned bits = same_bits<unsigned>(x);
  const unsigned rounded = x != x ? 0x7fc00000u : bits + 0x7fffu + (bits >> 16 & 1u);
  return Bfloat16{(unsigned short)(rounded >> 16)};
}
"""

_MEMORY = """
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T lanes[N]; };

template <class T, int N> DEVICE Pack<T, N> load(const char* at) { return *(const Pack<T, N>*)at; }
template <class T, int N> DEVICE void store(Pack<T, N> x, char* at) { *(Pack<T, N>*)at = x; }

template <class T, int N, class Step> DEVICE Pack<T, N> load(const char* at, Step step) {
  Pack<T, N> x;
#pragma unroll
  for (int k = 0; k < N; ++k) x.lanes[k] = *(const T*)(at + k * step);
  return x;
}
template <class T, int N, class Step> DEVICE void store(Pack<T, N> x, char* at, Step step) {
#pragma unroll
  for (int k = 0; k < N; ++k) *(T*)(at + k * step) = x.lanes[k];
}

// Granlund and Montgomery's division by an invariant integer, for n below 2^31.
DEVICE unsigned quotient(unsigned n, unsigned factor, unsigned shift) {
  return (unsigned((unsigned long long)n * factor >> 32) + n) >> shift;
}
"""

_ARITHMETIC = """
// Unlike in fmaxf and fminf, NaN wins.
DEVICE float maximum(float a, float b) { return b != b || a < b ? b : a; }
DEVICE float minimum(float a, float b) { return b != b || a > b ? b : a; }

DEVICE float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  return (x < 0.0f ? small : 1.0f) / (small + 1.0f);
}
"""

_TEAMS = """
struct Sum { static DEVICE float of(float a, float b) { return a + b; } };
struct Max { static DEVICE float of(float a, float b) { return maximum(a, b); } };
struct Min { static DEVICE float of(float a, float b) { return minimum(a, b); } };

// Gives each of TEAM neighbouring threads their total. The whole block must call it.
template <class Fold, int TEAM> DEVICE float across(float x) {
#pragma unroll
  for (int distance = (TEAM < WARP ? TEAM : WARP) / 2; distance > 0; distance /= 2)
    x = Fold::of(x, shuffle_xor(x, distance));
  if constexpr (TEAM > WARP) {
    __shared__ float totals[1024 / WARP];
    if (threadIdx.x % WARP == 0) totals[threadIdx.x / WARP] = x;
    __syncthreads();
    const float* ours = totals + threadIdx.x / TEAM * (TEAM / WARP);
    x = ours[0];
#pragma unroll
    for (int warp = 1; warp < TEAM / WARP; ++warp) x = Fold::of(x, ours[warp]);
    // The next call writes to the same memory.
    __syncthreads();
  }
  return x;
}
"""


def header(prelude: str, warp: int) -> str:
    parts = [f"constexpr int WARP = {warp};\n", prelude, _TYPES, _MEMORY, _ARITHMETIC, _TEAMS]
    body = "".join(parts).replace("DEVICE", "__device__ __forceinline__")
    return f"namespace opdock {{\n{body}}}\n"
