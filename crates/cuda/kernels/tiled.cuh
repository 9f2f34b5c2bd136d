// Any convolution or product as an implicit GEMM, on every target.
//
// A block makes BM by BN results with WARPS_M by WARPS_N warps. Both operands pass through a ring of
// STAGES tiles in shared memory, ROW_BYTES of K at a time. The generated structs A and B say where an
// element lies, so strides, groups, padding and element types are theirs alone. The arithmetic is
// mma.sync with TENSOR_CORES, and FMA otherwise; both leave the sums in the same registers.

#include "fragments.cuh"
#include "mma.cuh"

constexpr int BK = ROW_BYTES / sizeof(Operand);
constexpr int PITCH = ROW_BYTES + 16;  // eight rows fall in eight different banks
constexpr int STAGE_BYTES = (BM + BN) * PITCH;
constexpr int SLABS = BM / WARPS_M / 16, COLUMNS = BN / WARPS_N;
using Sums = Fragments<SLABS, COLUMNS>;

// One thread's part in loading ROWS rows. Neighbouring threads take neighbouring pieces of a row, or
// with `From::ACROSS` the same piece of neighbouring rows.
template <class From, int ROWS, bool PERMUTED> struct Loader {
  static constexpr int W = From::WIDTH, PIECES = BK / W;
  static constexpr int TEAM = From::ACROSS ? greatest(THREADS / ROWS, 1) : least(PIECES, THREADS);
  static constexpr int AT_ONCE = THREADS / TEAM, PASSES = (ROWS + AT_ONCE - 1) / AT_ONCE;
  typename From::Row rows[PASSES];

  static DEVICE int slot(int pass) { return pass * AT_ONCE + (From::ACROSS ? threadIdx.x % AT_ONCE : threadIdx.x / TEAM); }

  DEVICE Loader(const Args& a, idx batch, idx first) {
    UNROLL for (int pass = 0; pass < PASSES; pass++) rows[pass] = From::row(a, batch, first + (PERMUTED ? column_in_slot(slot(pass)) : slot(pass)));
  }

  DEVICE void load(const Args& a, char* tile, idx first_k) const {
    const int member = From::ACROSS ? threadIdx.x / AT_ONCE : threadIdx.x % TEAM;
    UNROLL for (int i = 0; i < (PIECES + TEAM - 1) / TEAM; i++) {
      const int piece = member + i * TEAM;
      UNROLL for (int pass = 0; pass < PASSES; pass++) {
        if ((PIECES % TEAM && piece >= PIECES) || (ROWS % AT_ONCE && slot(pass) >= ROWS)) continue;
        bool inside;
        const idx offset = From::element(a, rows[pass], first_k + piece * W, inside);
        copy_to_shared<W>(reinterpret_cast<Operand*>(tile + slot(pass) * PITCH) + piece * W, From::base(a) + (inside ? offset : 0), inside);
      }
    }
  }
};

template <class T = Operand> DEVICE void multiply(Sums& sums, const char* a_tile, const char* b_tile) {
  const int lane = threadIdx.x % 32;
  if constexpr (TENSOR_CORES) {
    const u32 a_base = shared_address(a_tile) + lane % 16 * PITCH + lane / 16 * 16;
    const u32 b_base = shared_address(b_tile) + (lane / 16 * 8 + lane % 8) * PITCH + lane / 8 % 2 * 16;
    const auto fetch = [](u32(&to)[4], u32 address, bool rounded) {
      load_matrices(to, address);
      if (same_type<T, float> && !rounded) UNROLL for (int i = 0; i < 4; i++) to[i] = round_tf32(to[i]);
    };
    UNROLL for (int k = 0; k < ROW_BYTES; k += 32) {
      u32 left[SLABS][4], right[4];
      UNROLL for (int slab = 0; slab < SLABS; slab++) fetch(left[slab], a_base + slab * 16 * PITCH + k, false);
      UNROLL for (int n = 0; n < COLUMNS; n += 16) {
        fetch(right, b_base + n * PITCH + k, B::PACKED);
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
          mma<T>(sums.sums[slab] + n / 2, left[slab], right[0], right[1]);
          mma<T>(sums.sums[slab] + n / 2 + 4, left[slab], right[2], right[3]);
        }
      }
    }
  } else {
    const auto fetch = [](const char* at) { return load<4, 4>(reinterpret_cast<const T*>(at), 1, 4); };
#pragma unroll 2
    for (int k = 0; k < ROW_BYTES; k += 4 * sizeof(T)) {
      Lanes<T, 4> left[2 * SLABS];
      UNROLL for (int row = 0; row < 2 * SLABS; row++) left[row] = fetch(a_tile + (row * 8 + lane / 4) * PITCH + k);
      UNROLL for (int n = 0; n < COLUMNS / 4; n++) {
        const auto right = fetch(b_tile + (n / 2 * 8 + lane % 4 * 2 + n % 2) * PITCH + k);
        UNROLL for (int row = 0; row < 2 * SLABS; row++) UNROLL for (int i = 0; i < 4; i++)
          sums.sums[row / 2][n / 2 * 4 + row % 2 * 2 + n % 2] += left[row][i] * right[i];
      }
    }
  }
}

DEVICE void run(const Args& a) {
  extern __shared__ uint4 shared[];
  char* const ring = reinterpret_cast<char*>(shared);
  let_dependents_start();
  idx rest = block_in_order();
  const idx n0 = take_digit(rest, a.column_tiles()) * BN, m0 = take_digit(rest, a.row_tiles()) * BM, batch = rest;
  const int warp_m = threadIdx.x / 32 / WARPS_N * SLABS * 16, warp_n = threadIdx.x / 32 % WARPS_N * COLUMNS;
  const int steps = a.steps();
  const Loader<A, BM, false> left(a, batch, m0);
  const Loader<B, BN, true> right(a, batch, n0);
  Sums sums;
  sums.start(a.bias + batch * a.bias_pitch(), n0 + warp_n, HAS_BIAS);

  if (!B::PACKED) wait_for_inputs();
  for (int step = 0; step < least(STAGES - 1, steps); step++) right.load(a, ring + step * STAGE_BYTES + BM * PITCH, step * BK);
  if (B::PACKED) wait_for_inputs();
  for (int step = 0; step < STAGES - 1; step++) {
    if (step < steps) left.load(a, ring + step * STAGE_BYTES, step * BK);
    commit_copies();
  }
  idx rows[2 * SLABS];
  UNROLL for (int row = 0; row < 2 * SLABS; row++) rows[row] = m0 + warp_m + row * 8 + threadIdx.x % 32 / 4;
  constexpr bool EARLY = sizeof(Sums::Operands) <= 64;
  Sums::Operands operands;
  if constexpr (EARLY) Sums::load_operands(a, batch, rows, n0 + warp_n, operands);

#pragma unroll 1
  for (int step = 0, slot = 0, free_slot = STAGES - 1; step < steps; step++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    if (const idx ahead = step + STAGES - 1; ahead < steps) {
      left.load(a, ring + free_slot * STAGE_BYTES, ahead * BK);
      right.load(a, ring + free_slot * STAGE_BYTES + BM * PITCH, ahead * BK);
    }
    commit_copies();
    multiply(sums, ring + slot * STAGE_BYTES + warp_m * PITCH, ring + slot * STAGE_BYTES + (BM + warp_n) * PITCH);
    free_slot = slot, slot = slot + 1 == STAGES ? 0 : slot + 1;
  }
  sums.finish<EARLY>(a, batch, rows, n0 + warp_n, operands);
}
