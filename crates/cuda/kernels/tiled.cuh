// Any convolution or product as an implicit GEMM, on every target.
//
// A block makes BM by BN results with WARPS_M by WARPS_N warps. Both operands pass through a ring of STAGES swizzled
// tiles in shared memory, ROW_BYTES of K a step. The generated structs A and B say where an element lies, so strides,
// groups, padding and element types are theirs alone. The arithmetic is mma.sync with TENSOR_CORES, and FMA otherwise;
// both leave the sums in the same registers.
//
// With TAPS > 1, a step's rows of A are a strip of pixels that serves that many taps along the window's last axis, each
// with a tile of B of its own. A tap reads the strip from a later row on, and reads zeros where it would leave the line.
//
// PERSISTENT blocks take one tile after another, and each one's first steps load during the epilogue of the one before.
//
// Where the results are too few to fill the GPU, K is shared out too, and the parts are added in a fixed order:
//   WARPS_K         sets of warps take turns with a step's slices of 32 bytes, and meet in shared memory
//   PARTIAL, FINAL  `a.parts()` blocks take a range of steps each, and meet in scratch memory in a second launch

#include "fragments.cuh"
#include "mma.cuh"
#include "tiled_loads.cuh"

enum Stage { WHOLE, PARTIAL, FINAL };
constexpr int SLICE_BYTES = 32;
constexpr int OWN_SLICES = ROW_BYTES / SLICE_BYTES / WARPS_K;
constexpr int STAGE_BYTES = (A_ROWS + TAPS * BN) * ROW_BYTES;
constexpr int ZEROS_AT = STAGES * STAGE_BYTES;  // with strips, 16 bytes of zeros follow the ring
constexpr int SLABS = BM / WARPS_M / 16;
constexpr int COLUMNS = BN / WARPS_N;
constexpr int TEAM = THREADS / WARPS_K;  // the threads that hold one copy of the tile's sums
using Sums = Fragments<SLABS, COLUMNS>;
constexpr int QUADS = SLABS * COLUMNS / 8;  // a thread's sums, in fours

#ifdef HAS_SECOND_PRODUCT
#include "tiled_chain.cuh"
#elif defined HAS_NORM
#include "norm_after.cuh"
#endif

// A warp's place in the block.
struct Warp {
  int first_row;
  int first_column;
  int part_of_k;

  DEVICE Warp() {
    const int warp = threadIdx.x / WARP_SIZE;
    first_column = warp % WARPS_N * COLUMNS;
    first_row = warp / WARPS_N % WARPS_M * SLABS * 16;
    part_of_k = WARPS_K == 1 ? 0 : warp / (WARPS_N * WARPS_M);
  }
};

// Which taps of the rows that this lane names to ldmatrix lie inside their line.
struct LineEnds {
  u32 taps[SLABS];
  u32 zeros;

  DEVICE LineEnds(const Args& a, idx first_row, char* ring) : zeros(shared_address(ring) + ZEROS_AT) {
    if constexpr (TAPS > 1) {
      UNROLL for (int slab = 0; slab < SLABS; slab++) {
        idx row = first_row + slab * 16 + threadIdx.x % 16;
        taps[slab] = taps_inside<TAPS, DILATION>(take_digit(row, a.line()) - PAD, a.line());
      }
    }
  }

  static DEVICE void write_zeros(char* ring) {
    if (TAPS > 1 && threadIdx.x == 0) *reinterpret_cast<uint4*>(ring + ZEROS_AT) = {};
  }

  DEVICE u32 or_zeros(u32 address, int slab, int tap) const { return TAPS == 1 || (taps[slab] >> tap & 1) ? address : zeros; }
};

