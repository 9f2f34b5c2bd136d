// Convolutions and GEMMs on sm_90a, and with USES_MMA_SYNC on any GPU that has TMA.
//
// One producer thread feeds a ring of stages by TMA, and GROUPS warpgroups multiply, each SLABS slabs of 64 rows by BN
// columns. A step is ROW_BYTES of channels, and its rows of A come in one of four ways:
//   MATRIX  plain rows
//   IM2COL  the pixels under one tap
//   HALO    a patch of one plane with its border, which serves every tap in that plane. A slab is 8 by 8 pixels,
//           or 64 of one line
//   BATCHED plain rows of one matrix of a batch. The "weights" are an activation too: K-major, or with TRANSPOSED_B in
//           square panels whose columns are neighbours
// Blocks are persistent. With ALTERNATE each warpgroup has tiles of its own, so that one's epilogue overlaps the
// other's products. With SPLIT > 1 the blocks of a cluster share one tile's steps (split-K), and then its columns: each
// adds up the parts of its own, in a fixed order. Resident weights are loaded once per block.

#include "fragments.cuh"
#include "hopper.cuh"
#include "staged.cuh"
#include "wgmma_tiles.cuh"

constexpr int CONSUMERS = GROUPS * 128;
constexpr int A_BYTES = (MODE == HALO ? PATCH_X * PATCH_Y : BM) * ROW_BYTES;
constexpr int B_BYTES = TAPS_X * TAPS_Y * BN * ROW_BYTES;
constexpr int A_PITCH = round_up(A_BYTES, SWIZZLE_ALIGNMENT);
constexpr int B_PITCH = round_up(B_BYTES, SWIZZLE_ALIGNMENT);
using Sums = Fragments<SLABS, BN>;

#ifdef HAS_SECOND_PRODUCT
#include "chain.cuh"
#elif defined HAS_NORM
#include "norm_after.cuh"
namespace next {
#include "staged.cuh"
using Vectors = Staged<BN>;
}
#endif

#ifdef CHAINED
DEVICE const next::Args& next_args(const Args& a) { return reinterpret_cast<const next::Args&>(a); }
constexpr int STAGED_BYTES = Staged<BN>::BYTES + next::Vectors::BYTES;
#else
constexpr int STAGED_BYTES = Staged<BN>::BYTES;
#endif

// Where things lie in shared memory. The first kilobyte holds barriers.
struct Shared {
  Barriers full;   // by stage: its data has landed
  Barriers empty;  // by stage: every consumer has read it
  Barriers turn;   // by warpgroup: the other has issued its products
  u32 parts_full;
  u32 staged;
  u32 a;
  u32 b;
  u32 parts;  // the other blocks' sums in a split, or the second product's weights in a chain

  DEVICE Shared(const Args& args, u32 base) : full{base}, empty{base + 256}, turn{base + 512}, parts_full(base + 528) {
    staged = base + 1024;
    a = staged + round_up(GROUPS * STAGED_BYTES, SWIZZLE_ALIGNMENT);
    b = a + args.stages() * A_PITCH;
    parts = b + args.weight_slots() * B_PITCH;
  }
};

// Where the sizes are constants, this spares a block the code for later tiles.
DEVICE bool has_one_tile(const Args& a) { return SPLIT > 1 || a.tiles() <= a.most_blocks(); }

