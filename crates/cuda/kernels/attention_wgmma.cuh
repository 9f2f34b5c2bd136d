// Flash attention on sm_90a, for 16-bit operands. Blocks are persistent, and their warps specialized.
//
// One producer thread brings a tile's queries by TMA, and its keys and values through rings of STAGES chunks of KEYS
// rows. All lie as panels of 64 columns, with zeros past the edges. Each of GROUPS warpgroups has 64 queries.
//
// The exponentials take about as long as the products, so the two overlap. A warpgroup issues the scores of one chunk
// together with the weighted values of the chunk before, and does the softmax of the first while the second runs.
// With TAKES_TURNS the warpgroups also issue in rotation, so that the tensor cores always have one's work.
// Values wider than the registers hold are cut into VALUE_PARTS, and each part is a tile of its own.

#include "hopper.cuh"

constexpr int QUERIES = 64 * GROUPS;
constexpr int OWN_KEYS = KEYS;
constexpr int OWN_VALUES = VALUE_WIDTH / VALUE_PARTS;
constexpr int VALUE_COLUMNS = OWN_VALUES;

#include "online_softmax.cuh"
#include "weighted_values.cuh"

constexpr int KEY_PANELS = (KEY_WIDTH + 63) / 64;
constexpr int VALUE_PANELS = (OWN_VALUES + 63) / 64;
constexpr int KEY_BYTES = KEY_PANELS * KEYS * PANEL_ROW_BYTES;
constexpr int VALUE_BYTES = VALUE_PANELS * KEYS * PANEL_ROW_BYTES;

// Stages that the producer fills and the consumers empty.
template <int BYTES, int COUNT> struct Stages {
  u32 start;
  Barriers full;
  Barriers empty;
  Ring ring;

  DEVICE Stages(u32 start, u32 barriers) : start(start), full{barriers}, empty{barriers + 8 * COUNT} {}

  DEVICE void set_up(int lane) const {
    if (lane >= COUNT) return;
    barrier_init(full[lane], 1);
    barrier_init(empty[lane], WARPS_PER_GROUP * GROUPS);
  }

  // Loads ROWS rows from `row` on into the next stage, once that is empty.
  template <int ROWS> DEVICE void load(const TensorMap& map, int column, idx row, idx head, idx batch) {
    constexpr int PANEL_BYTES = ROWS * PANEL_ROW_BYTES;
    barrier_wait(empty[ring.slot], ring.phase ^ 1);
    barrier_expect(full[ring.slot], BYTES);
    UNROLL for (int panel = 0; panel < BYTES / PANEL_BYTES; panel++)
      load_box(start + ring.slot * BYTES + panel * PANEL_BYTES, map, full[ring.slot], column + 64 * panel, row, head, batch);
    ring.advance(COUNT);
  }

  // Waits for the next stage, and gives its address.
  DEVICE u32 await() const {
    barrier_wait(full[ring.slot], ring.phase);
    return start + ring.slot * BYTES;
  }

  DEVICE void release() {
    if (threadIdx.x % 32 == 0) barrier_arrive(empty[ring.slot]);
    ring.advance(COUNT);
  }
};

struct Shared {
  static constexpr int QUERY_BYTES = KEY_PANELS * QUERIES * PANEL_ROW_BYTES;
  static constexpr int DATA_BYTES = QUERY_STAGES * QUERY_BYTES + STAGES * (KEY_BYTES + VALUE_BYTES);
  Stages<QUERY_BYTES, QUERY_STAGES> queries;
  Stages<KEY_BYTES, STAGES> keys;
  Stages<VALUE_BYTES, STAGES> values;

  DEVICE explicit Shared(u32 base)
      : queries(base, base + DATA_BYTES),
        keys(queries.start + QUERY_STAGES * QUERY_BYTES, base + DATA_BYTES + 16 * QUERY_STAGES),
        values(keys.start + STAGES * KEY_BYTES, base + DATA_BYTES + 16 * (QUERY_STAGES + STAGES)) {}
};

struct Tile {
  idx batch;
  idx head;
  idx first_query;
  int first_column;
  int first_chunk;
  int chunks;
};

// Calls `visit` for each of this block's tiles. With PAIRED, a unit of work is the nth tile of a head from its end and
// the nth from its start, which under a causal mask cost the same together whatever n is.
template <class Visit> DEVICE void each_tile(const Args& a, Visit visit) {
#pragma unroll 1
  for (idx turn = blockIdx.x * (1 + PAIRED); turn < a.units() * (1 + PAIRED);) {
    const bool is_second = PAIRED && turn % 2;
    idx rest = PAIRED ? turn / 2 : turn;
    turn += PAIRED && !is_second ? 1 : gridDim.x * (1 + PAIRED) - PAIRED;
    Tile tile;
    tile.first_column = take_digit(rest, VALUE_PARTS) * OWN_VALUES;
    const idx from_start = take_digit(rest, a.head_units());
    const idx from_end = a.query_tiles() - 1 - from_start;
    if (is_second && from_start == from_end) continue;
    tile.first_query = (is_second ? from_start : from_end) * QUERIES;
    tile.head = take_digit(rest, a.heads());
    tile.batch = rest;
    // A tile that sees no key takes a chunk past the last, which is hidden whole and reads no memory.
    const Chunks chunks(a, tile.first_query, QUERIES);
    tile.first_chunk = chunks.end > chunks.first ? chunks.first : quotient(a.keys(), KEYS) + 1;
    tile.chunks = greatest(chunks.end - chunks.first, 1);
    visit(tile);
  }
}

