// Reductions, softmax and norms whose rows are too few or too long for one block each, and group norms.
//
// The tensor is seen as [outer, items, channels], read in runs of V neighbouring elements. A row is all items of
// ROW_SLOTS neighbouring slots, and a slot is SLOT_WIDTH lanes of a run. So a channel of a channels-last image is a row
// of one narrow slot, a group of channels is a row of several, and a dense row has one run as its only channel.
//
// A block takes a slab of RUNS runs, and one of `a.parts()` interleaved parts of the items. A thread keeps its run, and
// MEMBERS threads share the run's items. The parts' summaries meet in one of two ways, always in the same order:
//   WHOLE           in the shared memory of a cluster of CLUSTER blocks, which may be one
//   PARTIAL, FINAL  in scratch memory, between two launches

#include "summaries.cuh"

enum Stage { WHOLE, PARTIAL, FINAL };

using Summary = Chosen<(KIND < ARG_MAX), Fold<Value>,
                       Chosen<REDUCES, Extreme<Value>, Chosen<(KIND < NORMALIZE), Exponentials<Value>, Moments<Value>>>>;
static_assert(sizeof(Summary) <= SUMMARY_BYTES);

constexpr int MEMBERS = THREADS / RUNS;
constexpr int SLOTS = V / SLOT_WIDTH;            // in a run
constexpr int ROWS = RUNS * SLOTS / ROW_SLOTS;   // in a slab
constexpr int IN_FLIGHT = 4;                     // the runs that a thread loads before it uses the first

// The threads that join one row's summaries: neighbours in a warp.
constexpr int TEAM = THREADS >= 32 * ROWS ? 32 : THREADS >= 8 * ROWS ? 8 : THREADS >= 2 * ROWS ? 2 : 1;

struct Share {
  const Args& a;
  idx outer;
  idx slab;
  idx part;
  int run_in_slab;
  int member;

  DEVICE explicit Share(const Args& a) : a(a), run_in_slab(threadIdx.x % RUNS), member(threadIdx.x / RUNS) {
    idx rest = blockIdx.x;
    slab = take_digit(rest, a.slabs());
    // A reduction's last launch has one block for all the parts.
    part = STAGE == WHOLE || (STAGE == FINAL && REDUCES) ? idx(blockIdx.z) : take_digit(rest, a.parts());
    outer = rest;
  }

  DEVICE idx run() const { return slab * RUNS + run_in_slab; }
  DEVICE bool has_run() const { return member < MEMBERS && run() < a.runs(); }

  // All blocks sweep the tensor together, so that it streams through L2 in the order of the neighbouring kernels.
  DEVICE idx item(idx batch, int i) const { return ((batch * a.parts() + part) * IN_FLIGHT + i) * MEMBERS + member; }

  DEVICE Place place(idx item) const {
    Place place = locate(a, outer, item, run());
    if (!has_run() || item >= a.items()) place.count = 0;
    return place;
  }

  // Where the summaries of the slab's row `row` lie in scratch.
  DEVICE Summary* in_scratch(int row) const {
    return reinterpret_cast<Summary*>(a.scratch) + ((outer * a.slabs() + slab) * ROWS + row) * a.parts();
  }
};

// The runs that a thread has in flight.
struct Batch {
  Lanes<Input, V> runs[IN_FLIGHT];
  idx number;

  // With `backward`, the batches count from the tensor's end.
  DEVICE Batch(const Share& share, idx turn, bool backward) : number(backward ? share.a.batches() - 1 - turn : turn) {
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) runs[i] = read(share.a, share.place(share.item(number, i)));
  }

  // Joins COUNT runs from `first` on to each slot's summary.
  template <int COUNT> DEVICE void summarize(const Share& share, int first, Summary (&slots)[SLOTS]) const {
    const auto position = [&](int at) { return share.item(number, first + at / SLOT_WIDTH) * SLOT_WIDTH + at % SLOT_WIDTH; };
    UNROLL for (int slot = 0; slot < SLOTS; slot++) {
      Value values[COUNT * SLOT_WIDTH];
      UNROLL for (int at = 0; at < COUNT * SLOT_WIDTH; at++)
        values[at] = runs[first + at / SLOT_WIDTH][slot * SLOT_WIDTH + at % SLOT_WIDTH];
      slots[slot] = Summary::join(slots[slot], Summary::of(values, position));
    }
  }
};

// Sets each of the slab's rows in `totals` to the join of `summary(row, i)` for each i under `count`.
template <class Source> DEVICE void join_rows(Summary* totals, int count, Source summary) {
  for (int first_row = 0; first_row < ROWS; first_row += THREADS / TEAM) {
    const int row = first_row + threadIdx.x / TEAM;
    Summary total = Summary::empty();
#pragma unroll 4
    for (int i = threadIdx.x % TEAM; i < (row < ROWS ? count : 0); i += TEAM) total = Summary::join(total, summary(row, i));
    UNROLL for (int distance = 1; distance < TEAM; distance *= 2) total = Summary::join(total, exchange(total, distance));
    if (row < ROWS && threadIdx.x % TEAM == 0) totals[row] = total;
  }
  __syncthreads();
}

