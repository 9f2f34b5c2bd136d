// A depthwise convolution or pool, and the pointwise convolution after it, on mma.sync.
//
// A block makes every channel of a few patches into shared memory, where they are the rows of A. Its
// warps then share out the product, 16 rows by BN columns at a time. Blocks are persistent: a thread
// keeps to its channels and holds their taps, and the block keeps to its columns and holds their weights.
// A row of A or B takes `pitch` bytes, an odd number of 16, so that ldmatrix meets no bank twice.

#include "mma.cuh"
#include "taps.cuh"

namespace next {
#include "fragments.cuh"
using Sums = Fragments<1, BN>;

// The row of the product that is row `r` of the tile whose first patch is `first`.
DEVICE idx row_at(const ::Args& a, const Args& b, idx first, int r) {
  const Patch patch(a, first + r / Taps::TILE);
  const idx y = patch.y + r % Taps::TILE / TILE_X, x = patch.x + r % TILE_X;
  const bool inside = r / Taps::TILE < b.tile_patches() && first + r / Taps::TILE < a.patches() && y < a.out_y() && x < a.out_x();
  return inside ? (patch.image * a.out_y() + y) * a.out_x() + x : b.rows();
}

DEVICE void multiply(const ::Args& a, const Args& b, u32 left_start, u32 right_start, idx first_patch, idx first_column) {
  const int lane = threadIdx.x % 32, pitch = b.pitch();
#pragma unroll 1
  for (idx item = threadIdx.x / 32; item < b.slabs() * b.chunks(); item += THREADS / 32) {
    idx slab = item;
    const idx chunk = take_digit(slab, b.chunks()), column = first_column + chunk * BN;
    const idx rows[2] = {row_at(a, b, first_patch, slab * 16 + lane / 4), row_at(a, b, first_patch, slab * 16 + 8 + lane / 4)};
    Sums::Operands operands;
    Sums::load_operands(b, 0, rows, column, operands);
    Sums sums;
    sums.start(b.bias, column, true);
    const u32 left_row = left_start + (slab * 16 + lane % 16) * pitch + lane / 16 * 16;
    const u32 right_row = right_start + (chunk * BN + lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16;
#pragma unroll 4
    for (int k = 0; k < pitch - 16; k += 32) {
      u32 left[4], right[4];
      load_matrices(left, left_row + k);
      UNROLL for (int n = 0; n < BN; n += 16) {
        load_matrices(right, right_row + n * pitch + k);
        mma<Operand>(sums.sums[0] + n / 2, left, right[0], right[1]);
        mma<Operand>(sums.sums[0] + n / 2 + 4, left, right[2], right[3]);
      }
    }
    sums.finish<true>(b, 0, rows, column, operands);
  }
}
}  // namespace next

DEVICE void run(const Args& a) {
  using Link = next::Operand;
  const auto& b = reinterpret_cast<const next::Args&>(a);
  extern __shared__ uint4 memory[];
  const int weight_words = b.chunks() * next::BN * b.pitch() / 16, row_words = b.pitch() / 16;
  uint4* const rows = memory + weight_words;
  let_dependents_start();
  idx tile = blockIdx.x, first_patch = threadIdx.x;
  const idx column_tile = take_digit(tile, b.column_tiles());
  for (int i = threadIdx.x; i < weight_words; i += THREADS)
    copy_to_shared<16>(reinterpret_cast<u8*>(memory + i), reinterpret_cast<const u8*>(b.weights) + (column_tile * weight_words + i) * 16, true);
  commit_copies();
  // K is padded to 32 bytes, where zero weights would not stop a NaN.
  for (int r = threadIdx.x; r < b.slabs() * 16; r += THREADS) rows[(r + 1) * row_words - 2] = rows[(r + 1) * row_words - 3] = {};
  const Taps taps(a, take_digit(first_patch, a.channel_runs()) * V);
  __syncthreads();
  wait_for_inputs();
#pragma unroll 1
  for (; tile < b.tiles(); tile += quotient(gridDim.x, b.column_tiles())) {
    const idx first = (BACKWARD ? b.tiles() - 1 - tile : tile) * b.tile_patches();
    const int patches = first_patch < b.at_once() ? least(b.tile_patches(), a.patches() - first) : 0;
#pragma unroll 1
    for (int patch = first_patch; patch < patches; patch += b.at_once())
      taps.each_result(Patch(a, first + patch), [&](int own, const Place&, const auto& results) {
        Link* const row = reinterpret_cast<Link*>(rows + (patch * Taps::TILE + own) * row_words);
        store<least<int>(V, 16 / sizeof(Link))>(row + taps.channel, 1, V, results);
      });
    await_copies<0>();
    __syncthreads();
    next::multiply(a, b, shared_address(rows), shared_address(memory), first, column_tile * b.chunks() * next::BN);
    __syncthreads();
  }
}