DEVICE void produce(const Args& a, Shared& shared) {
  each_tile(a, [&](const Tile& tile) {
    const idx key_head = quotient(tile.head, a.heads_per_key());
    shared.keys.load<KEYS>(a.k, 0, tile.first_chunk * KEYS, key_head, tile.batch);
    shared.queries.load<QUERIES>(a.q, 0, tile.first_query, tile.head, tile.batch);
    // In the order in which the consumers need them.
#pragma unroll 1
    for (int chunk = tile.first_chunk; chunk < tile.first_chunk + tile.chunks; chunk++) {
      if (chunk + 1 < tile.first_chunk + tile.chunks) shared.keys.load<KEYS>(a.k, 0, (chunk + 1) * KEYS, key_head, tile.batch);
      shared.values.load<KEYS>(a.v, tile.first_column, chunk * KEYS, key_head, tile.batch);
    }
  });
}

// Named barriers, on which a warpgroup waits until the one before it has issued its products.
struct Turns {
  int warpgroup;

  DEVICE void pass_to(int other) const {
    if constexpr (TAKES_TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(1 + other) : "memory");
  }
  DEVICE void pass() const { pass_to(warpgroup + 1 == GROUPS ? 0 : warpgroup + 1); }
  DEVICE void await() const {
    if constexpr (TAKES_TURNS) asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
  }
};

// A descriptor counts addresses in units of 16 bytes.
DEVICE void issue_scores(float (&scores)[KEYS / 2], u32 queries, u32 keys) {
  const u64 left = descriptor<PANEL_ROW_BYTES>(queries, 8 * PANEL_ROW_BYTES);
  const u64 right = descriptor<PANEL_ROW_BYTES>(keys, 8 * PANEL_ROW_BYTES);
  const auto offset = [](int step, int rows) { return (step / 4 * rows * PANEL_ROW_BYTES + step % 4 * 32) / 16; };
  pin(scores);
  wgmma_fence();
  wgmma<false>(scores, left, right);
  UNROLL for (int step = 1; step < (KEY_WIDTH + 15) / 16; step++) wgmma(scores, left + offset(step, QUERIES), right + offset(step, KEYS));
  wgmma_commit();
}

DEVICE void attend(const Args& a, Shared& shared, const Tile& tile, const Turns& turns) {
  const Query query{tile.batch, tile.head, tile.first_query + idx(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4)};
  const u32 queries = shared.queries.await() + turns.warpgroup * 64 * PANEL_ROW_BYTES;
  State state;
  Weights weights;
  float scores[KEYS / 2];
  // Waits for the scores of chunk `at`, with PENDING products behind them, and makes weights of them.
  const auto weigh = [&](int at, auto pending) {
    const idx first_key = idx(tile.first_chunk + at) * KEYS;
    ScoreExpression expression(a, query, first_key);
    if constexpr (LOADS_EARLY) expression.load();
    wgmma_wait<decltype(pending)::value>();
    pin(scores);
    shared.keys.release();
    if (at + 1 == tile.chunks) shared.queries.release();
    if constexpr (!LOADS_EARLY) expression.load();
    state.weigh(a, scores, expression, query, first_key);
  };

  issue_scores(scores, queries, shared.keys.await());
  weigh(0, Constant<0>{});
  weights.take(scores);
#pragma unroll 1
  for (int at = 1; !ONE_CHUNK && at < tile.chunks; at++) {
    const u32 keys = shared.keys.await();
    turns.await();
    issue_scores(scores, queries, keys);
    weights.issue_values(state, shared.values.await());
    turns.pass();
    weigh(at, Constant<1>{});
    weights.await_values(state);
    shared.values.release();
    state.rescale();
    weights.take(scores);
  }
  weights.issue_values(state, shared.values.await());
  weights.await_values(state);
  shared.values.release();
  finish(a, state, query, tile.first_column);
}

DEVICE void run(const Args& a) {
  extern __shared__ __align__(1024) char memory[];
  Shared shared(shared_address(memory));
  constexpr int PRODUCER_WARP = WARPS_PER_GROUP * GROUPS;
  const int warp = uniform_warp();
  let_dependents_start();
  if (warp == PRODUCER_WARP) {
    const int lane = threadIdx.x % 32;
    if (lane < 3) prefetch(lane == 0 ? a.q : lane == 1 ? a.k : a.v);
    shared.queries.set_up(lane);
    shared.keys.set_up(lane);
    shared.values.set_up(lane);
    publish_barriers();
  }
  __syncthreads();
  // With a whole warpgroup for the producer, its registers go to the consumers.
  constexpr bool TRADES_REGISTERS = THREADS == 128 * (GROUPS + 1);
  if (warp >= PRODUCER_WARP) {
    if constexpr (TRADES_REGISTERS) give_up_registers<(GROUPS > 2 ? 32 : 40)>();
    wait_for_inputs();
    if (warp == PRODUCER_WARP && is_elected()) produce(a, shared);
  } else {
    if constexpr (TRADES_REGISTERS) take_registers<REGISTERS>();
    const Turns turns{warp / WARPS_PER_GROUP};
    if (turns.warpgroup == 0) turns.pass_to(0);
    wait_for_inputs();
    each_tile(a, [&](const Tile& tile) { attend(a, shared, tile, turns); });
    // The last warpgroup's last pass is still open.
    if (turns.warpgroup == 0) turns.await();
  }
}
