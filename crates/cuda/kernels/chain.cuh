// A pointwise product fused after a wgmma tile that holds all of its input channels.
//
// The first product's results, after their epilogue, are already laid out as wgmma's A operand in
// registers; the second's weights have their K permuted to match, and stay in shared memory. A block
// makes CHUNKS chunks of BN columns of the second product, and blocks with other columns repeat the first.

namespace next {
#include "fragments.cuh"

constexpr int K_BLOCKS = ::BN * 2 / ROW_BYTES, BOX_BYTES = BN * ROW_BYTES, WEIGHT_BYTES = CHUNKS * K_BLOCKS * BOX_BYTES;
using Sums = Fragments<1, BN>;

DEVICE void load_weights(const Args& a, u32 to, u32 barrier, idx column_tile) {
  barrier_expect(barrier, WEIGHT_BYTES);
  for (int box = 0; box < CHUNKS * K_BLOCKS; box++)
    load_box(to + box * BOX_BYTES, a.weights, barrier, box % K_BLOCKS * (ROW_BYTES / 2), (column_tile * CHUNKS + box / K_BLOCKS) * BN, 0);
}

// One tile's work after the first product.
struct Stage {
  static constexpr bool EARLY = sizeof(Sums::Operands) / 4 + sizeof(::Sums::Operands) / 4 + ::BN * 3 / 4 <= REGISTERS - 56;
  const Args& a;
  const idx (&rows)[2];
  idx first_column;
  Sums::Operands operands;
  u32 left[::BN / 16][4];

  DEVICE Stage(const Args& a, const idx (&rows)[2], idx column_tile) : a(a), rows(rows), first_column(column_tile * CHUNKS * BN) {
    if constexpr (EARLY) Sums::load_operands(a, 0, rows, first_column, operands);
  }

  template <bool LOADED> DEVICE void take(const ::Args& first, ::Sums& sums, ::Sums::Operands& first_operands) {
    UNROLL for (int row = 0; row < 2; row++) {
      if constexpr (!LOADED) ::Sums::load_row(first, 0, rows[row], 0, first_operands.of[row]);
      UNROLL for (int run = 0; run < ::Sums::RUNS; run++) {
        const ::Place place = ::locate(first, 0, rows[row], ::Sums::column(0, run));
        float values[::V];
        UNROLL for (int l = 0; l < ::V; l++) values[l] = sums.at(row, run, l);
        const auto results = ::Tail::compute(first, place, first_operands.of[row][run], values);
        if (KEEPS_INPUT && first_column == 0) ::Tail::store(first, place, results);
        UNROLL for (int pair = 0; pair < ::V / 2; pair++) {
          const int block = run * ::V / 2 + pair;
          left[block / 2][block % 2 * 2 + row] = ::Sums::column(0, run) < first.columns() ? results.words[pair] : 0;
        }
      }
    }
  }

  DEVICE void finish(u32 weights) {
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      const idx column = first_column + chunk * BN;
      if (chunk > 0 && column >= a.columns()) break;
      if (!EARLY || chunk > 0) Sums::load_operands(a, 0, rows, column, operands);
      Sums sums;
      sums.start(a.bias, column, true);
      const u64 right = descriptor<ROW_BYTES>(weights + chunk * K_BLOCKS * BOX_BYTES, 8 * ROW_BYTES);
      UNROLL for (int i = 0; i < ::BN / 4; i++) asm volatile("" : "+r"(left[i / 4][i % 4])::"memory");
      pin(sums.sums);
      wgmma_fence();
      UNROLL for (int k = 0; k < ::BN * 2; k += 32) wgmma(sums.sums[0], left[k / 32], right + (k / ROW_BYTES * BOX_BYTES + k % ROW_BYTES) / 16);
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums.sums);
      sums.finish<true>(a, 0, rows, column, operands);
    }
  }
};
}  // namespace next
