// What NVRTC and hiprtc define for a kernel. It includes nothing, which keeps a build short.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct dim3 { unsigned x, y, z; };

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
float host_shuffle_xor(float x, int distance);
float fabsf(float), fmaf(float, float, float), fmaxf(float, float), fminf(float, float);
double fabs(double);
}

#ifdef __HIPCC_RTC__
inline float __shfl_xor(float x, int distance) { return host_shuffle_xor(x, distance); }
#else
inline float __shfl_xor_sync(unsigned, float x, int distance) {
  return host_shuffle_xor(x, distance);
}
#endif

// A fibre is never interrupted, so any sum is atomic. The vendors have just these types in common.
#define HOST_ATOMIC_ADD(T) inline T atomicAdd(T* at, T x) { T old = *at; *at = old + x; return old; }
HOST_ATOMIC_ADD(int) HOST_ATOMIC_ADD(unsigned) HOST_ATOMIC_ADD(unsigned long long)
HOST_ATOMIC_ADD(float) HOST_ATOMIC_ADD(double)

template <unsigned...> struct HostIndices {};

template <class... P, unsigned... I>
void host_call(void (*kernel)(P...), void** arguments, HostIndices<I...>) {
  kernel(*(P*)arguments[I]...);
}
// Takes the arguments as a driver does: from a list of their addresses.
template <class... P> void host_call(void (*kernel)(P...), void** arguments) {
  host_call(kernel, arguments, HostIndices<__integer_pack(sizeof...(P))...>());
}

// A letter for each parameter: "p" for a pointer, or else its size from "A" on.
template <class T> constexpr char host_letter = 'A' + sizeof(T) - 1;
template <class T> constexpr char host_letter<T*> = 'p';
template <class... P> const char* host_signature(void (*)(P...)) {
  static const char letters[] = {host_letter<P>..., 0};
  return letters;
}
