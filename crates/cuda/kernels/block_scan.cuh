// Prefix sums across the threads of a block. Every thread of the block must make the call.

// An inclusive scan: joins `x` with the values of the threads before it, and sets `total` to the whole block's.
template <class T, class Join> DEVICE T scan_block(T x, T& total, Join join) {
  constexpr int WARPS = THREADS / WARP_SIZE;
  __shared__ T warp_totals[WARPS];
  const int lane = threadIdx.x % WARP_SIZE;
  const int warp = threadIdx.x / WARP_SIZE;
  UNROLL for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
    // Adding zero promotes a narrow integer to a type that a shuffle takes.
    const T before = T(__shfl_up_sync(ALL_LANES, x + 0, distance));
    if (lane >= distance) x = join(before, x);
  }
  // Other threads may still be reading the totals of an earlier call.
  __syncthreads();
  if (lane == WARP_SIZE - 1) warp_totals[warp] = x;
  __syncthreads();
  total = warp_totals[0];
  for (int other = 1; other < WARPS; other++) {
    if (other == warp) x = join(total, x);
    total = join(total, warp_totals[other]);
  }
  return x;
}

// An exclusive scan: the sum of `count` over the threads before this one. `total` gets the sum over all.
DEVICE int count_before(int count, int& total) {
  return scan_block(count, total, [](int p, int q) { return p + q; }) - count;
}