// One slice of a warp's operands, as mma.sync takes them.
template <class T> struct TensorCoreSlice {
  u32 left[SLABS][4];
  u32 right[COLUMNS / 16][4];

  DEVICE TensorCoreSlice(const char* stage, const Warp& warp, const LineEnds& ends, int slice) {
    const int lane = threadIdx.x % WARP_SIZE;
    const int tap = slice / OWN_SLICES;
    const int byte = (slice % OWN_SLICES * WARPS_K + warp.part_of_k) * SLICE_BYTES;
    const u32 rows = shared_address(stage) + swizzled(warp.first_row + tap * DILATION + lane % 16, byte + lane / 16 * 16);
    const int first_column = A_ROWS + tap * BN + warp.first_column;
    const u32 columns = shared_address(stage) + swizzled(first_column + lane / 16 * 8 + lane % 8, byte + lane / 8 % 2 * 16);
    UNROLL for (int slab = 0; slab < SLABS; slab++) load_matrices(left[slab], ends.or_zeros(rows + slab * 16 * ROW_BYTES, slab, tap));
    UNROLL for (int n = 0; n < COLUMNS / 16; n++) load_matrices(right[n], columns + n * 16 * ROW_BYTES);
  }

  DEVICE void multiply(Sums& sums) {
    if constexpr (same_type<T, float>) {
      UNROLL for (int i = 0; i < SLABS * 4; i++) left[i / 4][i % 4] = round_tf32(left[i / 4][i % 4]);
      UNROLL for (int i = 0; i < (B::PACKED ? 0 : COLUMNS / 4); i++) right[i / 4][i % 4] = round_tf32(right[i / 4][i % 4]);
    }
    UNROLL for (int n = 0; n < COLUMNS / 8; n++) {
      const u32* own = right[n / 2] + n % 2 * 2;
      UNROLL for (int slab = 0; slab < SLABS; slab++) mma<T>(sums.sums[slab] + n * 4, left[slab], own[0], own[1]);
    }
  }
};

template <class T> DEVICE void multiply_by_fma(Sums& sums, const char* stage, const Warp& warp) {
  const int lane = threadIdx.x % WARP_SIZE;
  const auto fetch = [&](int row, int byte) { return load<4, 4>(reinterpret_cast<const T*>(stage + swizzled(row, byte)), 1, 4); };
#pragma unroll 2
  for (int byte = 0; byte < ROW_BYTES; byte += 4 * sizeof(T)) {
    Lanes<T, 4> left[2 * SLABS];
    UNROLL for (int row = 0; row < 2 * SLABS; row++) left[row] = fetch(warp.first_row + row * 8 + lane / 4, byte);
    UNROLL for (int n = 0; n < COLUMNS / 4; n++) {
      const auto right = fetch(BM + warp.first_column + n / 2 * 8 + lane % 4 * 2 + n % 2, byte);
      UNROLL for (int row = 0; row < 2 * SLABS; row++) {
        UNROLL for (int i = 0; i < 4; i++) sums.sums[row / 2][n / 2 * 4 + row % 2 * 2 + n % 2] += left[row][i] * right[i];
      }
    }
  }
}

struct Tile {
  idx number;
  idx part;
  idx batch;
  idx first_row;
  idx first_column;

  DEVICE Tile(const Args& a, idx rest) {
    part = STAGE == PARTIAL ? take_digit(rest, a.parts()) : 0;
    number = rest;
    first_column = take_digit(rest, a.column_tiles()) * BN;
    first_row = take_digit(rest, a.row_tiles()) * BM;
    batch = rest;
  }
};

// One tile's way through the ring.
struct Pipeline {
  char* ring;
  int first_step;
  int steps;
  InputLoader<A_ROWS> left;
  Loader<B, BN, true, TAPS> right;

  DEVICE Pipeline(const Args& a, const Tile& tile, char* ring)
      : ring(ring),
        first_step(STAGE == PARTIAL ? tile.part * a.part_steps() : 0),
        steps(STAGE == PARTIAL ? least<idx>(a.steps() - first_step, a.part_steps()) : a.steps()),
        left(a, tile.batch, tile.first_row - PAD),
        right(a, tile.batch, tile.first_column) {}

  DEVICE char* rows_in(int slot) const { return ring + slot * STAGE_BYTES; }
  DEVICE char* columns_in(int slot) const { return rows_in(slot) + A_ROWS * ROW_BYTES; }

