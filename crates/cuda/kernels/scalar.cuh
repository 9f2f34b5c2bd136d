// The scalar operations of generated expressions that C++ lacks or defines differently.

template <class T> DEVICE T maximum(T a, T b) { return a != a || b < a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a != a || a < b ? a : b; }
#if __CUDA_ARCH__ >= 800
template <> DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
template <> DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// For floats and bytes.
template <class T, int V> DEVICE Lanes<T, V> lowest_lanes() {
  Wide<T> values[V];
  UNROLL for (int l = 0; l < V; l++) values[l] = sizeof(T) > 1 ? Wide<T>(-infinity()) : Wide<T>(same_type<T, i8> ? -128 : 0);
  return pack<T>(values);
}

// The greatest of several runs of floats or bytes, lane by lane, in 16-bit pairs where the hardware has them.
template <class T, int V> struct Maxima {
  // Of unsigned bytes, `high` has the odd lanes and `low` the even ones, each in the top of a pair.
  static constexpr bool PAIRS = same_type<T, u8> && __CUDA_ARCH__ >= 900;
  Lanes<T, V> high = lowest_lanes<T, V>(), low = high;

  DEVICE void take(const Lanes<T, V>& run) {
    if constexpr (PAIRS) {
      UNROLL for (int w = 0; w < run.WORDS; w++) {
        asm("max.u16x2 %0, %0, %1;" : "+r"(high.words[w]) : "r"(run.words[w]));
        asm("max.u16x2 %0, %0, %1;" : "+r"(low.words[w]) : "r"(run.words[w] << 8));
      }
    } else if constexpr (same_type<T, half> && __CUDA_ARCH__ >= 800) {
      UNROLL for (int w = 0; w < run.WORDS; w++) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(high.words[w]) : "r"(run.words[w]));
    } else {
      Wide<T> values[V];
      UNROLL for (int l = 0; l < V; l++) values[l] = maximum(high[l], run[l]);
      high = pack<T>(values);
    }
  }

  DEVICE Wide<T> operator[](int lane) const {
    Lanes<T, V> all = high;
    if constexpr (PAIRS) all.words[lane / 4] = __byte_perm(high.words[lane / 4], low.words[lane / 4], 0x3715);
    return all[lane];
  }
};

template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> DEVICE T sign_of(T x) { return x > T(0) ? T(1) : x == T(0) || x != x ? x : T(-1); }

template <class T> DEVICE T integer_abs(T x) { return x > T(0) || !is_signed<T> ? x : T(0 - u64(x)); }
template <class T> DEVICE T integer_div(T a, T b) { return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? T(0 - u64(a)) : T(a / b); }
template <class T> DEVICE T integer_rem(T a, T b) { return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b); }
template <class T> DEVICE T shift_left(T a, T b) { return u64(b) >= 8 * sizeof(T) ? T(0) : T(u64(a) << b); }
template <class T> DEVICE T shift_right(T a, T b) { return u64(b) >= 8 * sizeof(T) ? T(a >> (8 * sizeof(T) - 1) >> 1) : T(a >> b); }

template <class T> DEVICE T integer_pow(T base, T exponent) {
  if (is_signed<T> && i64(exponent) < 0) return base == 1 ? base : base == T(-1) ? T(exponent & 1 ? base : 1) : T(0);
  u64 result = 1, square = base;
  for (u64 rest = exponent; rest; rest >>= 1, square *= square) result *= rest & 1 ? square : 1;
  return T(result);
}

template <class T, class F> DEVICE T truncated(F x) { return x != x ? T(0) : same_type<T, u64> ? T(u64(x)) : T(i64(x)); }
template <class T> DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// For results that are rounded to 16 bits anyway.
constexpr float LOG2_E = 1.44269504f;
DEVICE float quick_sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * x)); }
// A fit of log2(erfc) on 0 to 4, with an absolute error in erf under 2e-5.
DEVICE float quick_erf(float x) {
  const float t = minimum(fabsf(x), 4.f);
  return copysignf(1 - quick_exp2(t * (-1.62727087f + t * (-0.92360252f + t * (-0.13662182f + t * 0.01912576f)))), x);
}
