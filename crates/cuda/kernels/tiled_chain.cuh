// A back-to-back GEMM on mma.sync: a pointwise product after a tile whose warps each hold all of its input channels.
//
// After their epilogue, the first product's results are the A operand in registers, with runs of neighbouring channels
// in each thread. A thread reads the same runs of the weights straight from memory, and so K needs no other order.
// Names with `::` are the first product's.

namespace next {
#include "fragments.cuh"

using Sums = Fragments<SLABS, BN>;
constexpr int STEPS = ::BN * sizeof(Operand) / SLICE_BYTES;
// In a run of the first product's results. One mma.sync takes two from each row.
constexpr int WORDS = Lanes<Operand, ::V>::WORDS;

struct Stage {
  u32 left[SLABS][STEPS][4];

  // Runs the first product's epilogue, and keeps its results.
  template <bool LOADED>
  DEVICE void take(const ::Args& first, const idx (&rows)[2 * SLABS], ::Sums& sums, ::Sums::Operands& operands) {
    const auto keep = [&](int row, int run, const ::Place& place, const auto& results) {
      if (KEEPS_INPUT) ::Tail::store(first, place, results);
      // Floats past the last channel are zeroed: their weights are zeros, but those would not stop a NaN.
      const bool is_kept = same_type<Sum, int> || ::Sums::column(0, run) < first.columns();
      UNROLL for (int word = 0; word < WORDS; word++) {
        const int half_step = run * WORDS + word;
        const u32 bits = same_type<Operand, float> ? round_tf32(results.words[word]) : results.words[word];
        left[row / 2][half_step / 2][half_step % 2 * 2 + row % 2] = is_kept ? bits : 0;
      }
    };
    sums.each_result<LOADED>(first, 0, rows, 0, operands, ::Sums::columns_in_memory(first, 0, 0), keep);
  }

  // Adds the products of eight rows of the weights, of which this quad reads `row`.
  DEVICE void multiply(Sums& sums, int n, const Operand* row) const {
    u32 right[2 * STEPS];
    UNROLL for (int run = 0; run < ::Sums::RUNS; run++) {
      const auto weights = load<::V, ::V>(row + ::Sums::column(0, run), 1, ::V);
      UNROLL for (int word = 0; word < WORDS; word++) right[run * WORDS + word] = weights.words[word];
    }
    UNROLL for (int step = 0; step < STEPS; step++) {
      UNROLL for (int slab = 0; slab < SLABS; slab++) mma<Operand>(sums.sums[slab] + n * 4, left[slab][step], right[2 * step], right[2 * step + 1]);
    }
  }

  // Runs the second product and its epilogue, BN columns at a time.
  DEVICE void finish(const Args& a, const idx (&rows)[2 * SLABS]) const {
    const int quad = threadIdx.x % WARP_SIZE / 4;
#pragma unroll 1
    for (idx column = 0; column < a.columns(); column += BN) {
      Sums::Operands operands;
      Sums::load_operands(a, 0, rows, column, operands);
      Sums sums;
      sums.start(a.bias, column, true);
      UNROLL for (int n = 0; n < BN / 8; n++) multiply(sums, n, a.weights + (column + column_in_slot(8 * n + quad)) * ::BN);
      sums.finish<true>(a, 0, rows, column, operands);
    }
  }
};
}  // namespace next
