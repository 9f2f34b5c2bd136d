// Flash attention on mma.sync: an online softmax, so that the scores never leave the registers.
//
// A warp has 16 queries. Keys and values pass through a ring of STAGES chunks of KEYS rows. SPLIT warps share the same
// queries, each taking its part of every chunk, and merge their results at the end.
//
// Where the queries are too few to fill the GPU, `a.shares()` blocks take a range of the keys each. They leave their
// states in scratch memory (SHARE), and a second launch merges those in a fixed order (JOIN). The CLUSTER blocks of a
// cluster share the keys likewise, and need no second launch.

#include "mma.cuh"

enum Stage { WHOLE, SHARE, JOIN };
constexpr int PER_PIECE = 16 / sizeof(Operand);  // the elements of one asynchronous copy
constexpr int KEY_STEPS = (KEY_WIDTH + 2 * PER_PIECE - 1) / (2 * PER_PIECE);
constexpr int OWN_VALUES = VALUE_WIDTH;
constexpr int VALUE_COLUMNS = round_up(VALUE_WIDTH, 16);
// With one more piece in a row, eight rows fall in eight different banks.
constexpr int KEY_PITCH = KEY_STEPS * 32 + 16;
constexpr int VALUE_PITCH = VALUE_COLUMNS * sizeof(Operand) + 16;
constexpr int QUERIES = THREADS / 32 / SPLIT * 16;
constexpr int OWN_KEYS = KEYS / SPLIT;
constexpr int STAGE_BYTES = KEYS * (KEY_PITCH + VALUE_PITCH);
constexpr bool TF32 = same_type<Operand, float>;
// Blocks with narrow heads get 128 registers, which do not hold the queries beside 64 scores. They read them for each chunk.
constexpr bool KEEPS_QUERIES = OWN_KEYS < 64 || VALUE_WIDTH > 64 || TF32;

#include "online_softmax.cuh"
#include "few_queries.cuh"

// Rows from `first` on; what lies past the last row or the width is zero.
template <int ROWS, int WIDTH, int PITCH> DEVICE void load_rows(char* to, const Operand* from, idx stride, idx first, idx rows) {
  constexpr int PIECES = PITCH / 16 - 1;
  UNROLL for (int i = 0; i < (ROWS * PIECES + THREADS - 1) / THREADS; i++) {
    const int piece = threadIdx.x + i * THREADS;
    const int row = piece / PIECES;
    const int column = piece % PIECES * PER_PIECE;
    if (ROWS * PIECES % THREADS && row >= ROWS) continue;
    const bool inside = first + row < rows && column < WIDTH;
    const idx offset = inside ? (first + row) * stride + column : 0;
    copy_to_shared<PER_PIECE>(reinterpret_cast<Operand*>(to + row * PITCH) + column, from + offset, inside);
  }
}

// Starts a chunk's rows on their way to L2.
template <int WIDTH> DEVICE void prefetch_rows(const Operand* from, idx stride, idx first, idx rows) {
  constexpr int PIECE = PREFETCHED_BYTES / sizeof(Operand);
  constexpr int PIECES = (WIDTH + PIECE - 1) / PIECE;
  for (int piece = threadIdx.x; piece < least<idx>(KEYS, rows - first) * PIECES; piece += THREADS)
    prefetch_piece(from + (first + piece / PIECES) * stride + piece % PIECES * PIECE);
}

DEVICE void load_operand(u32 (&to)[4], u32 address) {
  load_matrices(to, address);
  if constexpr (TF32) {
    UNROLL for (int i = 0; i < 4; i++) to[i] = round_tf32(to[i]);
  }
}

