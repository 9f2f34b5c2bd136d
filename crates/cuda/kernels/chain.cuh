// A pointwise product fused after a wgmma tile that holds all of its input channels.
//
// The first product's results, after their epilogue, are already laid out as wgmma's A operand in
// registers; the second's weights have their K permuted to match, and stay in shared memory. A block
// makes CHUNKS chunks of BN columns of the second product, and blocks with other columns repeat the first.

namespace next {
#include "fragments.cuh"
#include "staged.cuh"

constexpr int K_BYTES = ::BN * sizeof(Operand), K_BLOCKS = K_BYTES / ROW_BYTES;
constexpr int BOX_BYTES = BN * ROW_BYTES, WEIGHT_BYTES = CHUNKS * K_BLOCKS * BOX_BYTES;
using Sums = Fragments<1, BN>;
using Vectors = Staged<CHUNKS * BN>;

DEVICE void load_weights(const Args& a, u32 to, u32 barrier, idx column_tile) {
  barrier_expect(barrier, WEIGHT_BYTES);
  for (int box = 0; box < CHUNKS * K_BLOCKS; box++)
    load_box(to + box * BOX_BYTES, a.weights, barrier, box % K_BLOCKS * (ROW_BYTES / sizeof(Operand)), (column_tile * CHUNKS + box / K_BLOCKS) * BN, 0);
}

// One tile's work after the first product.
struct Stage {
  static constexpr bool EARLY = sizeof(Sums::Operands) / 4 + sizeof(::Sums::Operands) / 4 + ::BN / 2 + K_BYTES / 8 <= REGISTERS - 56;
  const Args& a;
  const idx (&rows)[2];
  idx first_column;
  Sums::Operands operands;
  u32 left[K_BYTES / 32][4];

  DEVICE Stage(const Args& a, const idx (&rows)[2], idx column_tile) : a(a), rows(rows), first_column(column_tile * CHUNKS * BN) {
    if constexpr (EARLY) Sums::load_operands(a, 0, rows, first_column, operands);
  }

  template <bool LOADED> DEVICE void take(const ::Args& first, ::Sums& sums, ::Sums::Operands& first_operands, ::Staged<::BN> vectors) {
    sums.each_result<LOADED>(first, 0, rows, 0, first_operands, vectors, [&](int row, int run, const ::Place& place, const auto& results) {
      constexpr int WORDS = Lanes<Operand, ::V>::WORDS;
      if (KEEPS_INPUT && first_column == 0) ::Tail::store(first, place, results);
      // The weights past the last channel are zeros, which only a NaN would get through.
      const bool counts = sizeof(Operand) == 1 || ::Sums::column(0, run) < first.columns();
      UNROLL for (int word = 0; word < WORDS; word++) {
        const int block = run * WORDS + word;
        left[block / 2][block % 2 * 2 + row] = counts ? results.words[word] : 0;
      }
    });
  }

  DEVICE void finish(u32 weights, Vectors vectors) {
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      const idx column = first_column + chunk * BN;
      if (chunk > 0 && column >= a.columns()) break;
      if (!EARLY || chunk > 0) Sums::load_operands(a, 0, rows, column, operands);
      Sums sums;
      sums.start(a.bias, column, true);
      const u64 right = descriptor<ROW_BYTES>(weights + chunk * K_BLOCKS * BOX_BYTES, 8 * ROW_BYTES);
      pin(left);
      pin(sums.sums);
      wgmma_fence();
      UNROLL for (int k = 0; k < K_BYTES; k += 32) wgmma(sums.sums[0], left[k / 32], right + (k / ROW_BYTES * BOX_BYTES + k % ROW_BYTES) / 16);
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums.sums);
      sums.finish<true>(a, 0, rows, column, operands, vectors.from(chunk * BN));
    }
  }
};
}  // namespace next
