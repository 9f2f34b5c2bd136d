// Reductions, softmax and normalization. TEAM threads share a row, and a block holds THREADS / TEAM
// rows. A thread reads V elements at a time: ALONG the row, or else of V neighbouring rows. In the
// first case a team's threads are neighbours, and in the second its members lie ROWS apart.

enum Kind { SUM, MEAN, PRODUCT, MAX, MIN, ARG_MAX, ARG_MIN, SOFTMAX, LOG_SOFTMAX, NORMALIZE, RMS_NORMALIZE };
constexpr int ROWS = THREADS / TEAM, SLOTS = ALONG ? 1 : V;

struct Best {
  Value value;
  idx position;
};

template <class T> DEVICE T exchange(T x, int distance) {
  if constexpr (same_type<T, Best>) return {exchange(x.value, distance), exchange(x.position, distance)};
  else return T(__shfl_xor_sync(~0u, x + 0, distance));
}

// Gives every member the team's total, combined in a fixed order.
template <class T, class Join> DEVICE void combine(T (&slots)[SLOTS], Join join) {
  constexpr int NEAREST = ALONG ? 1 : ROWS, REACH = NEAREST * TEAM, APART = greatest(NEAREST, 32);
  UNROLL for (int distance = NEAREST; distance < least(REACH, 32); distance *= 2)
    UNROLL for (int s = 0; s < SLOTS; s++) slots[s] = join(slots[s], exchange(slots[s], distance));
  if constexpr (REACH > APART) {
    __shared__ T partial[SLOTS][THREADS];
    __syncthreads();
    UNROLL for (int s = 0; s < SLOTS; s++) partial[s][threadIdx.x] = slots[s];
    __syncthreads();
    const int first = threadIdx.x / REACH * REACH + threadIdx.x % APART;
    UNROLL for (int s = 0; s < SLOTS; s++) {
      slots[s] = partial[s][first];
      UNROLL for (int other = APART; other < REACH; other += APART) slots[s] = join(slots[s], partial[s][first + other]);
    }
  }
}

// In a chain, a map makes the input. It is then always CACHED, so that each element is made once.
#ifdef CHAINED
DEVICE const next::Args& maker(const Args& a) { return reinterpret_cast<const next::Args&>(a); }
DEVICE Lanes<Input, V> read(const Args& a, const Place& p) { return next::Tail::compute(maker(a), p, next::Tail::load(maker(a), p), {}); }
#endif

// This thread's share of a row. With CACHED > 0 the share is that many runs, and stays in registers.
struct Share {
  const Args& a;
  idx row;
  int member;
  Lanes<Input, V> cache[greatest(CACHED, 1)];

  DEVICE Place place(idx item) const {
    Place place = locate(a, row, item);
    if (row >= a.rows() || item >= a.items()) place.count = 0;
    return place;
  }

  DEVICE void fill() {
    UNROLL for (int i = 0; i < CACHED; i++) cache[i] = read(a, place(member + i * TEAM));
#ifdef CHAINED
    if constexpr (next::KEEPS_INPUT) {
      UNROLL for (int i = 0; i < CACHED; i++) next::Tail::store(maker(a), place(member + i * TEAM), cache[i]);
    }
#endif
  }

  template <class F> DEVICE void each_run(F visit) const {
    if constexpr (CACHED > 0) {
      UNROLL for (int i = 0; i < CACHED; i++) visit(i, member + i * TEAM, cache[i]);
    } else {
#pragma unroll 4
      for (idx item = member; item < a.items(); item += TEAM) visit(0, item, read(a, place(item)));
    }
  }

  // Folds `term(slot, position, element)` over the whole row.
  template <class T, class Term, class Join> DEVICE void fold(T (&slots)[SLOTS], T start, Term term, Join join) const {
    UNROLL for (int s = 0; s < SLOTS; s++) slots[s] = start;
    each_run([&](int, idx item, const Lanes<Input, V>& run) {
      const int count = place(item).count;
      UNROLL for (int l = 0; l < V; l++)
        if (l < count) slots[l % SLOTS] = join(slots[l % SLOTS], term(l % SLOTS, ALONG ? item * V + l : item, Value(run[l])));
    });
    combine(slots, join);
  }
};

