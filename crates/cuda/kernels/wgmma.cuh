// Convolutions and products with constant weights on sm_90a.
//
// One producer thread feeds a ring of stages with the tensor copy engine, and GROUPS warpgroups
// multiply, each SLABS slabs of 64 rows by BN columns. A step is ROW_BYTES of channels, and its rows
// of A come in one of three ways:
//   MATRIX  plain rows
//   IM2COL  the pixels under one tap
//   HALO    a patch with its border, which serves every tap; a slab is 8 by 8 pixels
// Blocks are persistent. With ALTERNATE each warpgroup has tiles of its own, so that one's epilogue
// overlaps the other's products. With SPLIT > 1 a cluster shares one tile's steps, and its first
// block adds the parts in a fixed order. Resident weights are loaded once per block.

#include "fragments.cuh"
#include "hopper.cuh"
#include "staged.cuh"

enum Mode { MATRIX, IM2COL, HALO };
constexpr int BK = ROW_BYTES / sizeof(Operand), CONSUMERS = GROUPS * 128;
constexpr int TEAM = ALTERNATE ? 1 : GROUPS;  // the warpgroups that share a tile
constexpr int BM = TEAM * SLABS * 64, SLABS_Y = TEAM * SLABS / SLABS_X;
constexpr int PATCH_X = 8 * SLABS_X + (TAPS_X - 1) * DILATION_X, PATCH_Y = 8 * SLABS_Y + (TAPS_Y - 1) * DILATION_Y;
constexpr int A_BYTES = (MODE == HALO ? PATCH_X * PATCH_Y : BM) * ROW_BYTES, B_BYTES = TAPS_X * TAPS_Y * BN * ROW_BYTES;
constexpr int A_PITCH = (A_BYTES + 1023) / 1024 * 1024, B_PITCH = (B_BYTES + 1023) / 1024 * 1024;
constexpr int PART_BYTES = BM * BN * 4;
using Sums = Fragments<SLABS, BN>;

#ifdef CHAINED
#include "chain.cuh"
DEVICE const next::Args& next_args(const Args& a) { return reinterpret_cast<const next::Args&>(a); }
constexpr int OWN_COLUMNS = 0, STAGED_BYTES = Staged<BN>::BYTES + next::Vectors::BYTES;
#else
constexpr int OWN_COLUMNS = BN;  // how far apart the column tiles' weights lie
constexpr int STAGED_BYTES = Staged<BN>::BYTES;
#endif

struct Shared {
  // A chain has the second product's weights where a split has its parts.
  u32 full, empty, turn, parts_full, staged, a, b, parts;

  DEVICE Shared(const Args& args, u32 base) {
    full = base, empty = base + 256, turn = base + 512, parts_full = base + 528;
    staged = base + 1024, a = staged + (GROUPS * STAGED_BYTES + 1023) / 1024 * 1024;
    b = a + args.stages() * A_PITCH, parts = b + args.weight_slots() * B_PITCH;
  }
};

struct Ring {
  int slot = 0, phase = 0;

  DEVICE void advance(int stages) {
    if (++slot == stages) slot = 0, phase ^= 1;
  }
  DEVICE void skip(int steps, int stages) {
    for (slot += steps; slot >= stages; slot -= stages) phase ^= 1;
  }
};

struct Tile {
  idx column_tile, column, row, image, y, x;

  DEVICE Tile(const Args& a, idx rest) {
    if constexpr (BACKWARD) rest = a.tiles() - 1 - rest;
    column_tile = take_digit(rest, a.column_tiles()), column = column_tile * OWN_COLUMNS, row = rest * BM;
    if constexpr (MODE == HALO) {
      x = take_digit(rest, a.tiles_x()) * 8 * SLABS_X, y = take_digit(rest, a.tiles_y()) * 8 * SLABS_Y;
    } else if constexpr (MODE == IM2COL) {
      rest = row, x = take_digit(rest, a.out_x()), y = take_digit(rest, a.out_y());
    }
    image = rest;
  }

  // The row of the product that is row `r` of slab `slab`.
  DEVICE idx row_at(const Args& a, int slab, int r) const {
    if constexpr (MODE != HALO) return row + slab * 64 + r;
    const idx own_x = x + slab % SLABS_X * 8 + r % 8, own_y = y + slab / SLABS_X * 8 + r / 8;
    return own_x < a.out_x() && own_y < a.out_y() ? (image * a.out_y() + own_y) * a.out_x() + own_x : a.rows();
  }
};

// Where a step reads: a block of channels, and in IM2COL mode a tap.
struct Step {
  int block, tap = 0, tap_x = 0, tap_y = 0;

  DEVICE Step(const Args& a, idx step) : block(step) {
    if constexpr (MODE == IM2COL) block = take_digit(step, a.channel_blocks()), tap = step, tap_x = take_digit(step, a.taps_x()), tap_y = step;
  }
  DEVICE void advance(const Args& a) {
    if (++block < a.channel_blocks() || MODE != IM2COL) return;
    block = 0, tap++;
    if (++tap_x == a.taps_x()) tap_x = 0, tap_y++;
  }
};

