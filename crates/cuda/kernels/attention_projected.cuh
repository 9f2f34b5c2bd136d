// Self-attention over short sequences on sm_90a, together with the product that makes its queries, keys and values.
//
// A tile of that product is one head of one sequence, so it holds all that the head attends to. The queries stay in
// registers, and the keys and values go to shared memory. Blocks are persistent, and a producer thread feeds them by TMA.
// Each of GROUPS warpgroups has SLABS slabs of 64 tokens. With ALTERNATE it has tiles of its own, so that one's
// attention overlaps the other's product.

#include "hopper.cuh"

constexpr int OWN_KEYS = KEYS;
constexpr int OWN_VALUES = VALUE_WIDTH;
constexpr int VALUE_COLUMNS = VALUE_WIDTH;

#include "online_softmax.cuh"
#include "weighted_values.cuh"

constexpr int TEAM = ALTERNATE ? 1 : GROUPS;  // the warpgroups that share a tile
constexpr int TOKENS = TEAM * SLABS * 64;
// A tile's columns are a head's queries, keys and values in turn.
enum Part { QUERY_PART, KEY_PART, VALUE_PART, PARTS };
constexpr int COLUMNS = PARTS * KEY_WIDTH;
constexpr int STEP_CHANNELS = PANEL_ROW_BYTES / sizeof(Operand);
constexpr int PANEL_BYTES = TOKENS * PANEL_ROW_BYTES;
constexpr int STAGE_BYTES = PANEL_BYTES + COLUMNS * PANEL_ROW_BYTES;

struct Shared {
  Barriers full;   // by stage: its data has landed
  Barriers empty;  // by stage: every consumer has read it
  Barriers turn;   // by warpgroup: the other has issued its product
  u32 stages;
  u32 panels;  // each team's keys and values

  DEVICE explicit Shared(u32 base)
      : full{base}, empty{base + 256}, turn{base + 512}, stages(base + 1024), panels(stages + STAGES * STAGE_BYTES) {}

  DEVICE u32 tokens(int slot) const { return stages + slot * STAGE_BYTES; }
  DEVICE u32 weights(int slot) const { return tokens(slot) + PANEL_BYTES; }
};

struct Tile {
  idx sequence;
  idx head;

  DEVICE Tile(const Args& a, idx number) : sequence(number) { head = take_digit(sequence, a.heads()); }
};

DEVICE void produce(const Args& a, const Shared& shared) {
  const auto load_weights = [&](int slot, const Tile& tile, int step) {
    barrier_expect(shared.full[slot], STAGE_BYTES);
    load_box(shared.weights(slot), a.weights, shared.full[slot], step * STEP_CHANNELS, tile.head * COLUMNS);
  };
  // Weights do not depend on the kernels before this one, so they load while those still run.
  const int early = least<int>(STAGES, a.steps());
#pragma unroll 1
  for (int step = 0; step < early; step++) load_weights(step, Tile(a, blockIdx.x), step);
  wait_for_inputs();

  Ring ring;
#pragma unroll 1
  for (idx own = blockIdx.x; own < a.tiles(); own += gridDim.x) {
    const Tile tile(a, own);
#pragma unroll 1
    for (int step = 0; step < a.steps(); step++) {
      if (own != blockIdx.x || step >= early) {
        barrier_wait(shared.empty[ring.slot], ring.phase ^ 1);
        load_weights(ring.slot, tile, step);
      }
      load_box(shared.tokens(ring.slot), a.tokens, shared.full[ring.slot], step * STEP_CHANNELS, 0, tile.sequence);
      ring.advance(STAGES);
    }
  }
}

// A descriptor counts addresses in units of 16 bytes, and a wgmma takes 32 bytes of each row.
DEVICE u64 panel_descriptor(u32 address) { return descriptor<PANEL_ROW_BYTES>(address, 8 * PANEL_ROW_BYTES); }
constexpr int DESCRIPTOR_STEP = 32 / 16;

// A warpgroup's part of a tile of the product.
struct Projection {
  float sums[SLABS][COLUMNS / 2];

  DEVICE explicit Projection(const float* bias) {
    UNROLL for (int j = 0; j < COLUMNS / 8; j++) {
      const auto pair = load<2, 2>(bias + 8 * j + quad_column(), 1, 2);
      UNROLL for (int slab = 0; slab < SLABS; slab++) UNROLL for (int i = 0; i < 4; i++) sums[slab][4 * j + i] = pair[i % 2];
    }
  }

  DEVICE void issue_step(u32 tokens, u32 weights) {
    const u64 right = panel_descriptor(weights);
    wgmma_fence();
    UNROLL for (int k = 0; k < PANEL_ROW_BYTES / 32; k++) UNROLL for (int slab = 0; slab < SLABS; slab++)
      wgmma(sums[slab], panel_descriptor(tokens + slab * 64 * PANEL_ROW_BYTES) + k * DESCRIPTOR_STEP, right + k * DESCRIPTOR_STEP);
    wgmma_commit();
  }

  // Word 2j + h of a part is in the thread's row h, and in the jth eight of the columns.
  DEVICE u32 word(int slab, Part part, int at) const {
    const float* pair = sums[slab] + part * KEY_WIDTH / 2 + 2 * at;
    return narrow_pair<Operand>(pair[0], pair[1]);
  }