// Adds the weighted values of 16 keys.
template <class T = Operand> DEVICE void add_values(State& state, const float* weights, const char* values) {
  const int lane = threadIdx.x % 32;
  if constexpr (TF32) {
    // A thread has the weights of keys 2q and 2q + 1, so those stand in for steps q and q + 4 of K.
    UNROLL for (int k = 0; k < 16; k += 8) {
      const auto bits = [&](int i) { return round_tf32(__float_as_uint(weights[k / 2 + i])); };
      const u32 left[4] = {bits(0), bits(2), bits(1), bits(3)};
      const u32* own = reinterpret_cast<const u32*>(values + (k + quad_column()) * VALUE_PITCH) + lane / 4;
      UNROLL for (int n = 0; n < VALUE_COLUMNS; n += 8)
        mma<T>(state.sums + n / 2, left, round_tf32(own[n]), round_tf32(own[n + VALUE_PITCH / 4]));
    }
  } else {
    u32 left[4];
    UNROLL for (int i = 0; i < 4; i++) left[i] = narrow_pair<T>(weights[2 * i], weights[2 * i + 1]);
    UNROLL for (int n = 0; n < VALUE_COLUMNS; n += 16) {
      u32 right[4];
      load_matrices_transposed(right, shared_address(values) + lane % 16 * VALUE_PITCH + (n + lane / 16 * 8) * 2);
      mma<T>(state.sums + n / 2, left, right[0], right[1]);
      mma<T>(state.sums + n / 2 + 4, left, right[2], right[3]);
    }
  }
}

// A state in memory has the sums, then the peaks, then the totals, each for all the threads of a team.
constexpr int TEAM = THREADS / SPLIT;
constexpr int PEAKS = VALUE_COLUMNS / 2;
constexpr int TOTALS = PEAKS + 2;
constexpr int STATE_FLOATS = (TOTALS + 2) * TEAM;

DEVICE void store_state(float* to, const State& state) {
  to += threadIdx.x % TEAM;
  UNROLL for (int i = 0; i < PEAKS; i++) to[i * TEAM] = state.sums[i];
  UNROLL for (int h = 0; h < 2; h++) {
    to[(PEAKS + h) * TEAM] = state.peak[h];
    to[(TOTALS + h) * TEAM] = state.total[h];
  }
}

// Merges the stored states `first`, `first + step` and so on, up to `end`, into this one.
DEVICE void merge_states(State& state, const float* states, int first, int step, int end) {
  const auto slot = [&](int from, int i) { return states[from * STATE_FLOATS + i * TEAM + threadIdx.x % TEAM]; };
  float shifts[2];
  UNROLL for (int h = 0; h < 2; h++) {
    float top = -infinity();
    for (int from = first; from < end; from += step) top = fmaxf(top, slot(from, PEAKS + h));
    shifts[h] = state.raise(h, top);
  }
  state.rescale();
  for (int from = first; from < end; from += step) {
    UNROLL for (int h = 0; h < 2; h++) {
      const float factor = quick_exp2((slot(from, PEAKS + h) - shifts[h]) * LOG2_E);
      state.total[h] += factor * slot(from, TOTALS + h);
      UNROLL for (int i = 0; i < VALUE_COLUMNS / 4; i++) state.sums[in_row(h, i)] += factor * slot(from, in_row(h, i));
    }
  }
}

// Leaves the whole result in part 0.
DEVICE void merge_parts(State& state, float* shared, int part) {
  __syncthreads();
  if (part > 0) store_state(shared + (part - 1) * STATE_FLOATS, state);
  __syncthreads();
  if (part == 0) merge_states(state, shared, 0, 1, SPLIT - 1);
}

