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

_ADDRESSES = """
template <class Position> struct Cursor {
  Position at;
  long long step;
  DEVICE Position lane(int k) const { return at + k * step; }
};

// An index out of range is reported, and reads the first element.
DEVICE long long checked(long long index, long long size, unsigned char* fault) {
  const long long position = index < 0 ? index + size : index;
  if (position >= 0 && position < size) return position;
  *fault = 1;
  return 0;
}

DEVICE bool outside(long long index, long long size) {
  return (unsigned long long)index >= (unsigned long long)size;
}
// The first fault is kept, since later ones may only follow from it.
DEVICE void fail(unsigned* fault, unsigned number) {
  if (*fault == 0) *fault = number;
}
"""

_ARITHMETIC = """
// Unlike in fmaxf and fminf, NaN wins.
template <class T> DEVICE T maximum(T a, T b) { return b != b || a < b ? b : a; }
template <class T> DEVICE T minimum(T a, T b) { return b != b || a > b ? b : a; }

DEVICE float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  return (x < 0.0f ? small : 1.0f) / (small + 1.0f);
}

// C++ leaves a division by 0 undefined, and that of the least integer by -1.
template <class T> DEVICE T divide(T a, T b) {
  if constexpr (T(-1) < T(1)) {
    if (b == T(-1)) return T(0ull - (unsigned long long)a);
  }
  return b == 0 ? T(0) : T(a / b);
}

// And the conversion of a float that does not fit.
template <class T> DEVICE int to_int32(T x) {
  return x > T(-0x1p31) && x < T(0x1p31) ? int(x) : int(0x80000000u);
}
template <class T> DEVICE long long to_int64(T x) {
  return x > T(-0x1p63) && x < T(0x1p63) ? (long long)x : (long long)(1ull << 63);
}
template <class T> DEVICE unsigned long long to_uint64(T x) {
  return x >= T(0x1p63) ? to_int64(x - T(0x1p63)) ^ 1ull << 63 : (unsigned long long)to_int64(x);
}
"""

_TEAMS = """
struct Sum {
  static DEVICE float of(float a, float b) { return a + b; }
  static DEVICE double of(double a, double b) { return a + b; }
  template <class T> static DEVICE T of(T a, T b) { return T((unsigned long long)a + b); }
};
struct Max { template <class T> static DEVICE T of(T a, T b) { return maximum(a, b); } };
struct Min { template <class T> static DEVICE T of(T a, T b) { return minimum(a, b); } };

// A shuffle moves the bits of a float, so any other type goes as one or two of those.
template <class T> DEVICE T from_neighbour(T x, int distance) {
  auto words = same_bits<Pack<float, sizeof(T) / 4>>(x);
#pragma unroll
  for (int k = 0; k < int(sizeof(T) / 4); ++k)
    words.lanes[k] = shuffle_xor(words.lanes[k], distance);
  return same_bits<T>(words);
}

// Gives each of TEAM neighbouring threads their total. The whole block must call it.
template <class Fold, int TEAM, class T> DEVICE T across(T x) {
#pragma unroll
  for (int distance = (TEAM < WARP ? TEAM : WARP) / 2; distance > 0; distance /= 2)
    x = Fold::of(x, from_neighbour(x, distance));
  if constexpr (TEAM > WARP) {
    __shared__ T totals[1024 / WARP];
    if (threadIdx.x % WARP == 0) totals[threadIdx.x / WARP] = x;
    __syncthreads();
    const T* ours = totals + threadIdx.x / TEAM * (TEAM / WARP);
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
    """Return what comes before any source. Names that only our kernels use lie a level deeper."""
    inner = "".join([_MEMORY, _ADDRESSES, _ARITHMETIC, _TEAMS])
    body = f"constexpr int WARP = {warp};\n{prelude}{_TYPES}namespace generated {{{inner}}}\n"
    return f"namespace opdock {{\n{body}}}\n".replace("DEVICE", "__device__ __forceinline__")