DEVICE void produce(const Args& a, const Shared& shared, int first_step, int steps) {
  const int stages = a.stages();
  const int early = least(stages, steps);
  const Step first(a, first_step);
  Tile tile(a, blockIdx.x);
  const auto load_weights = [&](int slot, int weight_slot, const Step& step) {
    barrier_expect(shared.full[slot], A_BYTES + B_BYTES);
    load_weight_box(a, shared.b + weight_slot * B_PITCH, shared.full[slot], tile, step);
  };
  if constexpr (MODE == BATCHED) wait_for_inputs();
  // Weights do not depend on the kernels before this one, so they load while those still run.
  Step step = first;
#pragma unroll 1
  for (int i = 0; i < early; i++) {
    load_weights(i, i, step);
    step.advance(a);
  }
#ifdef HAS_SECOND_PRODUCT
  next::load_weights(next_args(a), shared.parts, shared.parts_full, tile.column_tile);
#endif
  step = first;
  wait_for_inputs();
#pragma unroll 1
  for (int i = 0; i < early; i++) {
    load_rows(a, shared.a + i * A_PITCH, shared.full[i], tile, step);
    step.advance(a);
  }

  Ring ring;
  ring.skip(early, stages);
  for (idx own = blockIdx.x, i = early;; i = 0) {
#pragma unroll 1
    for (; i < steps; i++) {
      barrier_wait(shared.empty[ring.slot], ring.phase ^ 1);
      if (a.resident() && own != blockIdx.x) barrier_expect(shared.full[ring.slot], A_BYTES);
      else load_weights(ring.slot, a.resident() ? i : ring.slot, step);
      load_rows(a, shared.a + ring.slot * A_PITCH, shared.full[ring.slot], tile, step);
      step.advance(a);
      ring.advance(stages);
    }
    own += gridDim.x;
    if (has_one_tile(a) || own >= a.tiles()) break;
    tile = Tile(a, own);
    step = first;
  }
}

// In a stage's rows of A: where a slab starts, how far a tap moves that, and the distance between groups of eight.
DEVICE int first_row_of(int slab) {
  return MODE == HALO ? slab / SLABS_X * SLAB_HEIGHT * PATCH_X + slab % SLABS_X * SLAB_WIDTH : slab * 64;
}
DEVICE int shift_of(int tap) { return tap / TAPS_X * DILATION_Y * PATCH_X + tap % TAPS_X * DILATION_X; }
constexpr int GROUP_PITCH = MODE == HALO && SLAB_HEIGHT > 1 ? PATCH_X : 8;

#ifdef USES_MMA_SYNC
#include "tma_mma.cuh"
#else
// Issues one step's products. A descriptor counts addresses in units of 16 bytes.
DEVICE void multiply(Sums& sums, u32 rows, u32 weights, int first_slab) {
  const u64 right = TRANSPOSED_B ? transposed_descriptor(weights, BK * ROW_BYTES) : descriptor<ROW_BYTES>(weights, 8 * ROW_BYTES);
  // How far B moves on for each byte of K.
  constexpr int B_STRIDE = TRANSPOSED_B ? BK : 1;
  u64 left[SLABS];
  UNROLL for (int s = 0; s < SLABS; s++)
    left[s] = descriptor<ROW_BYTES>(rows + first_row_of(first_slab + s) * ROW_BYTES, GROUP_PITCH * ROW_BYTES);
  wgmma_fence();
  UNROLL for (int tap = 0; tap < TAPS_X * TAPS_Y; tap++) {
    const int shift = shift_of(tap) * ROW_BYTES;
    UNROLL for (int k = 0; k < ROW_BYTES; k += 32) {
      UNROLL for (int s = 0; s < SLABS; s++)
        wgmma(sums.sums[s], left[s] + (shift + k) / 16, right + (tap * BN * ROW_BYTES + k * B_STRIDE) / 16);
    }
  }
  wgmma_commit();
}
#endif

// How the blocks of a split share out a tile's runs of columns, and exchange their parts of the sums.
struct SplitRuns {
  static constexpr int RUN_QUADS = SLABS * V / 2;  // a thread's sums of one run, in fours
  static constexpr int QUAD_PITCH = CONSUMERS * 16;
  static constexpr int RUN_BYTES = RUN_QUADS * QUAD_PITCH;

  static constexpr int TOGETHER = greatest(2 * Sums::GATE_RUNS, 1);  // neighbouring runs with one owner

  static DEVICE constexpr int owner_of(int run) { return run / TOGETHER % SPLIT; }

  // Whether this block finishes the run.
  DEVICE bool operator()(int run) const { return SPLIT == 1 || owner_of(run) == blockIdx.z; }

  static DEVICE int incoming_bytes() {
    const int own_runs = (Sums::RUNS / TOGETHER + SPLIT - 1 - blockIdx.z) / SPLIT * TOGETHER;
    return own_runs * (SPLIT - 1) * RUN_BYTES;
  }

