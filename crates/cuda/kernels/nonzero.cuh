// NonZero as a stream compaction by one block. Scratch gets the number of true elements, and then their positions.

#include "block_scan.cuh"

// The neighbouring elements that a thread tests between two scans.
constexpr int PER_THREAD = 8;

DEVICE void run(const Args& a) {
  let_dependents_start();
  wait_for_inputs();
  i64* const count = reinterpret_cast<i64*>(a.scratch);
  i64* const positions = count + 1;
  idx found = 0;
  for (idx chunk = 0; chunk < a.length(); chunk += THREADS * PER_THREAD) {
    const idx first = chunk + threadIdx.x * PER_THREAD;
    int true_bits = 0;
    UNROLL for (int i = 0; i < PER_THREAD; i++) true_bits |= (first + i < a.length() && a.in0[first + i]) << i;
    int found_in_chunk;
    idx at = found + count_before(__popc(true_bits), found_in_chunk);
    UNROLL for (int i = 0; i < PER_THREAD; i++) {
      if (true_bits >> i & 1) positions[at++] = first + i;
    }
    found += found_in_chunk;
  }
  if (threadIdx.x == 0) *count = found;
}
