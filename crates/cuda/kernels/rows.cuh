// Reductions, softmax and norms of many short rows. TEAM threads share a row, and a block holds THREADS / TEAM rows.
//
// A thread reads V elements at a time: ALONG the row, or else of V neighbouring rows. In the first case a team's
// threads are neighbours, and in the second its members lie ROWS apart.

#include "summaries.cuh"

constexpr int ROWS = THREADS / TEAM;
constexpr int SLOTS = ALONG ? 1 : V;  // the rows that a thread works on

// Gives every member the team's total, joined in a fixed order.
template <class T, class Join> DEVICE void join_team(T (&slots)[SLOTS], Join join) {
  constexpr int NEAREST = ALONG ? 1 : ROWS;     // the distance between members
  constexpr int REACH = NEAREST * TEAM;         // the threads that a team spans
  constexpr int APART = greatest(NEAREST, 32);  // the distance between members in different warps
  UNROLL for (int distance = NEAREST; distance < least(REACH, 32); distance *= 2) {
    UNROLL for (int s = 0; s < SLOTS; s++) slots[s] = join(slots[s], exchange(slots[s], distance));
  }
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

#ifdef CHAINED
DEVICE const next::Args& map_args(const Args& a) { return reinterpret_cast<const next::Args&>(a); }
#endif

// A map makes the input. Rows that are read twice, or stored, are then CACHED, so that each element is made once.
#ifdef HAS_MAKER
DEVICE Lanes<Input, V> read(const Args& a, const Place& p) {
  return next::Tail::compute(map_args(a), p, next::Tail::load(map_args(a), p), {});
}
#endif

// Stores a run of results, and what a map that follows makes of them.
template <class Results> DEVICE void store_run(const Args& a, const Place& p, const Results& results) {
#ifdef HAS_FOLLOWER
  next::Result values[V];
  UNROLL for (int l = 0; l < V; l++) values[l] = results[l];
  next::Tail::finish(map_args(a), p, next::Tail::load(map_args(a), p), values);
  if constexpr (next::KEEPS_INPUT) Tail::store(a, p, results);
#else
  Tail::store(a, p, results);
#endif
}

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
#ifdef HAS_MAKER
    if constexpr (next::KEEPS_INPUT) {
      UNROLL for (int i = 0; i < CACHED; i++) next::Tail::store(map_args(a), place(member + i * TEAM), cache[i]);
    }
#endif
  }

  // Calls `visit(place in the cache, item, run)`.
  template <class Visit> DEVICE void each_run(Visit visit) const {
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
      UNROLL for (int l = 0; l < V; l++) {
        const idx position = ALONG ? item * V + l : item;
        if (l < count) slots[l % SLOTS] = join(slots[l % SLOTS], term(l % SLOTS, position, Value(run[l])));
      }
    });
    join_team(slots, join);
  }
};

template <class T> DEVICE void reduce(const Share& share, T (&results)[SLOTS]) {
  using Summary = Chosen<(KIND < ARG_MAX), Fold<Value>, Extreme<Value>>;
  const auto single = [](int, idx position, Value x) { return Summary::template of<1>({x}, [=](int) { return position; }); };
  Summary totals[SLOTS];
  share.fold(totals, Summary::empty(), single, [](Summary p, Summary q) { return Summary::join(p, q); });
  UNROLL for (int s = 0; s < SLOTS; s++) results[s] = totals[s].result(share.a.length());
}

// Two passes over a row that is in registers cost less than joining summaries.
template <class T> DEVICE void find_scalings(const Share& share, Scaling<T> (&scalings)[SLOTS]) {
  const auto add = [](T p, T q) { return p + q; };
  const auto itself = [](int, idx, T x) { return x; };
  T shifts[SLOTS] = {};
  T sums[SLOTS];
  if constexpr (KIND == SOFTMAX || KIND == LOG_SOFTMAX) {
    share.fold(shifts, lowest(), itself, [](T p, T q) { return maximum(p, q); });
    share.fold(sums, T(0), [&](int s, idx, T x) { return exp(x - shifts[s]); }, add);
    UNROLL for (int s = 0; s < SLOTS; s++) scalings[s] = Exponentials<T>{shifts[s], sums[s]}.scaling();
  } else {
    const T each = 1 / T(share.a.length());
    if constexpr (KIND == NORMALIZE) {
      share.fold(shifts, T(0), itself, add);
      UNROLL for (int s = 0; s < SLOTS; s++) shifts[s] *= each;
    }
    share.fold(sums, T(0), [&](int s, idx, T x) { return (x - shifts[s]) * (x - shifts[s]); }, add);
    UNROLL for (int s = 0; s < SLOTS; s++) scalings[s] = {shifts[s], rsqrt(sums[s] * each + epsilon())};
  }
}

// A template, so that only the branch for this kind is compiled.
template <class T = Result> DEVICE void run(const Args& a) {
  let_dependents_start();
  const int member = ALONG ? threadIdx.x % TEAM : threadIdx.x / ROWS;
  const int row_in_block = ALONG ? threadIdx.x / TEAM : threadIdx.x % ROWS;
  Share share{a, block_in_order() * ROWS + row_in_block, member, {}};
  wait_for_inputs();
  share.fill();
  if constexpr (REDUCES) {
    T results[SLOTS];
    reduce(share, results);
    Place place = locate(a, share.row, 0);
    if constexpr (ALONG) place.count = 1;
    if (member == 0 && share.row < a.rows()) Tail::finish(a, place, Tail::load(a, place), results);
  } else {
    // The epilogue's operands load during the passes over the row, if the registers hold them.
    constexpr bool EARLY = CACHED > 0 && CACHED * sizeof(Tail::Operands) <= 256;
    Tail::Operands operands[EARLY ? CACHED : 1] = {};
    if constexpr (EARLY) share.each_run([&](int i, idx item, const auto&) { operands[i] = Tail::load(a, share.place(item)); });
    Scaling<T> scalings[SLOTS];
    find_scalings(share, scalings);
    share.each_run([&](int i, idx item, const auto& run) {
      T results[V];
      UNROLL for (int l = 0; l < V; l++) results[l] = scalings[l % SLOTS].apply(run[l]);
      const Place place = share.place(item);
      store_run(a, place, Tail::compute(a, place, EARLY ? operands[EARLY ? i : 0] : Tail::load(a, place), results));
    });
  }
}
