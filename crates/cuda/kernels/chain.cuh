// A back-to-back GEMM: a pointwise product fused after a wgmma tile that holds all of its input channels.
//
// The first product's results, after their epilogue, are already laid out as wgmma's A operand in registers. The
// second's weights have their K permuted to match, and stay in shared memory. A block makes CHUNKS chunks of BN columns
// of the second product, and blocks with other columns repeat the first. Names with `::` are the first product's.

namespace next {
#include "fragments.cuh"
#include "staged.cuh"

constexpr int K_BYTES = ::BN * sizeof(Operand);
// The bytes of K that one wgmma takes.
constexpr int K_STEP_BYTES = 32;
// The weights come as TMA boxes of BN rows, K_BLOCKS boxes for each chunk.
constexpr int K_BLOCKS = K_BYTES / ROW_BYTES;
constexpr int BOX_BYTES = BN * ROW_BYTES;
constexpr int WEIGHT_BYTES = CHUNKS * K_BLOCKS * BOX_BYTES;

using Sums = Fragments<1, BN>;
using Vectors = Staged<CHUNKS * BN>;

DEVICE void load_weights(const Args& a, u32 to, u32 barrier, idx column_tile) {
  barrier_expect(barrier, WEIGHT_BYTES);
  for (int box = 0; box < CHUNKS * K_BLOCKS; box++) {
    const int k = box % K_BLOCKS * (ROW_BYTES / sizeof(Operand));
    const idx column = (column_tile * CHUNKS + box / K_BLOCKS) * BN;
    load_box(to + box * BOX_BYTES, a.weights, barrier, k, column, 0);
  }
}

// One tile's work after the first product.
struct Stage {
  static constexpr int EPILOGUE_REGISTERS = sizeof(Sums::Operands) / 4 + sizeof(::Sums::Operands) / 4;
  static constexpr int FIRST_SUM_REGISTERS = ::BN / 2;
  static constexpr int LEFT_REGISTERS = K_BYTES / 8;
  // For addresses, counters and temporaries.
  static constexpr int SPARE_REGISTERS = 56;
  // Whether there is room to load the second epilogue's operands during the first product.
  static constexpr bool LOADS_AHEAD =
      EPILOGUE_REGISTERS + FIRST_SUM_REGISTERS + LEFT_REGISTERS + SPARE_REGISTERS <= REGISTERS;

  const Args& a;
  const idx (&rows)[2];
  idx first_column;
  Sums::Operands operands;
  // The second product's A operand.
  u32 left[K_BYTES / K_STEP_BYTES][4];

  DEVICE Stage(const Args& a, const idx (&rows)[2], idx column_tile)
      : a(a), rows(rows), first_column(column_tile * CHUNKS * BN) {
    if constexpr (LOADS_AHEAD) Sums::load_operands(a, 0, rows, first_column, operands);
  }

  // Runs the first product's epilogue, and keeps its results in `left`.
  template <bool LOADED>
  DEVICE void take(const ::Args& first, ::Sums& sums, ::Sums::Operands& first_operands, ::Staged<::BN> vectors) {
    const auto keep = [&](int row, int run, const ::Place& place, const auto& results) {
      constexpr int WORDS = Lanes<Operand, ::V>::WORDS;
      if (KEEPS_INPUT && first_column == 0) ::Tail::store(first, place, results);
      // Floats past the last channel are zeroed: their weights are zeros, but those would not stop a NaN.
      const bool is_kept = same_type<Sum, int> || ::Sums::column(0, run) < first.columns();
      UNROLL for (int word = 0; word < WORDS; word++) {
        const int half_step = run * WORDS + word;
        left[half_step / 2][half_step % 2 * 2 + row] = is_kept ? results.words[word] : 0;
      }
    };
    sums.each_result<LOADED>(first, 0, rows, 0, first_operands, vectors, keep);
  }

  // Runs the second product and its epilogue.
  DEVICE void finish(u32 weights, Vectors vectors) {
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      const idx column = first_column + chunk * BN;
      if (chunk > 0 && column >= a.columns()) break;
      if (!LOADS_AHEAD || chunk > 0) Sums::load_operands(a, 0, rows, column, operands);
      Sums sums;
      sums.start(a.bias, column, true);
      const u64 right = descriptor<ROW_BYTES>(weights + chunk * K_BLOCKS * BOX_BYTES, 8 * ROW_BYTES);
      pin(left);
      pin(sums.sums);
      wgmma_fence();
      UNROLL for (int k = 0; k < K_BYTES; k += K_STEP_BYTES) {
        const int offset = k / ROW_BYTES * BOX_BYTES + k % ROW_BYTES;
        // A descriptor's address is in units of 16 bytes.
        wgmma(sums.sums[0], left[k / K_STEP_BYTES], right + offset / 16);
      }
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums.sums);
      sums.finish<true>(a, 0, rows, column, operands, vectors.from(chunk * BN));
    }
  }
};
}  // namespace next
