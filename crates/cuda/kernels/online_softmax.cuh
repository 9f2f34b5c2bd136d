// What the attention kernels share: a softmax that takes OWN_KEYS scores of each query at a time, and the weighted
// sums of VALUE_COLUMNS values that it keeps rescaling.
//
// A thread has its part of two rows, those of queries `query` and `query + 8`. Element 4j + 2h + e of an array of scores
// or sums lies in row h, and in column 8j + 2q + e, where q is the thread's place in its quad.

DEVICE constexpr int in_row(int h, int i) { return i / 2 * 4 + 2 * h + i % 2; }
DEVICE int quad_column() { return threadIdx.x % 4 * 2; }

template <class Join> DEVICE float across_quad(float x, Join join) {
  x = join(x, __shfl_xor_sync(~0u, x, 1));
  return join(x, __shfl_xor_sync(~0u, x, 2));
}

// A thread's first query.
struct Query {
  idx batch;
  idx head;
  idx row;
};

// The chunks of KEYS keys that `count` queries from `first` on can see.
struct Chunks {
  int first = 0;
  int end;

  DEVICE Chunks(const Args& a, idx first_query, int count) {
    idx keys = a.keys();
    if constexpr (HAS_HIGH) keys = greatest<idx>(least<idx>(keys, first_query + count + a.band_high()), 0);
    end = quotient(keys + KEYS - 1, KEYS);
    if constexpr (HAS_LOW) first = least<idx>(quotient(greatest<idx>(first_query + a.band_low(), 0), KEYS), end);
  }

  DEVICE void keep_share(int share, int shares) {
    const int count = end - first;
    end = first + quotient(count * (share + 1), shares);
    first += quotient(count * share, shares);
  }
};

// The masks, biases and caps: a generated expression on the scores, in `namespace next`.
#ifdef CHAINED
struct ScoreExpression {
  static constexpr bool EXISTS = true;
  const next::Args& a;
  Query query;
  idx first_key;
  // SCORE_ROWS is 1 if no operand varies by query.
  next::Tail::Operands operands[OWN_KEYS / 8][SCORE_ROWS];

  DEVICE ScoreExpression(const Args& all, const Query& query, idx first_key)
      : a(reinterpret_cast<const next::Args&>(all)), query(query), first_key(first_key) {}

  DEVICE next::Place place(int j, int h, bool is_inside = false) const {
    const idx key = first_key + 8 * j + quad_column();
    return {{query.batch, query.head, least<idx>(query.row + 8 * h, a.queries() - 1), key}, is_inside ? 2 : int(least<idx>(a.keys() - key, 2))};
  }

  DEVICE void load_all(bool is_inside) {
    UNROLL for (int i = 0; i < OWN_KEYS / 8 * SCORE_ROWS; i++)
      operands[i / SCORE_ROWS][i % SCORE_ROWS] = next::Tail::load(a, place(i / SCORE_ROWS, i % SCORE_ROWS, is_inside));
  }

  // All chunks but the last need no test for the end of the keys.
  DEVICE void load() {
    if (first_key + OWN_KEYS <= a.keys()) load_all(true);
    else load_all(false);
  }

  DEVICE void apply(float (&scores)[OWN_KEYS / 2]) const {
    UNROLL for (int pair = 0; pair < OWN_KEYS / 4; pair++) {
      const int j = pair / 2;
      const int h = pair % 2;
      const float scaled[2] = {scores[2 * pair] * scale(), scores[2 * pair + 1] * scale()};
      const auto results = next::Tail::compute(a, place(j, h), operands[j][h % SCORE_ROWS], scaled);
      scores[2 * pair] = results[0];
      scores[2 * pair + 1] = results[1];
    }
  }
};
#else
// The scale is positive and keeps the order, so it joins the exponent's factor.
struct ScoreExpression {
  static constexpr bool EXISTS = false;
  DEVICE ScoreExpression(const Args&, const Query&, idx) {}
  DEVICE void load() {}
  DEVICE void apply(float (&)[OWN_KEYS / 2]) const {}
};
#endif

// Hides the keys past the last and those outside the band. Most chunks have neither.
DEVICE void hide_keys(const Args& a, float (&scores)[OWN_KEYS / 2], const Query& query, idx first_key) {
  const idx warp_row = query.row - threadIdx.x % 32 / 4;
  const bool passes_end = first_key + OWN_KEYS > a.keys();
  const bool passes_high = HAS_HIGH && first_key + OWN_KEYS - 1 > warp_row + a.band_high();
  const bool passes_low = HAS_LOW && first_key < warp_row + 15 + a.band_low();
  if (!passes_end && !passes_high && !passes_low) return;
  UNROLL for (int h = 0; h < 2; h++) {
    // Counted from this thread's first column, so that each test is against a constant.
    const idx origin = first_key + quad_column();
    const idx last = (HAS_HIGH ? least<idx>(a.keys() - 1, query.row + 8 * h + a.band_high()) : a.keys() - 1) - origin;
    const idx first = query.row + 8 * h + a.band_low() - origin;
    UNROLL for (int i = 0; i < OWN_KEYS / 4; i++) {
      const int column = i / 2 * 8 + i % 2;
      if (column > last || (HAS_LOW && column < first)) scores[in_row(h, i)] = -infinity();
    }
  }
}

