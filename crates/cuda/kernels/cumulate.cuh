// Running sums and their like over [outer, length, inner]. A line has one thread, or with BY_BLOCK a block.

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
  let_dependents_start();
  wait_for_inputs();
  idx outer = BY_BLOCK ? blockIdx.x : idx(blockIdx.x) * THREADS + threadIdx.x;
  if (outer >= a.lines()) return;
  const idx inner = take_digit(outer, a.inner()), start = outer * a.length() * a.inner() + inner;
  Value carried = 0;
  for (idx first = 0; first < a.length(); first += BY_BLOCK ? THREADS : 1) {
    const idx position = first + (BY_BLOCK ? threadIdx.x : 0), at = start + position * a.inner();
    Value x = position < a.length() ? widen(a.in0[at]) : 0, total = x;
    if constexpr (BY_BLOCK) x = scan_block(x, total, join<Value>);
    if (position < a.length()) a.out0[at] = narrow<Stored>(first ? join(carried, x) : x);
    carried = first ? join(carried, total) : total;
  }
}
