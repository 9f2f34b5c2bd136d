// Cumulative sums, products and log-sum-exps along the middle axis of [outer, length, inner].
// One thread walks each line, or with BY_BLOCK one block does, THREADS elements at a time.

#include "block_scan.cuh"

enum Kind { SUM, PRODUCT, LOG_SUM_EXP };

template <class T> DEVICE T join(T p, T q) {
  if constexpr (KIND == LOG_SUM_EXP) {
    const T top = maximum(p, q);
    return isinf(top) ? top : top + log1p(exp(-fabs(p - q)));
  } else {
    return KIND == SUM ? T(p + q) : T(p * q);
  }
}

DEVICE void run(const Args& a) {
  constexpr int CHUNK = BY_BLOCK ? THREADS : 1;
  let_dependents_start();
  wait_for_inputs();
  idx line = BY_BLOCK ? blockIdx.x : idx(blockIdx.x) * THREADS + threadIdx.x;
  if (line >= a.lines()) return;
  const idx inner = take_digit(line, a.inner());
  const idx outer = line;
  const idx line_start = outer * a.length() * a.inner() + inner;

  // The join of all earlier chunks.
  Value carried = 0;
  for (idx first = 0; first < a.length(); first += CHUNK) {
    const idx position = first + (BY_BLOCK ? threadIdx.x : 0);
    const idx at = line_start + position * a.inner();
    Value x = position < a.length() ? widen(a.in0[at]) : 0;
    Value chunk_total = x;
    if constexpr (BY_BLOCK) x = scan_block(x, chunk_total, join<Value>);
    if (position < a.length()) a.out0[at] = narrow<Stored>(first ? join(carried, x) : x);
    carried = first ? join(carried, chunk_total) : chunk_total;
  }
}