  // Starts the loads of the first steps. For a block's first tile, it also waits for the inputs.
  template <bool IS_FIRST> DEVICE void fill(const Args& a) {
    const auto load_weights = [&](int step) {
      right.start(a, columns_in(step), first_step + step);
      right.finish(columns_in(step));
    };
    // Where the kernel before this one may still be running, weights load meanwhile.
    constexpr bool WEIGHTS_FIRST = IS_FIRST && B::PACKED && __CUDA_ARCH__ >= 900;
    for (int step = 0; WEIGHTS_FIRST && step < least(STAGES - 1, steps); step++) load_weights(step);
    if constexpr (IS_FIRST) wait_for_inputs();
    for (int step = 0; step < STAGES - 1; step++) {
      if (step < steps) {
        left.start(a, rows_in(step), first_step + step);
        if constexpr (!WEIGHTS_FIRST) load_weights(step);
        left.finish(rows_in(step));
      }
      commit_copies();
    }
  }

  // Adds the products of the tile's steps to the sums.
  template <class T = Operand> DEVICE void multiply(const Args& a, const Warp& warp, const LineEnds& ends, Sums& sums) {
    await_copies<STAGES - 2>();
    __syncthreads();
    int slot = 0;
    int free_slot = STAGES - 1;
    const auto start_loads = [&](int step) {
      if (step + STAGES - 1 < steps) {
        left.start(a, rows_in(free_slot), first_step + step + STAGES - 1);
        right.start(a, columns_in(free_slot), first_step + step + STAGES - 1);
      }
      commit_copies();
    };
    // Every warp must have read all of this step's stage.
    const auto turn_ring = [&](int step) {
      if (step + STAGES - 1 < steps) {
        left.finish(rows_in(free_slot));
        right.finish(columns_in(free_slot));
      }
      await_copies<STAGES - 2>();
      __syncthreads();
      free_slot = slot;
      slot = slot + 1 == STAGES ? 0 : slot + 1;
    };
    if constexpr (TENSOR_CORES) {
      constexpr int SLICES = TAPS * OWN_SLICES;
      // In one burst behind a branch, a large tile's loads would leave the tensor cores idle, so they go between the
      // products. With two stages they have no time to lose, and all start with the first slice.
      constexpr bool INTERLEAVES = SLABS * COLUMNS >= 128 && decltype(left)::DIRECT && decltype(right)::DIRECT;
      constexpr int LOADING_SLICES = STAGES > 2 ? SLICES : 1;
      // The next slice comes from shared memory while this one is multiplied, also across the barrier.
      TensorCoreSlice<T> current(rows_in(0), warp, ends, 0);
#pragma unroll 1
      for (int step = 0; step < steps; step++) {
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
          if (!INTERLEAVES && slice == 0) start_loads(step);
          if (INTERLEAVES && slice < LOADING_SLICES) {
            const Portion portion{slice, LOADING_SLICES, step + STAGES - 1 < steps};
            left.start(a, rows_in(free_slot), first_step + step + STAGES - 1, portion);
            right.start(a, columns_in(free_slot), first_step + step + STAGES - 1, portion);
            if (slice + 1 == LOADING_SLICES) commit_copies();
          }
          if (slice + 1 == SLICES) turn_ring(step);
          const TensorCoreSlice<T> upcoming(rows_in(slot), warp, ends, (slice + 1) % SLICES);
          current.multiply(sums);
          current = upcoming;
        }
      }
    } else {
#pragma unroll 1
      for (int step = 0; step < steps; step++) {
        start_loads(step);
        multiply_by_fma<T>(sums, rows_in(slot), warp);
        turn_ring(step);
      }
    }
  }
};

// A copy of a tile's sums in memory has each quad of all the team's threads together.
DEVICE void store_sums(Sum* copy, const Sums& sums) {
  UNROLL for (int q = 0; q < QUADS; q++) {
    const Sum* own = &sums.sums[q / (COLUMNS / 8)][q % (COLUMNS / 8) * 4];
    store<4>(copy + (q * TEAM + threadIdx.x % TEAM) * 4, 1, 4, pack<Sum, 4>({own[0], own[1], own[2], own[3]}));
  }
}

DEVICE void add_sums(Sums& sums, const Sum* copy) {
  UNROLL for (int q = 0; q < QUADS; q++) {
    const auto quad = load<4, 4>(copy + (q * TEAM + threadIdx.x % TEAM) * 4, 1, 4);
    UNROLL for (int i = 0; i < 4; i++) sums.sums[q / (COLUMNS / 8)][q % (COLUMNS / 8) * 4 + i] += quad[i];
  }
}