DEVICE void load_rows(const Args& a, u32 to, u32 barrier, const Tile& tile, const Step& step) {
  const int channel = step.block * BK, x = tile.x * a.stride_x() - a.pad_x(), y = tile.y * a.stride_y() - a.pad_y();
  if constexpr (MODE == MATRIX) load_box(to, a.input, barrier, channel, tile.row);
  else if constexpr (MODE == HALO) load_box(to, a.input, barrier, channel, x, y, tile.image);
  else load_pixels(to, a.input, barrier, channel, x, y, tile.image, step.tap_x * a.dilation_x(), step.tap_y * a.dilation_y());
}

DEVICE void produce(const Args& a, const Shared& shared, int first_step, int steps) {
  const int stages = a.stages(), early = least(stages, steps);
  Tile tile(a, blockIdx.x);
  const Step first(a, first_step);
  const auto load_weights = [&](int slot, int weight_slot, const Step& step) {
    barrier_expect(shared.full + 8 * slot, A_BYTES + B_BYTES);
    load_box(shared.b + weight_slot * B_PITCH, a.weights, shared.full + 8 * slot, step.block * BK, tile.column, step.tap);
  };
  // Weights do not depend on the kernels before this one, so they load while those still run.
  Step step = first;
#pragma unroll 1
  for (int i = 0; i < early; i++, step.advance(a)) load_weights(i, i, step);
#ifdef CHAINED
  next::load_weights(next_args(a), shared.parts, shared.parts_full, tile.column_tile);
#endif
  step = first;
  wait_for_inputs();
#pragma unroll 1
  for (int i = 0; i < early; i++, step.advance(a)) load_rows(a, shared.a + i * A_PITCH, shared.full + 8 * i, tile, step);

  Ring ring;
  ring.skip(early, stages);
  for (idx own = blockIdx.x, i = early;;) {
#pragma unroll 1
    for (; i < steps; i++, step.advance(a), ring.advance(stages)) {
      barrier_wait(shared.empty + 8 * ring.slot, ring.phase ^ 1);
      if (a.resident() && own != blockIdx.x) barrier_expect(shared.full + 8 * ring.slot, A_BYTES);
      else load_weights(ring.slot, a.resident() ? i : ring.slot, step);
      load_rows(a, shared.a + ring.slot * A_PITCH, shared.full + 8 * ring.slot, tile, step);
    }
    if (SPLIT > 1 || (own += gridDim.x) >= a.tiles()) break;
    tile = Tile(a, own), step = first, i = 0;
  }
}

DEVICE void multiply(Sums& sums, u32 rows, u32 weights, int first_slab) {
  const u64 right = descriptor<ROW_BYTES>(weights, 8 * ROW_BYTES);
  u64 left[SLABS];
  UNROLL for (int s = 0; s < SLABS; s++) {
    const int slab = first_slab + s, first_row = MODE == HALO ? slab / SLABS_X * 8 * PATCH_X + slab % SLABS_X * 8 : slab * 64;
    left[s] = descriptor<ROW_BYTES>(rows + first_row * ROW_BYTES, (MODE == HALO ? PATCH_X : 8) * ROW_BYTES);
  }
  wgmma_fence();
  UNROLL for (int tap = 0; tap < TAPS_X * TAPS_Y; tap++) {
    const int shift = (tap / TAPS_X * DILATION_Y * PATCH_X + tap % TAPS_X * DILATION_X) * ROW_BYTES;
    UNROLL for (int k = 0; k < ROW_BYTES; k += 32) UNROLL for (int s = 0; s < SLABS; s++)
      wgmma(sums.sums[s], left[s] + (shift + k) / 16, right + (tap * BN * ROW_BYTES + k) / 16);
  }
  wgmma_commit();
}

// Returns whether this block holds the total.
DEVICE bool gather_parts(Sums& sums, const Shared& shared) {
  constexpr int QUADS = SLABS * BN / 8;
  const auto quad = [&](int q) { return &sums.sums[q / (BN / 8)][q % (BN / 8) * 4]; };
  const u32 own = shared.parts + threadIdx.x * 16;
  if (blockIdx.z > 0) {
    const u32 to = in_block(own + (blockIdx.z - 1) * PART_BYTES, 0), barrier = in_block(shared.parts_full, 0);
    UNROLL for (int q = 0; q < QUADS; q++) send(to + q * CONSUMERS * 16, barrier, pack<Sum, 4>({quad(q)[0], quad(q)[1], quad(q)[2], quad(q)[3]}));
    return false;
  }
  barrier_wait(shared.parts_full, 0);
  UNROLL for (int part = 0; part < SPLIT - 1; part++) UNROLL for (int q = 0; q < QUADS; q++) {
    const auto x = load<4, 4>(static_cast<const Sum*>(__cvta_shared_to_generic(own + part * PART_BYTES + q * CONSUMERS * 16)), 1, 4);
    UNROLL for (int i = 0; i < 4; i++) quad(q)[i] += x[i];
  }
  return true;
}