struct State {
  float sums[VALUE_COLUMNS / 2] = {};
  float peak[2] = {-infinity(), -infinity()};
  float total[2] = {};
  float pending[2] = {1, 1};  // the factors that `sums` still lack, since the peaks last rose

  // Moves row `h` to a peak of at least `other`, and returns what to subtract from new scores.
  DEVICE float raise(int h, float other) {
    const float top = fmaxf(peak[h], other);
    const float shift = top == -infinity() ? 0 : top;
    pending[h] = quick_exp2((peak[h] - shift) * LOG2_E);
    peak[h] = top;
    total[h] *= pending[h];
    return shift;
  }

  // It is apart from `raise`, since tensor cores may still be adding to the sums then.
  DEVICE void rescale() {
    UNROLL for (int i = 0; i < VALUE_COLUMNS / 2; i++) sums[i] *= pending[i / 2 % 2];
  }

  // Turns a chunk's products into weights. Call `rescale` before adding their values.
  DEVICE void weigh(const Args& a, float (&scores)[OWN_KEYS / 2], const ScoreExpression& expression, const Query& query, idx first_key) {
    expression.apply(scores);
    hide_keys(a, scores, query, first_key);
    const float factor = ScoreExpression::EXISTS ? 1 : scale();
    UNROLL for (int h = 0; h < 2; h++) {
      // Two chains of maxima and of sums, so that a warp need not wait for each result.
      float tops[2] = {scores[in_row(h, 0)], scores[in_row(h, 1)]};
      UNROLL for (int i = 2; i < OWN_KEYS / 4; i++) tops[i % 2] = fmaxf(tops[i % 2], scores[in_row(h, i)]);
      const float top = across_quad(fmaxf(tops[0], tops[1]), [](float x, float y) { return fmaxf(x, y); });
      float shift = raise(h, factor * top);
      // Masks reach -3.4e38. Where one decides the peak, the subtraction must come before the product.
      constexpr float FAR_PEAK = 1024;
      if (ScoreExpression::EXISTS && __ballot_sync(ALL_LANES, fabsf(shift) > FAR_PEAK)) {
        UNROLL for (int i = 0; i < OWN_KEYS / 4; i++) scores[in_row(h, i)] -= shift;
        shift = 0;
      }
      float totals[2] = {total[h], 0};
      UNROLL for (int i = 0; i < OWN_KEYS / 4; i++) {
        float& score = scores[in_row(h, i)];
        score = quick_exp2(score * (factor * LOG2_E) - shift * LOG2_E);
        totals[i % 2] += score;
      }
      total[h] = totals[0] + totals[1];
    }
  }
};

// Each thread of a quad has one word of each of four runs, and gets the whole run that has its own number.
DEVICE void transpose_quad(u32 (&words)[4]) {
  UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = threadIdx.x & bit;
    UNROLL for (int low = 0; low < 4; low++) {
      if (low & bit) continue;
      const u32 received = __shfl_xor_sync(~0u, is_upper ? words[low] : words[low + bit], bit);
      if (is_upper) words[low] = received;
      else words[low + bit] = received;
    }
  }
}

// Whether a row with this total of weights is zeros.
DEVICE bool is_blank(const Args& a, float total) { return (ZERO_NAN && !(total > 0)) || a.keys() == 0; }

template <class T, int LANES> DEVICE void store_run(const Args& a, const Place& place, const Lanes<T, LANES>& run) {
  if constexpr (HAS_EPILOGUE) {
    Wide<T> values[LANES];
    UNROLL for (int l = 0; l < LANES; l++) values[l] = run[l];
    Tail::finish(a, place, Tail::load(a, place), values);
  } else {
    Tail::store(a, place, run);
  }
}

// Divides the sums by their weights' totals and stores OWN_VALUES columns from `first_column` on, in runs of V.
template <class T = Output, int LANES = V>
DEVICE void finish(const Args& a, const State& state, const Query& query, int first_column) {
  UNROLL for (int h = 0; h < 2; h++) {
    const float total = across_quad(state.total[h], [](float x, float y) { return x + y; });
    const float factor = 1 / total;
    const auto pair = [&](int j) {
      if (8 * j >= OWN_VALUES) return Lanes<T, 2>{};
      return is_blank(a, total) ? Lanes<T, 2>{} : pack<T, 2>({state.sums[4 * j + 2 * h] * factor, state.sums[4 * j + 2 * h + 1] * factor});
    };
    const auto place = [&](int column) {
      const bool exists = query.row + 8 * h < a.queries() && column < OWN_VALUES;
      return Place{{query.batch, query.head, query.row + 8 * h, first_column + column}, exists ? V : 0};
    };
    UNROLL for (int column = 0; column < OWN_VALUES; column += 4 * V) {
      Lanes<T, LANES> run;
      if constexpr (LANES == 8) {
        UNROLL for (int w = 0; w < 4; w++) run.words[w] = pair(column / 8 + w).words[0];
        transpose_quad(run.words);
      } else {
        UNROLL for (int w = 0; w < run.WORDS; w++) run.words[w] = pair(column / 8).words[w];
      }
      store_run(a, place(column + threadIdx.x % 4 * V), run);
    }
  }
}