// The sums of a tile, with the operands of its epilogue.
struct Results {
  // The operands load before the products, if they take few registers.
  static constexpr bool EARLY = STAGE != PARTIAL && sizeof(Sums::Operands) <= 128 && QUADS <= 16;
  Tile tile;
  idx first_column;
  idx rows[2 * SLABS];
  Sums sums;
  Sums::Operands operands;

  DEVICE Results(const Args& a, const Tile& tile, const Warp& warp) : tile(tile), first_column(tile.first_column + warp.first_column) {
    sums.start(a.bias + tile.batch * a.bias_pitch(), first_column, HAS_BIAS && STAGE != PARTIAL && warp.part_of_k == 0);
    UNROLL for (int row = 0; row < 2 * SLABS; row++) rows[row] = tile.first_row + warp.first_row + row * 8 + threadIdx.x % WARP_SIZE / 4;
  }

  DEVICE Sum* in_scratch(const Args& a, idx part) const { return a.scratch + (tile.number * a.parts() + part) * (BM * BN); }

  DEVICE void load_operands(const Args& a, const Warp& warp) {
    if (EARLY && warp.part_of_k == 0) Sums::load_operands(a, tile.batch, rows, first_column, operands);
  }

  DEVICE void finish(const Args& a, const Warp& warp, char* ring) {
    if constexpr (WARPS_K > 1) {
      const auto in_shared = [&](int part) { return reinterpret_cast<Sum*>(ring) + (part - 1) * (BM * BN); };
      __syncthreads();
      if (warp.part_of_k > 0) store_sums(in_shared(warp.part_of_k), sums);
      __syncthreads();
      if (warp.part_of_k > 0) return;
      UNROLL for (int part = 1; part < WARPS_K; part++) add_sums(sums, in_shared(part));
    }
#ifdef HAS_SECOND_PRODUCT
    next::Stage second;
    second.take<EARLY>(a, rows, sums, operands);
    second.finish(reinterpret_cast<const next::Args&>(a), rows);
#elif defined HAS_NORM
    next::Norm norm(reinterpret_cast<const next::Args&>(a), rows, 0);
    norm.take<EARLY>(a, sums, operands, Sums::columns_in_memory(a, 0, 0));
    norm.finish(a, 0, next::Values::columns_in_memory(norm.a, 0, 0));
#else
    if constexpr (STAGE == PARTIAL) store_sums(in_scratch(a, tile.part), sums);
    else sums.finish<EARLY>(a, tile.batch, rows, first_column, operands);
#endif
  }
};

template <class Loads = Pipeline> DEVICE void multiply_tiles(const Args& a, const Warp& warp, char* ring) {
  const auto tile_at = [&](idx turn) { return Tile(a, PERSISTENT ? (BACKWARD ? a.tiles() - 1 - turn : turn) : block_in_order()); };
  Tile tile = tile_at(blockIdx.x);
  Loads pipeline(a, tile, ring);
  if constexpr (PERSISTENT) pipeline.template fill<true>(a);
#pragma unroll 1
  for (idx turn = blockIdx.x; !PERSISTENT || turn < a.tiles();) {
    Results results(a, tile, warp);
    const LineEnds ends(a, tile.first_row + warp.first_row, ring);
    if constexpr (!PERSISTENT) pipeline.template fill<true>(a);
    results.load_operands(a, warp);
    pipeline.multiply(a, warp, ends, results.sums);
    if constexpr (PERSISTENT) {
      turn += a.blocks();
      tile = tile_at(least<idx>(turn, a.tiles() - 1));
      pipeline = Loads(a, tile, ring);
      if (turn < a.tiles()) pipeline.template fill<false>(a);
    }
    results.finish(a, warp, ring);
    if constexpr (!PERSISTENT) break;
  }
}

DEVICE void run(const Args& a) {
  extern __shared__ __align__(128) char ring[];
  let_dependents_start();
  const Warp warp;
  if constexpr (STAGE == FINAL) {
    Results results(a, Tile(a, block_in_order()), warp);
    wait_for_inputs();
    results.load_operands(a, warp);
#pragma unroll 4
    for (idx part = warp.part_of_k; part < a.parts(); part += WARPS_K) add_sums(results.sums, results.in_scratch(a, part));
    results.finish(a, warp, ring);
  } else {
    LineEnds::write_zeros(ring);
    multiply_tiles(a, warp, ring);
  }
}