  static DEVICE Sum* quad(Sums& sums, int run, int q) { return &sums.sums[q / (V / 2)][2 * V * run + q % (V / 2) * 4]; }

  // Where the run's owner keeps its `sender`th incoming part.
  static DEVICE u32 inbox(const Shared& shared, int run, int sender) {
    const int among_own = run / (TOGETHER * SPLIT) * TOGETHER + run % TOGETHER;
    return shared.parts + (among_own * (SPLIT - 1) + sender) * RUN_BYTES + threadIdx.x * 16;
  }

  DEVICE void exchange(Sums& sums, const Shared& shared) const {
    UNROLL for (int run = 0; run < Sums::RUNS; run++) {
      if ((*this)(run)) continue;
      const int owner = owner_of(run);
      const u32 to = in_block(inbox(shared, run, blockIdx.z - (blockIdx.z > owner)), owner);
      UNROLL for (int q = 0; q < RUN_QUADS; q++) {
        const Sum* own = quad(sums, run, q);
        send(to + q * QUAD_PITCH, in_block(shared.parts_full, owner), pack<Sum, 4>({own[0], own[1], own[2], own[3]}));
      }
    }
    barrier_wait(shared.parts_full, 0);
    UNROLL for (int run = 0; run < Sums::RUNS; run++) {
      if (!(*this)(run)) continue;
      UNROLL for (int at = 0; at < (SPLIT - 1) * RUN_QUADS; at++) {
        const u32 from = inbox(shared, run, at / RUN_QUADS) + at % RUN_QUADS * QUAD_PITCH;
        const auto part = load<4, 4>(static_cast<const Sum*>(__cvta_shared_to_generic(from)), 1, 4);
        UNROLL for (int i = 0; i < 4; i++) quad(sums, run, at % RUN_QUADS)[i] += part[i];
      }
    }
  }
};

DEVICE void consume(const Args& a, const Shared& shared, int warpgroup, int steps) {
  // The epilogue's operands load before the products, if the registers hold them.
  constexpr bool EARLY = sizeof(Sums::Operands) / 4 + SLABS * BN / 2 <= REGISTERS - 40;
  const int stages = a.stages();
  const int first_slab = ALTERNATE ? 0 : warpgroup * SLABS;
  const bool signals = threadIdx.x % 32 == 0;
  const Staged<BN> vectors{shared.staged + warpgroup * STAGED_BYTES};
  const SplitRuns owned;
  idx staged_tile = -1;
  Ring ring;
  int round = ALTERNATE ? warpgroup : 0;
  ring.skip(round * steps, stages);
  __builtin_assume(steps > 0);
  for (idx own = blockIdx.x + round * gridDim.x; own < a.tiles(); own += gridDim.x * (1 + ALTERNATE)) {
    const Tile tile(a, own);
    const bool is_first = round <= ALTERNATE;
    idx rows[2 * SLABS];
    UNROLL for (int r = 0; r < 2 * SLABS; r++)
      rows[r] = tile.row_at(a, first_slab + r / 2, threadIdx.x % 128 / 32 * 16 + r % 2 * 8 + threadIdx.x % 32 / 4);
    Sums sums;
    sums.start(a.bias + tile.group * a.bias_pitch(), tile.column, MODE != BATCHED && (SPLIT == 1 || blockIdx.z == 0));
    if (!STAGES_WEIGHTS && is_first) wait_for_inputs();
#ifdef CHAINED
    const next::Vectors next_vectors{vectors.start + vectors.BYTES};
    if (staged_tile < 0) next_vectors.fill(next_args(a), 0, tile.column_tile * next_vectors.COLUMNS, warpgroup);
#endif
    if (staged_tile != tile.column_tile) vectors.fill(a, tile.group, tile.column, warpgroup);
    staged_tile = tile.column_tile;
    if (STAGES_WEIGHTS && is_first) wait_for_inputs();
    Sums::Operands operands;
    if constexpr (EARLY) Sums::load_operands(a, tile.group, rows, tile.column, operands, owned);
#ifdef HAS_SECOND_PRODUCT
    next::Stage second(next_args(a), rows, tile.column_tile);
#endif
    if (ALTERNATE && round > 0) barrier_wait(shared.turn[warpgroup], (round - 1) / 2 & 1);

    const auto multiply_step = [&](int step) {
      barrier_wait(shared.full[ring.slot], ring.phase);
      multiply(sums, shared.a + ring.slot * A_PITCH, shared.b + (a.resident() ? step : ring.slot) * B_PITCH, first_slab);
    };
#ifdef USES_MMA_SYNC
#pragma unroll 1
    for (int i = 0; i < steps; i++) {
      multiply_step(i);
      __syncwarp();
      if (signals) barrier_arrive(shared.empty[ring.slot]);
      ring.advance(stages);
    }
    if (ALTERNATE && signals) barrier_arrive(shared.turn[1 - warpgroup]);
#else
    pin(sums.sums);
    int used = 0;
#pragma unroll 1
    for (int i = 0; i < steps; i++) {
      multiply_step(i);
      wgmma_wait<1>();
      if (i > 0 && signals) barrier_arrive(shared.empty[used]);
      used = ring.slot;
      ring.advance(stages);
    }
    if (ALTERNATE && signals) barrier_arrive(shared.turn[1 - warpgroup]);
    wgmma_wait<0>();
    pin(sums.sums);
    if (SPLIT == 1 && signals) barrier_arrive(shared.empty[used]);
#endif
    if constexpr (ALTERNATE) ring.skip(steps, stages);

#ifdef HAS_SECOND_PRODUCT
    second.take<EARLY>(a, sums, operands, vectors);
    barrier_wait(shared.parts_full, 0);
    second.finish(shared.parts, next_vectors);
#elif defined HAS_NORM
    next::Norm norm(next_args(a), rows, tile.column_tile);
    norm.take<EARLY>(a, sums, operands, vectors);
    norm.finish(a, round / (1 + ALTERNATE), next_vectors);
#else
    if constexpr (SPLIT > 1) owned.exchange(sums, shared);
    sums.finish<EARLY>(a, tile.group, rows, tile.column, operands, vectors, owned);
#endif
    if (has_one_tile(a)) break;
    round += 1 + ALTERNATE;
  }
}

