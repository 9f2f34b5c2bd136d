// One block lists the positions of the true elements, after a first word that holds their number.

#include "block_scan.cuh"

DEVICE void run(const Args& a) {
  constexpr int EACH = 8;
  let_dependents_start();
  wait_for_inputs();
  i64* const list = reinterpret_cast<i64*>(a.scratch) + 1;
  idx found = 0;
  for (idx chunk = 0; chunk < a.length(); chunk += THREADS * EACH) {
    const idx first = chunk + threadIdx.x * EACH;
    int flags = 0, total;
    UNROLL for (int i = 0; i < EACH; i++) flags |= (first + i < a.length() && a.in0[first + i]) << i;
    idx at = found + scan_block(__popc(flags), total, [](int p, int q) { return p + q; }) - __popc(flags);
    UNROLL for (int i = 0; i < EACH; i++)
      if (flags >> i & 1) list[at++] = first + i;
    found += total;
  }
  if (threadIdx.x == 0) list[-1] = found;
}
