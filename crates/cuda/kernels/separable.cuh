// A depthwise convolution or pool, fused with the pointwise convolution after it, which runs on mma.sync.
//
// A block makes every channel of a few patches into shared memory, where they are the rows of the GEMM's A. Its warps
// then share out the GEMM, a slab of 16 rows by BN columns at a time. Blocks are persistent: a thread keeps to its
// channels and holds their taps, and the block keeps to its columns and holds their weights.
// `a` has the arguments of the first layer, and `b` those of the second.

#include "mma.cuh"
#include "taps.cuh"

// The rows and the bytes of K that one mma.sync takes.
constexpr int SLAB_ROWS = 16;
constexpr int K_STEP_BYTES = 32;
// What ldmatrix reads of a row. A row of A or B takes `b.pitch()` bytes: K in whole steps, and one more of these, so
// that ldmatrix has no bank conflicts.
constexpr int VECTOR_BYTES = 16;

namespace next {
#include "fragments.cuh"
using Sums = Fragments<1, BN>;

// The row of the GEMM that is row `r` of the tile that starts at `first_patch`, or `b.rows()` if there is none.
DEVICE idx row_at(const ::Args& a, const Args& b, idx first_patch, int r) {
  const int patch_in_tile = r / Taps::TILE;
  const Patch patch(a, first_patch + patch_in_tile);
  const idx y = patch.y + r % Taps::TILE / TILE_X;
  const idx x = patch.x + r % TILE_X;
  const bool has_patch = patch_in_tile < b.tile_patches() && first_patch + patch_in_tile < a.patches();
  const bool inside = has_patch && y < a.out_y() && x < a.out_x();
  return inside ? (patch.image * a.out_y() + y) * a.out_x() + x : b.rows();
}

// The GEMM of one tile, and its epilogue. A and B are at the shared addresses `left_start` and `right_start`.
DEVICE void multiply(const ::Args& a, const Args& b, u32 left_start, u32 right_start, idx first_patch, idx first_column) {
  const int lane = threadIdx.x % WARP_SIZE;
  const int pitch = b.pitch();
#pragma unroll 1
  for (idx item = threadIdx.x / WARP_SIZE; item < b.slabs() * b.chunks(); item += THREADS / WARP_SIZE) {
    idx slab = item;
    const idx chunk = take_digit(slab, b.chunks());
    const idx column = first_column + chunk * BN;
    const idx first_row = slab * SLAB_ROWS;
    const idx rows[2] = {row_at(a, b, first_patch, first_row + lane / 4),
                         row_at(a, b, first_patch, first_row + 8 + lane / 4)};
    Sums::Operands operands;
    Sums::load_operands(b, 0, rows, column, operands);
    Sums sums;
    sums.start(b.bias, column, true);
    // Each lane gives ldmatrix the address of one row of its four 8 by 8 matrices.
    const u32 left_row = left_start + (first_row + lane % 16) * pitch + lane / 16 * VECTOR_BYTES;
    const u32 right_row = right_start + (chunk * BN + lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * VECTOR_BYTES;
#pragma unroll 4
    for (int k = 0; k < pitch - VECTOR_BYTES; k += K_STEP_BYTES) {
      u32 left[4];
      u32 right[4];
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
  // The type in which the first layer's results go to the second.
  using Link = next::Operand;
  const auto& b = reinterpret_cast<const next::Args&>(a);
  // It holds the weights, and then the rows of A.
  extern __shared__ uint4 memory[];
  const int weight_vectors = b.chunks() * next::BN * b.pitch() / VECTOR_BYTES;
  const int row_vectors = b.pitch() / VECTOR_BYTES;
  uint4* const rows = memory + weight_vectors;
  let_dependents_start();
  idx tile = blockIdx.x;
  idx own_first_patch = threadIdx.x;
  const idx column_tile = take_digit(tile, b.column_tiles());
  for (int i = threadIdx.x; i < weight_vectors; i += THREADS) {
    const u8* const from = reinterpret_cast<const u8*>(b.weights) + (column_tile * weight_vectors + i) * VECTOR_BYTES;
    copy_to_shared<VECTOR_BYTES>(reinterpret_cast<u8*>(memory + i), from, true);
  }
  commit_copies();
  // The last step of K may hold padding. It is zeroed, because its zero weights would not stop a NaN.
  for (int r = threadIdx.x; r < b.slabs() * SLAB_ROWS; r += THREADS) {
    const int row_end = (r + 1) * row_vectors;
    rows[row_end - 3] = {};
    rows[row_end - 2] = {};
  }
  const idx channel = take_digit(own_first_patch, a.channel_runs()) * V;
  const Taps taps(a, channel);
  __syncthreads();
  wait_for_inputs();

#pragma unroll 1
  for (; tile < b.tiles(); tile += quotient(gridDim.x, b.column_tiles())) {
    const idx first_patch = (BACKWARD ? b.tiles() - 1 - tile : tile) * b.tile_patches();
    // The block's threads cover `b.at_once()` patches, and those left over idle.
    const int patches = own_first_patch < b.at_once() ? least(b.tile_patches(), a.patches() - first_patch) : 0;
#pragma unroll 1
    for (int patch = own_first_patch; patch < patches; patch += b.at_once()) {
      taps.each_result(Patch(a, first_patch + patch), [&](int own, const Place&, const auto& results) {
        Link* const row = reinterpret_cast<Link*>(rows + (patch * Taps::TILE + own) * row_vectors);
        store<least<int>(V, VECTOR_BYTES / sizeof(Link))>(row + taps.channel, 1, V, results);
      });
    }
    await_copies<0>();
    __syncthreads();
    const idx first_column = column_tile * b.chunks() * next::BN;
    next::multiply(a, b, shared_address(rows), shared_address(memory), first_patch, first_column);
    __syncthreads();
  }
}
