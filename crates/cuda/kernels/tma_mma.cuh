// One step's products of `wgmma.cuh` by mma.sync, for the GPUs that have TMA but no wgmma.
//
// Each warp takes its 16 rows of every slab, and so has the sums that wgmma would have given it.

#include "mma.cuh"

// Where TMA put the piece of 16 bytes that belongs at this address.
DEVICE u32 swizzled(u32 address) { return address ^ (address >> 7) % (ROW_BYTES / 16) << 4; }

DEVICE void multiply(Sums& sums, u32 rows, u32 weights, int first_slab) {
  const int lane = threadIdx.x % WARP_SIZE;
  const int own_row = threadIdx.x / WARP_SIZE % WARPS_PER_GROUP * 16 + lane % 16;
  const u32 own_rows = rows + (own_row / 8 * GROUP_PITCH + own_row % 8) * ROW_BYTES + lane / 16 * 16;
  const u32 own_weights = swizzled(weights + (lane / 16 * 8 + lane % 8) * ROW_BYTES + lane / 8 % 2 * 16);
#pragma unroll 1
  for (int tap_y = 0; tap_y < TAPS_Y; tap_y++) {
    UNROLL for (int tap = tap_y * TAPS_X; tap < (tap_y + 1) * TAPS_X; tap++) {
      UNROLL for (int k = 0; k < ROW_BYTES; k += 32) {
        u32 left[SLABS][4];
        UNROLL for (int s = 0; s < SLABS; s++)
          load_matrices(left[s], swizzled(own_rows + (first_row_of(first_slab + s) + shift_of(tap)) * ROW_BYTES) ^ k);
        UNROLL for (int n = 0; n < BN; n += 16) {
          u32 right[4];
          load_matrices(right, (own_weights ^ k) + (tap * BN + n) * ROW_BYTES);
          UNROLL for (int s = 0; s < SLABS; s++) {
            mma<Operand>(sums.sums[s] + n / 2, left[s], right[0], right[1]);
            mma<Operand>(sums.sums[s] + n / 2 + 4, left[s], right[2], right[3]);
          }
        }
      }
    }
  }
  // A barrier alone does not order ldmatrix before TMA, which could refill the stage while it is still being read.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
