// Combines `x` with those of the threads before it in the block, and gives the whole block's `total`.
template <class T, class Join> DEVICE T scan_block(T x, T& total, Join join) {
  __shared__ T warps[THREADS / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const T before = T(__shfl_up_sync(~0u, x + 0, distance));
    if (lane >= distance) x = join(before, x);
  }
  __syncthreads();
  if (lane == 31) warps[warp] = x;
  __syncthreads();
  total = warps[0];
  for (int other = 1; other < THREADS / 32; other++) {
    if (other == warp) x = join(total, x);
    total = join(total, warps[other]);
  }
  return x;
}

// How many threads before this one have the flag, and how many have it in all.
DEVICE int rank_in_block(bool flag, int& total) {
  return scan_block(int(flag), total, [](int p, int q) { return p + q; }) - flag;
}