  // Writes keys or values as TMA would, with the 16-byte pieces of each row swizzled. `first_row` is the thread's.
  DEVICE void store(Part part, u32 panel, int first_row) const {
    UNROLL for (int slab = 0; slab < SLABS; slab++) UNROLL for (int at = 0; at < KEY_WIDTH / 4; at++) {
      const int row = first_row + slab * 64 + at % 2 * 8;
      const int piece = at / 2 ^ first_row % 8;
      const u32 address = panel + row * PANEL_ROW_BYTES + piece * 16 + quad_column() * sizeof(Operand);
      *static_cast<u32*>(__cvta_shared_to_generic(address)) = word(slab, part, at);
    }
  }
};

// A slab's queries as an A operand.
using Queries = u32[KEY_WIDTH / 16][4];

DEVICE void attend(const Args& a, Queries& queries, const Query& query, u32 keys, u32 values) {
  float scores[KEYS / 2];
  pin(queries);
  pin(scores);
  wgmma_fence();
  scoring::wgmma<false>(scores, queries[0], panel_descriptor(keys));
  UNROLL for (int k = 1; k < KEY_WIDTH / 16; k++) scoring::wgmma(scores, queries[k], panel_descriptor(keys) + k * DESCRIPTOR_STEP);
  wgmma_commit();
  ScoreExpression expression(a, query, 0);
  expression.load();
  wgmma_wait<0>();
  pin(scores);
  pin(queries);

  State state;
  state.weigh(a, scores, expression, query, 0);
  Weights weights;
  weights.take(scores);
  weights.issue_values(state, values);
  weights.await_values(state);
  finish(a, state, query, 0);
}

DEVICE void team_sync(int warpgroup) {
  if constexpr (TEAM == 1) warpgroup_sync(warpgroup);
  else asm volatile("bar.sync %0, 256;" ::"r"(1) : "memory");
}

DEVICE void consume(const Args& a, const Shared& shared, int warpgroup) {
  const int team = warpgroup / TEAM;
  const int first_token = warpgroup % TEAM * SLABS * 64;
  const int first_row = first_token + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  const u32 keys = shared.panels + team * 2 * PANEL_BYTES;
  const u32 values = keys + PANEL_BYTES;
  const bool signals = threadIdx.x % 32 == 0;
  const int steps = a.steps();
  __builtin_assume(steps > 0);
  Ring ring;
  ring.skip(team * steps, STAGES);
  wait_for_inputs();
#pragma unroll 1
  for (int round = team; blockIdx.x + round * gridDim.x < a.tiles(); round += 1 + ALTERNATE) {
    const Tile tile(a, blockIdx.x + round * gridDim.x);
    Projection projection(a.bias + tile.head * COLUMNS);
    if (ALTERNATE && round > 0) barrier_wait(shared.turn[warpgroup], (round - 1) / 2 & 1);
    pin(projection.sums);
    int used = 0;
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
      barrier_wait(shared.full[ring.slot], ring.phase);
      projection.issue_step(shared.tokens(ring.slot) + first_token * PANEL_ROW_BYTES, shared.weights(ring.slot));
      wgmma_wait<1>();
      if (step > 0 && signals) barrier_arrive(shared.empty[used]);
      used = ring.slot;
      ring.advance(STAGES);
    }
    if (ALTERNATE && signals) barrier_arrive(shared.turn[1 - warpgroup]);
    wgmma_wait<0>();
    pin(projection.sums);
    if (signals) barrier_arrive(shared.empty[used]);
    if constexpr (ALTERNATE) ring.skip(steps, STAGES);

    // Other warps may still read the last tile's keys and values.
    team_sync(warpgroup);
    projection.store(KEY_PART, keys, first_row);
    projection.store(VALUE_PART, values, first_row);
    Queries queries[SLABS];
    UNROLL for (int slab = 0; slab < SLABS; slab++) UNROLL for (int at = 0; at < KEY_WIDTH / 4; at++)
      queries[slab][at / 4][at % 4] = projection.word(slab, QUERY_PART, at);
    UNROLL for (int slab = 0; slab < SLABS; slab++) pin(queries[slab]);
    publish_to_tensor_cores();
    team_sync(warpgroup);
    UNROLL for (int slab = 0; slab < SLABS; slab++)
      attend(a, queries[slab], {tile.sequence, tile.head, first_row + slab * 64}, keys, values);
  }
}

// Each lane of one warp takes a stage.
DEVICE void set_up_barriers(const Args& a, const Shared& shared, int lane) {
  if (lane < 2) prefetch(lane == 0 ? a.tokens : a.weights);
  if (lane < STAGES) {
    barrier_init(shared.full[lane], 1);
    barrier_init(shared.empty[lane], WARPS_PER_GROUP * TEAM);
  }
  if (ALTERNATE && lane < 2) barrier_init(shared.turn[lane], WARPS_PER_GROUP);
  publish_barriers();
}

DEVICE void run(const Args& a) {
  extern __shared__ __align__(1024) char memory[];
  const Shared shared(shared_address(memory));
  constexpr int PRODUCER_WARP = WARPS_PER_GROUP * GROUPS;
  const int warp = uniform_warp();
  let_dependents_start();
  if (warp == PRODUCER_WARP) set_up_barriers(a, shared, threadIdx.x % 32);
  __syncthreads();
  // With a whole warpgroup for the producer, its registers go to the consumers.
  constexpr bool TRADES_REGISTERS = THREADS == 128 * (GROUPS + 1);
  if (warp >= PRODUCER_WARP) {
    if constexpr (TRADES_REGISTERS) give_up_registers<40>();
    if (warp == PRODUCER_WARP && is_elected()) produce(a, shared);
  } else {
    if constexpr (TRADES_REGISTERS) take_registers<REGISTERS>();
    consume(a, shared, warp / WARPS_PER_GROUP);
  }
}
