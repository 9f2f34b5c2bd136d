// What the attention kernels share: a softmax that takes OWN_KEYS scores of each query at a time, and the weighted
// sums of VALUE_COLUMNS values that it keeps rescaling. A thread has its part of queries `query` and `query + 8`.

template <class F> DEVICE float across_quad(float x, F join) {
  x = join(x, __shfl_xor_sync(~0u, x, 1));
  return join(x, __shfl_xor_sync(~0u, x, 2));
}

// A thread's share of 16 rows: element 4j + 2h + e is row h, column 8j + 2q + e.
struct State {
  float sums[VALUE_COLUMNS / 2] = {}, peak[2] = {-infinity(), -infinity()}, total[2] = {};

  // Moves row `h` to a peak of at least `other`, and returns what to subtract from new scores.
  DEVICE float raise(int h, float other) {
    const float top = fmaxf(peak[h], other), shift = top == -infinity() ? 0 : top;
    const float factor = quick_exp2((peak[h] - shift) * LOG2_E);
    peak[h] = top, total[h] *= factor;
    UNROLL for (int j = 0; j < VALUE_COLUMNS / 4; j++) sums[j / 2 * 4 + 2 * h + j % 2] *= factor;
    return shift;
  }
};

struct Masks {
  Lanes<Mask, 2> pairs[OWN_KEYS / 8][MASK_ROWS];

  DEVICE Masks(const Args& a, idx batch, idx head, idx query, idx first_key) {
    if constexpr (MASKED) {
      UNROLL for (int j = 0; j < OWN_KEYS / 8; j++) UNROLL for (int h = 0; h < MASK_ROWS; h++) {
        const idx row = query + 8 * h, key = first_key + 8 * j + threadIdx.x % 4 * 2;
        const Mask* at = a.mask + batch * a.mask_batch() + head * a.mask_head() + row * a.mask_row() + key * a.mask_key();
        pairs[j][h] = load<2, MASK_WIDTH>(at, a.mask_key(), row < a.queries() ? least<idx>(a.keys() - key, 2) : 0);
      }
    }
  }
};

// Turns products into weights. Only the first `left` keys exist.
DEVICE void weigh(State& state, float (&scores)[OWN_KEYS / 2], const Masks& masks, idx left) {
  // A positive scale keeps the order, so it can join the exponent's factor.
  const bool scales_late = !MASKED && scale() > 0;
  const float factor = scales_late ? scale() : 1;
  if (!scales_late) UNROLL for (int i = 0; i < OWN_KEYS / 2; i++)
    scores[i] = MASKED ? scores[i] * scale() + masks.pairs[i / 4][i / 2 % MASK_ROWS][i % 2] : scores[i] * scale();
  if (left < OWN_KEYS) UNROLL for (int i = 0; i < OWN_KEYS / 2; i++)
    if (i / 4 * 8 + i % 2 >= left - int(threadIdx.x % 4 * 2)) scores[i] = -infinity();
  UNROLL for (int h = 0; h < 2; h++) {
    float top = -infinity();
    UNROLL for (int j = 0; j < OWN_KEYS / 4; j++) top = fmaxf(top, scores[j / 2 * 4 + 2 * h + j % 2]);
    const float shift = state.raise(h, factor * across_quad(top, [](float x, float y) { return fmaxf(x, y); }));
    UNROLL for (int j = 0; j < OWN_KEYS / 4; j++) {
      float& score = scores[j / 2 * 4 + 2 * h + j % 2];
      // Masks reach -3.4e38, so there the subtraction must come first.
      score = quick_exp2(MASKED ? (score - shift) * LOG2_E : score * (factor * LOG2_E) - shift * LOG2_E);
      state.total[h] += score;
    }
  }
}

DEVICE void finish(const Args& a, const State& state, idx batch, idx head, idx query) {
  UNROLL for (int h = 0; h < 2; h++) {
    const float total = across_quad(state.total[h], [](float x, float y) { return x + y; }), factor = 1 / total;
    const bool blank = (ZERO_NAN && !(total > 0)) || a.keys() == 0;
    UNROLL for (int j = 0; j < VALUE_WIDTH / 8; j++) {
      const float values[2] = {blank ? 0 : state.sums[4 * j + 2 * h] * factor, blank ? 0 : state.sums[4 * j + 2 * h + 1] * factor};
      const Place place = locate(a, batch, head, query + 8 * h, 8 * j + threadIdx.x % 4 * 2);
      Tail::finish(a, place, Tail::load(a, place), values);
    }
  }
}
