// What a reduction, softmax or norm needs to know of a part of a row. Summaries of disjoint parts join into that of
// their union, so a row can be shared out among threads and blocks.
//
// Each has `empty()`, `join(a, b)`, and `of(values, position)`, where `position(i)` is where `values[i]` lies in the row.

enum Kind { SUM, MEAN, PRODUCT, MAX, MIN, ARG_MAX, ARG_MIN, SOFTMAX, LOG_SOFTMAX, NORMALIZE, RMS_NORMALIZE };

// Whether the layer has one result for a row, rather than one for each element.
constexpr bool REDUCES = KIND < SOFTMAX;

// A sum, product, maximum or minimum.
template <class T> struct Fold {
  T value;

  static DEVICE Fold empty() { return {KIND == MAX ? lowest() : KIND == MIN ? highest() : T(KIND == PRODUCT)}; }

  static DEVICE Fold join(Fold a, Fold b) {
    if (KIND == MAX) return {maximum(a.value, b.value)};
    if (KIND == MIN) return {minimum(a.value, b.value)};
    return {KIND == PRODUCT ? T(a.value * b.value) : T(a.value + b.value)};
  }

  template <int N, class Position> static DEVICE Fold of(const T (&values)[N], Position) {
    Fold total{values[0]};
    UNROLL for (int i = 1; i < N; i++) total = join(total, {values[i]});
    return total;
  }

  DEVICE T result(idx length) const { return KIND == MEAN ? T(value / T(length)) : value; }
};

// The greatest or least element and its position. NaN beats every number, and LAST breaks ties toward the end.
template <class T> struct Extreme {
  T value;
  idx position;

  static DEVICE Extreme empty() { return {0, -1}; }

  static DEVICE Extreme join(Extreme a, Extreme b) {
    if (a.position < 0) return b;
    if (b.position < 0) return a;
    const bool a_is_nan = a.value != a.value;
    const bool b_is_nan = b.value != b.value;
    if (a.value == b.value || (a_is_nan && b_is_nan)) return (a.position < b.position) != LAST ? a : b;
    const bool a_wins = KIND == ARG_MAX ? a.value > b.value : a.value < b.value;
    return a_is_nan || a_wins ? a : b;
  }

  template <int N, class Position> static DEVICE Extreme of(const T (&values)[N], Position position) {
    Extreme best{values[0], position(0)};
    UNROLL for (int i = 1; i < N; i++) best = join(best, {values[i], position(i)});
    return best;
  }

  DEVICE i64 result(idx) const { return greatest<idx>(position, 0); }
};

// Each result of a softmax or norm is a function of `x - shift` and `scale`.
template <class T> struct Scaling {
  T shift;
  T scale;

  DEVICE T apply(T x) const {
    if (KIND == SOFTMAX) return exp(x - shift) * scale;
    return KIND == LOG_SOFTMAX ? x - shift - scale : (x - shift) * scale;
  }
};

// The maximum, and the sum of the exponentials of the elements less that maximum.
template <class T> struct Exponentials {
  T peak;
  T total;

  static DEVICE Exponentials empty() { return {lowest(), 0}; }

  // A part that is masked whole must add zero, not NaN.
  static DEVICE T shift_for(T peak) { return peak == lowest() ? 0 : peak; }

  static DEVICE Exponentials join(Exponentials a, Exponentials b) {
    const T peak = maximum(a.peak, b.peak);
    return {peak, a.total * exp(a.peak - shift_for(peak)) + b.total * exp(b.peak - shift_for(peak))};
  }

  template <int N, class Position> static DEVICE Exponentials of(const T (&values)[N], Position) {
    Exponentials summary{values[0], 0};
    UNROLL for (int i = 1; i < N; i++) summary.peak = maximum(summary.peak, values[i]);
    UNROLL for (int i = 0; i < N; i++) summary.total += exp(values[i] - shift_for(summary.peak));
    return summary;
  }

  DEVICE Scaling<T> scaling() const { return {peak, KIND == SOFTMAX ? 1 / total : log(total)}; }
};

DEVICE float share_of(float part, float whole) { return __fdividef(part, whole); }
DEVICE double share_of(double part, double whole) { return part / whole; }

// The mean and the sum of squared distances from it, joined as Chan et al. do. Unlike the sums of x and of x squared,
// they do not cancel when the mean is far from zero.
template <class T> struct Moments {
  T count;
  T mean;
  T squares;

  static DEVICE Moments empty() { return {0, 0, 0}; }

  static DEVICE Moments join(Moments a, Moments b) {
    const T count = a.count + b.count;
    const T step = b.mean - a.mean;
    const T weighted_step = step * (a.count == 0 ? T(1) : share_of(b.count, count));
    return {count, a.mean + weighted_step, a.squares + b.squares + step * (weighted_step * a.count)};
  }

  template <int N, class Position> static DEVICE Moments of(const T (&values)[N], Position) {
    Moments summary{N, values[0], 0};
    UNROLL for (int i = 1; i < N; i++) summary.mean += values[i];
    summary.mean *= T(1) / N;
    UNROLL for (int i = 0; i < N; i++) summary.squares += (values[i] - summary.mean) * (values[i] - summary.mean);
    return summary;
  }

  DEVICE Scaling<T> scaling() const {
    const T variance = squares / count;
    if (KIND == NORMALIZE) return {mean, rsqrt(variance + epsilon())};
    return {0, rsqrt(variance + mean * mean + epsilon())};
  }
};

// The value of the lane whose number differs from this one's in the bits of `distance`.
template <class T> DEVICE T exchange(T own, int distance) {
  constexpr int WORDS = (sizeof(T) + 3) / 4;
  u32 words[WORDS] = {};
  memcpy(words, &own, sizeof(T));
  UNROLL for (int w = 0; w < WORDS; w++) words[w] = __shfl_xor_sync(~0u, words[w], distance);
  memcpy(&own, words, sizeof(T));
  return own;
}
