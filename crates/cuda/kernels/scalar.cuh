// The scalar operations of generated expressions that C++ lacks or defines differently.

// Unlike fmax and fmin, these give NaN if either operand is NaN.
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

// The identity of a maximum in every lane, for floats and bytes.
template <class T, int V> DEVICE Lanes<T, V> lowest_lanes() {
  Wide<T> values[V];
  const Wide<T> lowest = sizeof(T) > 1 ? Wide<T>(-infinity()) : Wide<T>(same_type<T, i8> ? -128 : 0);
  UNROLL for (int l = 0; l < V; l++) values[l] = lowest;
  return pack<T>(values);
}

// The greatest of several runs of floats or bytes, lane by lane, in 16-bit pairs where the hardware has them.
template <class T, int V> struct Maxima {
  // There is no instruction for four bytes, so they go as the upper bytes of 16-bit numbers: `high` has the odd lanes,
  // and `low` the even ones. Other types use only `high`.
  static constexpr bool PAIRS = same_type<T, u8> && __CUDA_ARCH__ >= 900;
  Lanes<T, V> high = lowest_lanes<T, V>();
  Lanes<T, V> low = high;

  DEVICE void take(const Lanes<T, V>& run) {
    if constexpr (PAIRS) {
      UNROLL for (int w = 0; w < run.WORDS; w++) {
        asm("max.u16x2 %0, %0, %1;" : "+r"(high.words[w]) : "r"(run.words[w]));
        asm("max.u16x2 %0, %0, %1;" : "+r"(low.words[w]) : "r"(run.words[w] << 8));
      }
    } else if constexpr (same_type<T, half> && __CUDA_ARCH__ >= 800) {
      UNROLL for (int w = 0; w < run.WORDS; w++)
        asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(high.words[w]) : "r"(run.words[w]));
    } else {
      Wide<T> values[V];
      UNROLL for (int l = 0; l < V; l++) values[l] = maximum(high[l], run[l]);
      high = pack<T>(values);
    }
  }

  DEVICE Wide<T> operator[](int lane) const {
    Lanes<T, V> all = high;
    constexpr u32 INTERLEAVE_UPPER_BYTES = 0x3715;
    const int word = lane / 4;
    if constexpr (PAIRS) all.words[word] = __byte_perm(high.words[word], low.words[word], INTERLEAVE_UPPER_BYTES);
    return all[lane];
  }
};

// A bit for each tap of a window at `first` that lies in an axis of `size`.
template <int TAPS, int DILATION> DEVICE u32 taps_inside(idx first, idx size) {
  u32 bits = 0;
  UNROLL for (int tap = 0; tap < TAPS; tap++) bits |= u32(first + tap * DILATION >= 0 && first + tap * DILATION < size) << tap;
  return bits;
}

template <class T> constexpr bool is_signed = T(-1) < T(0);
template <class T> DEVICE T sign_of(T x) { return x > T(0) ? T(1) : x == T(0) || x != x ? x : T(-1); }

// Integer operations are defined for every input, as in the interpreter: they wrap, and a zero divisor gives zero.
template <class T> DEVICE T wrapping_negate(T x) { return T(0 - u64(x)); }
template <class T> DEVICE bool is_minus_one(T x) { return is_signed<T> && x == T(-1); }
template <class T> DEVICE T integer_abs(T x) { return x > T(0) || !is_signed<T> ? x : wrapping_negate(x); }
template <class T> DEVICE T integer_rem(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : T(a % b); }

template <class T> DEVICE T integer_div(T a, T b) {
  if (b == 0) return 0;
  return is_minus_one(b) ? wrapping_negate(a) : T(a / b);
}

template <class T> DEVICE T shift_left(T a, T b) { return u64(b) >= 8 * sizeof(T) ? T(0) : T(u64(a) << b); }

template <class T> DEVICE T shift_right(T a, T b) {
  constexpr int BITS = 8 * sizeof(T);
  // C++ leaves a shift by the whole width undefined, so that takes two.
  return u64(b) >= BITS ? T(a >> (BITS - 1) >> 1) : T(a >> b);
}

template <class T> DEVICE T integer_pow(T base, T exponent) {
  if (is_signed<T> && i64(exponent) < 0) {
    // Only the powers of 1 and -1 do not truncate to zero.
    if (base == 1) return base;
    return base == T(-1) ? T(exponent & 1 ? base : 1) : T(0);
  }
  u64 result = 1;
  u64 square = base;
  for (u64 rest = exponent; rest; rest >>= 1) {
    result *= rest & 1 ? square : 1;
    square *= square;
  }
  return T(result);
}

// Casts a float to an integer type. NaN gives zero.
template <class T, class F> DEVICE T truncated(F x) {
  if (x != x) return 0;
  return same_type<T, u64> ? T(u64(x)) : T(i64(x));
}

template <class T> DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// The `quick` functions are approximations, for results that are rounded to 16 bits anyway.
DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float LOG2_E = 1.44269504f;
DEVICE float quick_sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * x)); }

// The polynomial is a fit on 0 to 4, with an absolute error in erf under 2e-5.
DEVICE float quick_erf(float x) {
  const float t = minimum(fabsf(x), 4.f);
  const float log2_erfc = t * (-1.62727087f + t * (-0.92360252f + t * (-0.13662182f + t * 0.01912576f)));
  return copysignf(1 - quick_exp2(log2_erfc), x);
}

// GELU is `max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2`. The polynomial is the one above, with those factors in it.
DEVICE float quick_gelu(float x) {
  const float t = fminf(fabsf(x), 8.f);
  const float log2_tail = -1 + t * (-1.15065427f + t * (-0.46180126f + t * (-0.04830311f + t * 0.00478144f)));
  return maximum(x, 0.f) - t * quick_exp2(log2_tail);
}

DEVICE float quick_one_plus_tanh(float x) { return 2 * quick_reciprocal(1 + quick_exp2(-2 * LOG2_E * x)); }