DEVICE void consume(const Args& a, const Shared& shared, int group, int steps) {
  constexpr bool EARLY = sizeof(Sums::Operands) / 4 + SLABS * BN / 2 <= REGISTERS - 40;
  const int stages = a.stages(), first_slab = ALTERNATE ? 0 : group * SLABS;
  const bool signals = threadIdx.x % 32 == 0, leads = SPLIT == 1 || blockIdx.z == 0;
  const Staged<BN> vectors{shared.staged + group * STAGED_BYTES};
  idx staged_tile = -1;
  Ring ring;
  int round = ALTERNATE ? group : 0;
  ring.skip(round * steps, stages);
  __builtin_assume(steps > 0);
  for (idx own = blockIdx.x + round * gridDim.x; own < a.tiles(); own += gridDim.x * (1 + ALTERNATE), round += 1 + ALTERNATE) {
    const Tile tile(a, own);
    idx rows[2 * SLABS];
    UNROLL for (int r = 0; r < 2 * SLABS; r++)
      rows[r] = leads ? tile.row_at(a, first_slab + r / 2, threadIdx.x % 128 / 32 * 16 + r % 2 * 8 + threadIdx.x % 32 / 4) : a.rows();
    Sums sums;
    sums.start(a.bias, tile.column, leads);
    if (!STAGES_WEIGHTS && round <= ALTERNATE) wait_for_inputs();
#ifdef CHAINED
    const next::Vectors next_vectors{vectors.start + vectors.BYTES};
    if (staged_tile < 0) next_vectors.fill(next_args(a), tile.column_tile * next::CHUNKS * next::BN, group);
#endif
    if (staged_tile != tile.column_tile) vectors.fill(a, tile.column, group);
    staged_tile = tile.column_tile;
    if (STAGES_WEIGHTS && round <= ALTERNATE) wait_for_inputs();
    Sums::Operands operands;
    if constexpr (EARLY) Sums::load_operands(a, 0, rows, tile.column, operands);
#ifdef CHAINED
    next::Stage second(next_args(a), rows, tile.column_tile);
#endif
    if (ALTERNATE && round > 0) barrier_wait(shared.turn + 8 * group, (round - 1) / 2 & 1);

    pin(sums.sums);
    int used = 0;
#pragma unroll 1
    for (int i = 0; i < steps; i++) {
      barrier_wait(shared.full + 8 * ring.slot, ring.phase);
      multiply(sums, shared.a + ring.slot * A_PITCH, shared.b + (a.resident() ? i : ring.slot) * B_PITCH, first_slab);
      wgmma_wait<1>();
      if (i > 0 && signals) barrier_arrive(shared.empty + 8 * used);
      used = ring.slot;
      ring.advance(stages);
    }
    if (ALTERNATE && signals) barrier_arrive(shared.turn + 8 * (1 - group));
    wgmma_wait<0>();
    pin(sums.sums);
    if (SPLIT == 1 && signals) barrier_arrive(shared.empty + 8 * used);
    if constexpr (ALTERNATE) ring.skip(steps, stages);

#ifdef CHAINED
    second.take<EARLY>(a, sums, operands, vectors);
    barrier_wait(shared.parts_full, 0);
    second.finish(shared.parts, next_vectors);
#else
    if (SPLIT == 1 || gather_parts(sums, shared)) sums.finish<EARLY>(a, 0, rows, tile.column, operands, vectors);
#endif
    if constexpr (SPLIT > 1) break;
  }
}

DEVICE void run(const Args& a) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared(a, shared_address(memory));
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  let_dependents_start();
  if (warp == CONSUMERS / 32) {
    if (lane == 0) prefetch(a.input), prefetch(a.weights);
    if (lane < a.stages()) barrier_init(shared.full + 8 * lane, 1), barrier_init(shared.empty + 8 * lane, 4 * TEAM);
    if (ALTERNATE && lane < 2) barrier_init(shared.turn + 8 * lane, 4);
    if (lane == 0) barrier_init(shared.parts_full, 1);
    if (SPLIT > 1 && lane == 0) barrier_expect(shared.parts_full, (SPLIT - 1) * PART_BYTES);
    publish_barriers();
  }
  __syncthreads();
  if constexpr (SPLIT > 1) cluster_arrive(), cluster_wait();
  const int first_step = SPLIT > 1 ? blockIdx.z * a.steps() / SPLIT : 0;
  const int steps = SPLIT > 1 ? (blockIdx.z + 1) * a.steps() / SPLIT - first_step : a.steps();
  // With a whole warpgroup for the producer, its registers go to the consumers.
  if (warp >= CONSUMERS / 32) {
    if constexpr (THREADS == CONSUMERS + 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == CONSUMERS / 32 && is_elected()) produce(a, shared, first_step, steps);
  } else {
    if constexpr (THREADS == CONSUMERS + 128) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
    consume(a, shared, warp / 4, steps);
  }
}
