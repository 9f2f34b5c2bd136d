// Attention on sm_90a, for 16-bit operands. A warpgroup has 64 queries.
//
// The tensor copy engine brings the queries, and a ring of STAGES chunks of KEYS keys and values, each as panels
// of 64 columns with zeros past the edges. The weights go from the first product's accumulators straight
// into the second's A. Several blocks share a multiprocessor, so that one's softmax overlaps another's products.

#include "hopper.cuh"

constexpr int QUERIES = THREADS / 2, OWN_KEYS = KEYS, KEY_STEPS = (KEY_WIDTH + 15) / 16;
constexpr int KEY_PANELS = (KEY_WIDTH + 63) / 64, VALUE_PANELS = (VALUE_WIDTH + 63) / 64, VALUE_COLUMNS = 64 * VALUE_PANELS;
constexpr int PANEL_BYTES = KEYS * 128, STAGE_BYTES = (KEY_PANELS + VALUE_PANELS) * PANEL_BYTES;

#include "online_softmax.cuh"

template <int PANELS, int ROWS> DEVICE void load_panels(u32 to, const TensorMap& map, u32 barrier, idx row, idx head, idx batch) {
  barrier_expect(barrier, PANELS * ROWS * 128);
  UNROLL for (int panel = 0; panel < PANELS; panel++) load_box(to + panel * ROWS * 128, map, barrier, 64 * panel, row, head, batch);
}

DEVICE void score(float (&scores)[1][KEYS / 2], u32 queries, u32 keys) {
  const u64 left = descriptor<128>(queries, 1024), right = descriptor<128>(keys, 1024);
  pin(scores);
  wgmma_fence();
  UNROLL for (int k = 0; k < KEY_STEPS; k++) wgmma(scores[0], left + k / 4 * QUERIES * 8 + k % 4 * 2, right + k / 4 * KEYS * 8 + k % 4 * 2);
  wgmma_commit();
  wgmma_wait<0>();
  pin(scores);
}

DEVICE void add_values(State& state, const float (&weights)[KEYS / 2], u32 values) {
  auto& sums = reinterpret_cast<float(&)[VALUE_PANELS][32]>(state.sums);
  const u64 right = descriptor<128>(values, 1024);
  u32 left[KEYS / 16][4];
  UNROLL for (int i = 0; i < KEYS / 4; i++) left[i / 4][i % 4] = narrow_pair<Operand>(weights[2 * i], weights[2 * i + 1]);
  pin(left), pin(sums);
  wgmma_fence();
  UNROLL for (int k = 0; k < KEYS / 16; k++) UNROLL for (int panel = 0; panel < VALUE_PANELS; panel++)
    wgmma(sums[panel], left[k], right + (panel * PANEL_BYTES + k * 16 * 128) / 16);
  wgmma_commit();
  wgmma_wait<0>();
  pin(sums);
}

DEVICE void run(const Args& a) {
  extern __shared__ __align__(1024) char memory[];
  // The barriers: the queries', then the keys' and the values' of each stage.
  const u32 queries = shared_address(memory), ring = queries + KEY_PANELS * QUERIES * 128, barriers = ring + STAGES * STAGE_BYTES;
  let_dependents_start();
  idx rest = block_in_order();
  const idx first_query = take_digit(rest, a.query_tiles()) * QUERIES, head = take_digit(rest, a.heads()), batch = rest;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), chunks = quotient(a.keys() + KEYS - 1, KEYS);
  const idx own_query = first_query + warp * 16 + threadIdx.x % 32 / 4;
  const auto load_chunk = [&](int chunk) {
    const u32 stage = ring + chunk % STAGES * STAGE_BYTES, full = barriers + 8 + chunk % STAGES * 16;
    load_panels<KEY_PANELS, KEYS>(stage, a.k, full, chunk * KEYS, head, batch);
    load_panels<VALUE_PANELS, KEYS>(stage + KEY_PANELS * PANEL_BYTES, a.v, full + 8, chunk * KEYS, head, batch);
  };
  if (warp == 0) {
    if (threadIdx.x == 0) prefetch(a.q), prefetch(a.k), prefetch(a.v);
    if (threadIdx.x <= 2 * STAGES) barrier_init(barriers + 8 * threadIdx.x, 1);
    publish_barriers();
  }
  __syncthreads();
  wait_for_inputs();
  if (warp == 0 && is_elected()) {
    load_panels<KEY_PANELS, QUERIES>(queries, a.q, barriers, first_query, head, batch);
    for (int chunk = 0; chunk < least(STAGES, chunks); chunk++) load_chunk(chunk);
  }
  State state;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; chunk++) {
    const u32 stage = ring + chunk % STAGES * STAGE_BYTES, full = barriers + 8 + chunk % STAGES * 16;
    const Masks masks(a, batch, head, own_query, chunk * KEYS);
    float scores[1][KEYS / 2] = {};
    barrier_wait(barriers, 0);
    barrier_wait(full, chunk / STAGES & 1);
    score(scores, queries + warp / 4 * 64 * 128, stage);
    weigh(state, scores[0], masks, a.keys() - chunk * KEYS);
    barrier_wait(full + 8, chunk / STAGES & 1);
    add_values(state, scores[0], stage + KEY_PANELS * PANEL_BYTES);
    if (chunk + STAGES < chunks) {
      __syncthreads();
      if (warp == 0 && is_elected()) load_chunk(chunk + STAGES);
    }
  }
  // Even with no keys, the queries must land before the block's memory is another's.
  barrier_wait(barriers, 0);
  finish(a, state, batch, head, own_query);
}
