// CUDA's built-in names, for a kernel that the host's compiler builds.
#pragma once

#include "emulator.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __builtin_assume(condition) ((condition) ? void() : __builtin_trap())

// <cmath> would double the time to compile a kernel.
#define FUNCTION(name)                                           \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define FUNCTION_OF_TWO(name)                                                \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
FUNCTION(fabs) FUNCTION(floor) FUNCTION(ceil) FUNCTION(rint) FUNCTION(trunc) FUNCTION(sqrt) FUNCTION(erf)
FUNCTION(exp) FUNCTION(expm1) FUNCTION(log) FUNCTION(log1p)
FUNCTION(sin) FUNCTION(cos) FUNCTION(tan) FUNCTION(asin) FUNCTION(acos) FUNCTION(atan)
FUNCTION(sinh) FUNCTION(cosh) FUNCTION(tanh) FUNCTION(asinh) FUNCTION(acosh) FUNCTION(atanh)
FUNCTION_OF_TWO(fmod) FUNCTION_OF_TWO(pow) FUNCTION_OF_TWO(fmin) FUNCTION_OF_TWO(fmax)
#undef FUNCTION
#undef FUNCTION_OF_TWO
#define isfinite __builtin_isfinite
#define isnan __builtin_isnan
#define fabsf __builtin_fabsf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
#define fmaf __builtin_fmaf
#define copysignf __builtin_copysignf
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

template <class To, class From> To same_bits(From value) { return emulator::argument(value).template get<To>(); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return same_bits<float>(x); }
inline float __int_as_float(int x) { return same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return same_bits<double>(x); }
inline int __double2loint(double x) { return int(same_bits<uint64_t>(x)); }
inline int __double2hiint(double x) { return int(same_bits<uint64_t>(x) >> 32); }
inline double __hiloint2double(unsigned high, unsigned low) { return same_bits<double>(uint64_t(high) << 32 | low); }

inline float __fdividef(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) { return x * y; }
// These saturate, and make NaN zero.
inline int __float2int_rn(float x) { return x == x ? int(fmin(fmax(double(rint(x)), -0x1p31), 0x1p31 - 1)) : 0; }
inline unsigned __float2uint_rn(float x) { return unsigned(fmin(fmax(double(rint(x)), 0.0), 0x1p32 - 1)); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  uint64_t const bytes = uint64_t(high) << 32 | low;
  unsigned word = 0;
  for (int at = 0; at < 4; at++) word |= (bytes >> 8 * (choices >> 4 * at & 7) & 0xff) << 8 * at;
  return word;
}

// Only one thread runs at a time.
template <class T, class Term> T atomicAdd(T* sum, Term term) {
  T const before = *sum;
  *sum += term;
  return before;
}

inline void __syncthreads() { emulator::block_barrier(false); }
inline int __syncthreads_or(int vote) { return emulator::block_barrier(vote); }
inline void __syncwarp() { emulator::warp_values(0); }

template <class T> T __shfl_sync(unsigned, T own, unsigned lane) {
  return same_bits<T>(emulator::warp_values(same_bits<uint64_t>(own))[lane % 32]);
}
template <class T> T __shfl_xor_sync(unsigned mask, T own, unsigned bits) { return __shfl_sync(mask, own, threadIdx.x ^ bits); }
template <class T> T __shfl_up_sync(unsigned mask, T own, unsigned distance) {
  unsigned const lane = threadIdx.x % 32;
  return __shfl_sync(mask, own, lane < distance ? lane : lane - distance);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  uint64_t const* votes = emulator::warp_values(vote);
  unsigned word = 0;
  for (int lane = 0; lane < 32; lane++) word |= votes[lane] << lane;
  return word;
}

inline size_t __cvta_generic_to_shared(void const* pointer) { return emulator::shared_address(pointer); }
inline void* __cvta_shared_to_generic(size_t address) { return emulator::shared_pointer(address); }
