// Scatter without atomics, so that the updates of one row apply in their order and the result is deterministic.
// A block owns a patch of the result. It copies the patch, reads every index, and applies the updates of its rows.
//
//   in0  the data [height, width]   in1  each update's row   in2  the updates [updates, width]

#include "block_scan.cuh"

DEVICE void run(const Args& a) {
  // The updates of one chunk that fall in the patch, in order. Those of one row form a linked list.
  __shared__ idx row_of[THREADS];
  __shared__ idx update_of[THREADS];
  __shared__ i16 next_of_row[THREADS];
  __shared__ bool is_first_of_row[THREADS];
  let_dependents_start();
  wait_for_inputs();
  idx patch = blockIdx.x;
  const idx left = take_digit(patch, a.patches_across()) * a.patch_width();
  const idx top = patch * a.patch_height();
  const idx width = least(a.patch_width(), a.width() - left);
  const idx height = least(a.patch_height(), a.height() - top);
  for (idx i = threadIdx.x; i < width * height; i += THREADS) {
    const idx at = (top + i / width) * a.width() + left + i % width;
    a.out0[at] = a.in0[at];
  }

  for (idx first = 0; first < a.updates(); first += THREADS) {
    const idx update = first + threadIdx.x;
    const i64 row = update < a.updates() ? a.in1[update] : -1;
    const bool is_in_patch = row >= top && row < top + height;
    if (!__syncthreads_or(is_in_patch)) continue;
    int count;
    const int slot = count_before(is_in_patch, count);
    if (is_in_patch) {
      row_of[slot] = row;
      update_of[slot] = update;
      is_first_of_row[slot] = true;
    }
    __syncthreads();
    if (threadIdx.x < count) {
      int next = threadIdx.x + 1;
      while (next < count && row_of[next] != row_of[threadIdx.x]) next++;
      next_of_row[threadIdx.x] = next;
      if (next < count) is_first_of_row[next] = false;
    }
    __syncthreads();
    // One thread walks a row's whole list, for one column.
    for (idx i = threadIdx.x; i < count * width; i += THREADS) {
      const idx column = left + i % width;
      const idx head = i / width;
      if (!is_first_of_row[head]) continue;
      Stored& result = a.out0[row_of[head] * a.width() + column];
      Value value = widen(result);
      for (int link = head; link < count; link = next_of_row[link])
        value = combined(value, widen(a.in2[update_of[link] * a.width() + column]));
      result = narrow<Stored>(value);
    }
  }
}