// Each lane of one warp takes a stage.
DEVICE void set_up_barriers(const Args& a, const Shared& shared, int lane) {
  if (lane == 0) {
    prefetch(a.input);
    prefetch(a.weights);
  }
  if (lane < a.stages()) {
    barrier_init(shared.full[lane], 1);
    barrier_init(shared.empty[lane], WARPS_PER_GROUP * TEAM);
  }
  if (ALTERNATE && lane < 2) barrier_init(shared.turn[lane], WARPS_PER_GROUP);
  if (lane == 0) {
    barrier_init(shared.parts_full, 1);
    if constexpr (SPLIT > 1) barrier_expect(shared.parts_full, SplitRuns::incoming_bytes());
  }
  publish_barriers();
}

DEVICE void run(const Args& a) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared(a, shared_address(memory));
  constexpr int PRODUCER_WARP = CONSUMERS / 32;
  const int warp = uniform_warp();
  let_dependents_start();
  if (warp == PRODUCER_WARP) set_up_barriers(a, shared, threadIdx.x % 32);
  __syncthreads();
  if constexpr (SPLIT > 1) {
    cluster_arrive();
    cluster_wait();
  }
  const int first_step = SPLIT > 1 ? blockIdx.z * a.steps() / SPLIT : 0;
  const int steps = SPLIT > 1 ? (blockIdx.z + 1) * a.steps() / SPLIT - first_step : a.steps();
  // With a whole warpgroup for the producer, its registers go to the consumers.
  constexpr bool TRADES_REGISTERS = THREADS == CONSUMERS + 128;
  if (warp >= PRODUCER_WARP) {
    if constexpr (TRADES_REGISTERS) give_up_registers<(GROUPS > 2 ? 32 : 40)>();
    if (warp == PRODUCER_WARP && is_elected()) produce(a, shared, first_step, steps);
  } else {
    if constexpr (TRADES_REGISTERS) take_registers<REGISTERS>();
    consume(a, shared, warp / WARPS_PER_GROUP, steps);
  }
}