// Leaves the summary of this block's part of each row in `totals`. `staging` has room for every thread's slots.
DEVICE void summarize_part(const Share& share, Summary* totals, Summary* staging, bool backward) {
  Summary slots[SLOTS];
  UNROLL for (int slot = 0; slot < SLOTS; slot++) slots[slot] = Summary::empty();
#pragma unroll 1
  for (idx turn = 0; turn < share.a.batches(); turn++) {
    const Batch batch(share, turn, backward);
    if (share.item(batch.number, IN_FLIGHT - 1) < share.a.items()) {
      batch.summarize<IN_FLIGHT>(share, 0, slots);
      continue;
    }
    UNROLL for (int i = 0; i < IN_FLIGHT - 1; i++) {
      if (share.item(batch.number, i) < share.a.items()) batch.summarize<1>(share, i, slots);
    }
  }
  UNROLL for (int slot = 0; slot < SLOTS; slot++) staging[threadIdx.x * SLOTS + slot] = slots[slot];
  __syncthreads();
  join_rows(totals, MEMBERS * ROW_SLOTS, [&](int row, int i) {
    return staging[i / ROW_SLOTS * RUNS * SLOTS + row * ROW_SLOTS + i % ROW_SLOTS];
  });
}

#if __CUDA_ARCH__ >= 900
// Joins the `parts` of the cluster's blocks. They must then stay until `leave_cluster`, since others read them.
DEVICE void join_cluster(Summary* totals, Summary* parts) {
  meet_cluster();
  join_rows(totals, CLUSTER, [&](int row, int block) { return *in_cluster(parts + row, block); });
  asm volatile("barrier.cluster.arrive;" ::: "memory");
}
DEVICE void leave_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
#else
DEVICE void join_cluster(Summary*, Summary*) {}
DEVICE void leave_cluster() {}
#endif

template <class Total, class T = Result> DEVICE void write_totals(const Share& share, const Total* totals) {
  if (share.member != 0 || share.part != 0 || !share.has_run()) return;
  Place place = locate(share.a, share.outer, 0, share.run());
  place.count = SLOTS;
  T results[SLOTS];
  UNROLL for (int slot = 0; slot < SLOTS; slot++)
    results[slot] = totals[share.run_in_slab * SLOTS + slot].result(share.a.items() * SLOT_WIDTH);
  Tail::finish(share.a, place, Tail::load(share.a, place), results, Tail::load_columns(share.a, place));
}

// `find_totals` fills `totals`. The first runs load meanwhile.
template <class Total, class Find> DEVICE void write_scaled(const Share& share, const Total* totals, Find find_totals) {
  const Args& a = share.a;
  Batch batch(share, 0, BACKWARD);
  Place first = locate(a, share.outer, 0, share.run());
  if (!share.has_run()) first.count = 0;
  const Tail::Columns columns = Tail::load_columns(a, first);
  find_totals();
  Scaling<Result> scalings[SLOTS];
  UNROLL for (int slot = 0; slot < SLOTS; slot++)
    scalings[slot] = totals[(share.run_in_slab * SLOTS + slot) / ROW_SLOTS].scaling();
#pragma unroll 1
  for (idx turn = 1;; turn++) {
    Tail::Operands operands[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) operands[i] = Tail::load(a, share.place(share.item(batch.number, i)));
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      Result results[V];
      UNROLL for (int l = 0; l < V; l++) results[l] = scalings[l / SLOT_WIDTH].apply(batch.runs[i][l]);
      Tail::finish(a, share.place(share.item(batch.number, i)), operands[i], results, columns);
    }
    if (turn >= a.batches()) break;
    batch = Batch(share, turn, BACKWARD);
  }
}

// A template, so that only the branches for this kind and stage are compiled.
template <class Total = Summary> DEVICE void run(const Args& a) {
  extern __shared__ __align__(16) char memory[];
  Total* const totals = reinterpret_cast<Total*>(memory);
  Total* const parts = totals + ROWS;
  Total* const staging = parts + ROWS;
  let_dependents_start();
  const Share share(a);
  wait_for_inputs();

  const auto find_totals = [&] {
    if constexpr (STAGE == FINAL) {
      join_rows(totals, a.parts(), [&](int row, int part) { return share.in_scratch(row)[part]; });
    } else {
      // A second pass over the tensor starts where the first ended.
      const bool backward = STAGE == WHOLE && !REDUCES ? !BACKWARD : BACKWARD;
      summarize_part(share, CLUSTER > 1 ? parts : totals, staging, backward);
      if constexpr (CLUSTER > 1) join_cluster(totals, parts);
    }
  };
  if constexpr (STAGE == PARTIAL) {
    find_totals();
    for (int row = threadIdx.x; row < ROWS; row += THREADS) share.in_scratch(row)[share.part] = totals[row];
  } else if constexpr (REDUCES) {
    find_totals();
    write_totals(share, totals);
  } else {
    write_scaled(share, totals, find_totals);
  }
  if constexpr (CLUSTER > 1) leave_cluster();
}