DEVICE void run(const Args& a) {
  extern __shared__ uint4 shared[];
  char* const queries = reinterpret_cast<char*>(shared);
  char* const ring = queries + QUERIES * KEY_PITCH;
  let_dependents_start();
  idx rest = block_in_order();
  const idx share = STAGE == SHARE ? take_digit(rest, a.shares()) : 0;
  float* const shared_states = a.scratch + rest * a.shares() * STATE_FLOATS;
  const bool only_joins = STAGE == JOIN && a.shares() > 1;
  // Under a causal mask the last queries take longest, so they start first.
  const idx first_query = (a.query_tiles() - 1 - take_digit(rest, a.query_tiles())) * QUERIES;
  const idx head = take_digit(rest, a.heads());
  const idx batch = rest;
  const idx key_head = quotient(head, a.heads_per_key());
  const int lane = threadIdx.x % 32;
  const int slab = threadIdx.x / 32 % (QUERIES / 16);
  const int part = threadIdx.x / 32 / (QUERIES / 16);
  const Query own{batch, head, first_query + slab * 16 + lane / 4};
  Chunks chunks(a, first_query, QUERIES);
  if constexpr (STAGE == SHARE) chunks.keep_share(share, a.shares());
  if constexpr (CLUSTER > 1) chunks.keep_share(blockIdx.z, CLUSTER);
  if (only_joins) chunks.end = chunks.first;
  const Operand* const all_keys = a.k + batch * a.k_batch() + key_head * a.k_head();
  const Operand* const all_values = a.v + batch * a.v_batch() + key_head * a.v_head();
  // Most of a cache was written long before the kernel that this one waits for.
  if (CLUSTER > 1 && chunks.first < chunks.end) {
    prefetch_rows<KEY_WIDTH>(all_keys, a.k_row(), chunks.first * KEYS, a.keys());
    prefetch_rows<VALUE_WIDTH>(all_values, a.v_row(), chunks.first * KEYS, a.keys());
  }
  const auto load_chunk = [&](idx chunk) {
    char* const stage = ring + chunk % STAGES * STAGE_BYTES;
    if (chunk < chunks.end) {
      load_rows<KEYS, KEY_WIDTH, KEY_PITCH>(stage, all_keys, a.k_row(), chunk * KEYS, a.keys());
      load_rows<KEYS, VALUE_WIDTH, VALUE_PITCH>(stage + KEYS * KEY_PITCH, all_values, a.v_row(), chunk * KEYS, a.keys());
    }
    commit_copies();
  };
  wait_for_inputs();
  load_rows<QUERIES, KEY_WIDTH, KEY_PITCH>(queries, a.q + batch * a.q_batch() + head * a.q_head(), a.q_row(), first_query, a.queries());
  for (int ahead = 0; ahead < STAGES - 1; ahead++) load_chunk(chunks.first + ahead);

  State state;
  u32 query[KEY_STEPS][4];
  const auto load_query = [&](int k) {
    load_operand(query[k], shared_address(queries) + (slab * 16 + lane % 16) * KEY_PITCH + k * 32 + lane / 16 * 16);
  };
#pragma unroll 1
  for (idx chunk = chunks.first; chunk < chunks.end; chunk++) {
    const idx first_key = chunk * KEYS + part * OWN_KEYS;
    ScoreExpression expression(a, own, first_key);
    expression.load();
    await_copies<STAGES - 2>();
    __syncthreads();
    load_chunk(chunk + STAGES - 1);
    if (KEEPS_QUERIES && chunk == chunks.first) {
      UNROLL for (int k = 0; k < KEY_STEPS; k++) load_query(k);
    }
    if (first_key >= a.keys() || first_query + slab * 16 >= a.queries()) continue;

    const char* const stage = ring + chunk % STAGES * STAGE_BYTES;
    const u32 keys = shared_address(stage) + (part * OWN_KEYS + lane / 16 * 8 + lane % 8) * KEY_PITCH + lane / 8 % 2 * 16;
    float scores[OWN_KEYS / 2] = {};
    UNROLL for (int k = 0; k < KEY_STEPS; k++) {
      if constexpr (!KEEPS_QUERIES) load_query(k);
      UNROLL for (int n = 0; n < OWN_KEYS; n += 16) {
        u32 key[4];
        load_operand(key, keys + n * KEY_PITCH + k * 32);
        mma<Operand>(scores + n / 2, query[k], key[0], key[1]);
        mma<Operand>(scores + n / 2 + 4, query[k], key[2], key[3]);
      }
    }
    state.weigh(a, scores, expression, own, first_key);
    state.rescale();
    const char* const values = stage + KEYS * KEY_PITCH + part * OWN_KEYS * VALUE_PITCH;
    UNROLL for (int n = 0; n < OWN_KEYS; n += 16) add_values(state, scores + n / 2, values + n * VALUE_PITCH);
  }
  await_copies<0>();
  if (only_joins) merge_states(state, shared_states, blockIdx.z * SPLIT + part, PARTS, a.shares());
  if constexpr (QUERIES == 16 && STAGE != SHARE) {
    merge_and_finish(a, state, reinterpret_cast<float*>(shared), Query{batch, head, first_query});
    return;
  }
  if constexpr (SPLIT > 1) merge_parts(state, reinterpret_cast<float*>(shared), part);
  if (part > 0) return;
  if constexpr (STAGE == SHARE) store_state(shared_states + share * STATE_FLOATS, state);
  else finish(a, state, own, 0);
}
