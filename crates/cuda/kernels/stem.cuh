// Convolutions of images with at most four channels, in any layout and float type, on mma.sync.
//
// A block copies the patch under its TILE_Y by TILE_X pixels to shared memory, as four 16-bit channels
// a pixel. K runs over the taps, four to a step, and each thread of a quad takes one whole pixel: so
// a fragment of A is two 8-byte reads, and the weights are packed in the order of B's fragments.

#include "fragments.cuh"
#include "mma.cuh"

constexpr int PATCH_X = (TILE_X - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1;
constexpr int PATCH_Y = (TILE_Y - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1;
constexpr int TAPS = TAPS_X * TAPS_Y, STEPS = (TAPS + 3) / 4, WEIGHT_WORDS = STEPS * BN * 2;
using Sums = Fragments<SLABS, BN>;

DEVICE constexpr int tap_offset(int tap) { return tap < TAPS ? tap / TAPS_X * DILATION_Y * PATCH_X + tap % TAPS_X * DILATION_X : 0; }

DEVICE void load_patch(const Args& a, uint2* patch, idx image, idx top, idx left) {
  constexpr int PIXELS = PATCH_X * PATCH_Y, PASSES = (PIXELS + THREADS - 1) / THREADS, AT_ONCE = least(PASSES, 12);
#pragma unroll 1
  for (int first = 0; first < PASSES; first += AT_ONCE) {
    float values[AT_ONCE][4] = {};
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const int pixel = (first + i) * THREADS + threadIdx.x;
      const idx y = top + pixel / PATCH_X, x = left + pixel % PATCH_X;
      const auto* at = a.input + image * a.image_stride() + y * a.stride_y() + x * a.stride_x();
      if (pixel < PIXELS && y >= 0 && y < a.in_y() && x >= 0 && x < a.in_x())
        UNROLL for (int c = 0; c < CHANNELS; c++) values[i][c] = widen(at[c * a.channel_stride()]);
    }
    UNROLL for (int i = 0; i < AT_ONCE; i++)
      if (const int pixel = (first + i) * THREADS + threadIdx.x; pixel < PIXELS)
        patch[pixel] = {narrow_pair<Operand>(values[i][0], values[i][1]), narrow_pair<Operand>(values[i][2], values[i][3])};
  }
}

DEVICE void run(const Args& a) {
  extern __shared__ uint4 weights[];
  uint2* const patch = reinterpret_cast<uint2*>(weights + WEIGHT_WORDS);
  let_dependents_start();
  idx image = block_in_order();
  const idx column_tile = take_digit(image, a.column_tiles());
  const idx x0 = take_digit(image, a.tiles_x()) * TILE_X, y0 = take_digit(image, a.tiles_y()) * TILE_Y;
  for (int i = threadIdx.x; i < WEIGHT_WORDS; i += THREADS)
    copy_to_shared<8>(reinterpret_cast<Operand*>(weights + i), a.weights + (column_tile * WEIGHT_WORDS + i) * 8, true);
  commit_copies();
  wait_for_inputs();
  load_patch(a, patch, image, y0 * STRIDE_Y - a.pad_y(), x0 * STRIDE_X - a.pad_x());
  await_copies<0>();
  __syncthreads();

  const int lane = threadIdx.x % 32, quad = lane % 4;
#pragma unroll 1
  for (int first = threadIdx.x / 32 * SLABS * 16; first < TILE_X * TILE_Y; first += THREADS / 32 * SLABS * 16) {
    idx rows[2 * SLABS];
    const uint2* windows[2 * SLABS];
    UNROLL for (int r = 0; r < 2 * SLABS; r++) {
      const int y = (first + 8 * r) / TILE_X, x = (first + 8 * r) % TILE_X + lane / 4;
      windows[r] = patch + y * STRIDE_Y * PATCH_X + x * STRIDE_X;
      rows[r] = y0 + y < a.out_y() && x0 + x < a.out_x() ? (image * a.out_y() + y0 + y) * a.out_x() + x0 + x : a.rows();
    }
    Sums sums;
    sums.start(a.bias, column_tile * BN, true);
    UNROLL for (int step = 0; step < STEPS; step++) {
      const int offset = quad < 2 ? quad ? tap_offset(4 * step + 1) : tap_offset(4 * step) : quad == 2 ? tap_offset(4 * step + 2) : tap_offset(4 * step + 3);
      u32 left[SLABS][4];
      UNROLL for (int r = 0; r < 2 * SLABS; r++) {
        const uint2 pixel = windows[r][offset];
        left[r / 2][r % 2] = pixel.x, left[r / 2][2 + r % 2] = pixel.y;
      }
      UNROLL for (int n = 0; n < BN / 16; n++) {
        const uint4 right = weights[(step * (BN / 16) + n) * 32 + lane];
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
          mma<Operand>(sums.sums[slab] + 8 * n, left[slab], right.x, right.y);
          mma<Operand>(sums.sums[slab] + 8 * n + 4, left[slab], right.z, right.w);
        }
      }
    }
    Sums::Operands operands;
    sums.finish<false>(a, 0, rows, column_tile * BN, operands);
  }
}
