// Scatter in the updates' order, without atomics. A block owns a patch of the result: it copies that
// patch, reads every index, and applies the updates that fall in its rows.

#include "block_scan.cuh"

DEVICE void run(const Args& a) {
  __shared__ idx targets[THREADS], sources[THREADS];
  __shared__ i16 next_alike[THREADS];
  __shared__ bool leads[THREADS];
  let_dependents_start();
  wait_for_inputs();
  idx patch = blockIdx.x;
  const idx left = take_digit(patch, a.patches_across()) * a.patch_width(), top = patch * a.patch_height();
  const idx width = least(a.patch_width(), a.width() - left), height = least(a.patch_height(), a.height() - top);
  for (idx i = threadIdx.x; i < width * height; i += THREADS) {
    const idx at = (top + i / width) * a.width() + left + i % width;
    a.out0[at] = a.in0[at];
  }
  for (idx first = 0; first < a.updates(); first += THREADS) {
    const idx own = first + threadIdx.x;
    const i64 row = own < a.updates() ? a.in1[own] : -1;
    const bool mine = row >= top && row < top + height;
    if (!__syncthreads_or(mine)) continue;
    int count;
    const int slot = rank_in_block(mine, count);
    if (mine) targets[slot] = row, sources[slot] = own, leads[slot] = true;
    __syncthreads();
    // Updates of one row form a chain, which the thread of its first walks.
    if (threadIdx.x < count) {
      int next = threadIdx.x + 1;
      while (next < count && targets[next] != targets[threadIdx.x]) next++;
      next_alike[threadIdx.x] = next;
      if (next < count) leads[next] = false;
    }
    __syncthreads();
    for (idx i = threadIdx.x; i < count * width; i += THREADS) {
      const idx column = left + i % width;
      if (!leads[i / width]) continue;
      Stored& result = a.out0[targets[i / width] * a.width() + column];
      Value value = widen(result);
      for (int link = i / width; link < count; link = next_alike[link]) value = combined(value, widen(a.in2[sources[link] * a.width() + column]));
      result = narrow<Stored>(value);
    }
  }
}