template <class T> DEVICE void reduce(const Share& share, T (&results)[SLOTS]) {
  if constexpr (KIND == ARG_MAX || KIND == ARG_MIN) {
    Best best[SLOTS];
    share.fold(best, Best{0, -1}, [](int, idx at, Value x) { return Best{x, at}; }, [](Best p, Best q) {
      if (p.position < 0 || q.position < 0) return p.position < 0 ? q : p;
      const bool p_nan = p.value != p.value, q_nan = q.value != q.value;
      if (p.value == q.value || (p_nan && q_nan)) return (p.position < q.position) != LAST ? p : q;
      return p_nan || (KIND == ARG_MAX ? p.value > q.value : p.value < q.value) ? p : q;
    });
    UNROLL for (int s = 0; s < SLOTS; s++) results[s] = greatest<idx>(best[s].position, 0);
  } else {
    const Value start = KIND == MAX ? lowest() : KIND == MIN ? highest() : Value(KIND == PRODUCT);
    share.fold(results, start, [](int, idx, Value x) { return x; }, [](Value p, Value q) {
      return KIND == MAX ? maximum(p, q) : KIND == MIN ? minimum(p, q) : KIND == PRODUCT ? Value(p * q) : Value(p + q);
    });
    if constexpr (KIND == MEAN) {
      UNROLL for (int s = 0; s < SLOTS; s++) results[s] /= Value(share.a.length());
    }
  }
}

// Every result is a function of `x - shift` and `scale`.
template <class T> DEVICE void statistics(const Share& share, T (&shift)[SLOTS], T (&scale)[SLOTS]) {
  const auto add = [](T p, T q) { return p + q; };
  const auto itself = [](int, idx, T x) { return x; };
  if constexpr (KIND == SOFTMAX || KIND == LOG_SOFTMAX) {
    share.fold(shift, lowest(), itself, [](T p, T q) { return maximum(p, q); });
    share.fold(scale, T(0), [&](int s, idx, T x) { return exp(x - shift[s]); }, add);
    UNROLL for (int s = 0; s < SLOTS; s++) scale[s] = KIND == SOFTMAX ? 1 / scale[s] : log(scale[s]);
  } else {
    const T each = 1 / T(share.a.length());
    if constexpr (KIND == NORMALIZE) share.fold(shift, T(0), itself, add);
    UNROLL for (int s = 0; s < SLOTS; s++) shift[s] = KIND == NORMALIZE ? shift[s] * each : 0;
    share.fold(scale, T(0), [&](int s, idx, T x) { return (x - shift[s]) * (x - shift[s]); }, add);
    UNROLL for (int s = 0; s < SLOTS; s++) scale[s] = rsqrt(scale[s] * each + epsilon());
  }
}

template <class T = Result> DEVICE void run(const Args& a) {
  let_dependents_start();
  const int member = ALONG ? threadIdx.x % TEAM : threadIdx.x / ROWS;
  Share share{a, block_in_order() * ROWS + idx(ALONG ? threadIdx.x / TEAM : threadIdx.x % ROWS), member, {}};
  wait_for_inputs();
  share.fill();
  if constexpr (KIND < SOFTMAX) {
    T results[SLOTS];
    reduce(share, results);
    Place place = locate(a, share.row, 0);
    if constexpr (ALONG) place.count = 1;
    if (member == 0 && share.row < a.rows()) Tail::finish(a, place, Tail::load(a, place), results);
  } else {
    constexpr bool EARLY = CACHED > 0 && CACHED * sizeof(Tail::Operands) <= 256;
    Tail::Operands operands[EARLY ? CACHED : 1] = {};
    if constexpr (EARLY) share.each_run([&](int i, idx item, const auto&) { operands[i] = Tail::load(a, share.place(item)); });
    T shift[SLOTS], scale[SLOTS];
    statistics(share, shift, scale);
    share.each_run([&](int i, idx item, const auto& run) {
      T results[V];
      UNROLL for (int l = 0; l < V; l++) {
        const T x = run[l] - shift[l % SLOTS], by = scale[l % SLOTS];
        results[l] = KIND == SOFTMAX ? exp(x) * by : KIND == LOG_SOFTMAX ? x - by : x * by;
      }
      const Place place = share.place(item);
      Tail::finish(a, place, EARLY ? operands[EARLY ? i : 0] : Tail::load(a, place), results);
    });
  }
}
