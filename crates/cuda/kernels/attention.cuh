// Attention with an online softmax on mma.sync, so that the scores never leave the registers.
//
// A warp has 16 queries. Keys and values pass through a ring of STAGES chunks of KEYS rows. SPLIT warps
// share the same queries, each taking its part of every chunk, and merge their results at the end.

#include "mma.cuh"

constexpr int PER_PIECE = 16 / sizeof(Operand), PER_STEP = 2 * PER_PIECE;
constexpr int KEY_STEPS = (KEY_WIDTH + PER_STEP - 1) / PER_STEP, VALUE_COLUMNS = (VALUE_WIDTH + 15) / 16 * 16;
constexpr int KEY_PITCH = KEY_STEPS * 32 + 16, VALUE_PITCH = VALUE_COLUMNS * sizeof(Operand) + 16;
constexpr int QUERIES = THREADS / 32 / SPLIT * 16, OWN_KEYS = KEYS / SPLIT;
constexpr int STAGE_BYTES = KEYS * (KEY_PITCH + VALUE_PITCH);
constexpr bool TF32 = same_type<Operand, float>;

#include "online_softmax.cuh"

// Rows from `first` on; what lies past the last row or the width is zero.
template <int ROWS, int WIDTH, int PITCH> DEVICE void load_rows(char* to, const Operand* from, idx stride, idx first, idx rows) {
  constexpr int PIECES = PITCH / 16 - 1;
  UNROLL for (int i = 0; i < (ROWS * PIECES + THREADS - 1) / THREADS; i++) {
    const int at = threadIdx.x + i * THREADS, row = at / PIECES, column = at % PIECES * PER_PIECE;
    if (ROWS * PIECES % THREADS && row >= ROWS) continue;
    const bool inside = first + row < rows && column < WIDTH;
    copy_to_shared<PER_PIECE>(reinterpret_cast<Operand*>(to + row * PITCH) + column, from + (inside ? (first + row) * stride + column : 0), inside);
  }
}

DEVICE void load_operand(u32 (&to)[4], u32 address) {
  load_matrices(to, address);
  if constexpr (TF32) {
    UNROLL for (int i = 0; i < 4; i++) to[i] = round_tf32(to[i]);
  }
}

template <class T = Operand> DEVICE void add_values(State& state, const float* weights, const char* values) {
  const int lane = threadIdx.x % 32;
  if constexpr (TF32) {
    // A thread has the weights of keys 2q and 2q + 1, so those stand in for steps q and q + 4 of K.
    UNROLL for (int k = 0; k < 16; k += 8) {
      const auto bits = [&](int i) { return round_tf32(__float_as_uint(weights[k / 2 + i])); };
      const u32 left[4] = {bits(0), bits(2), bits(1), bits(3)};
      const u32* own = reinterpret_cast<const u32*>(values + (k + lane % 4 * 2) * VALUE_PITCH) + lane / 4;
      UNROLL for (int n = 0; n < VALUE_COLUMNS; n += 8) mma<T>(state.sums + n / 2, left, round_tf32(own[n]), round_tf32(own[n + VALUE_PITCH / 4]));
    }
  } else {
    u32 left[4], right[4];
    UNROLL for (int i = 0; i < 4; i++) left[i] = narrow_pair<T>(weights[2 * i], weights[2 * i + 1]);
    UNROLL for (int n = 0; n < VALUE_COLUMNS; n += 16) {
      load_matrices_transposed(right, shared_address(values) + lane % 16 * VALUE_PITCH + (n + lane / 16 * 8) * 2);
      mma<T>(state.sums + n / 2, left, right[0], right[1]);
      mma<T>(state.sums + n / 2 + 4, left, right[2], right[3]);
    }
  }
}

DEVICE void merge_parts(State& state, float* shared, int part) {
  constexpr int TEAM = THREADS / SPLIT, SUMS = VALUE_COLUMNS / 2;
  const auto slot = [&](int from, int i) -> float& { return shared[((from - 1) * (SUMS + 4) + i) * TEAM + threadIdx.x % TEAM]; };
  __syncthreads();
  if (part > 0) {
    UNROLL for (int i = 0; i < SUMS; i++) slot(part, i) = state.sums[i];
    UNROLL for (int h = 0; h < 2; h++) slot(part, SUMS + h) = state.peak[h], slot(part, SUMS + 2 + h) = state.total[h];
  }
  __syncthreads();
  if (part > 0) return;
  UNROLL for (int h = 0; h < 2; h++) {
    float top = -infinity();
    UNROLL for (int from = 1; from < SPLIT; from++) top = fmaxf(top, slot(from, SUMS + h));
    const float shift = state.raise(h, top);
    UNROLL for (int from = 1; from < SPLIT; from++) {
      const float factor = quick_exp2((slot(from, SUMS + h) - shift) * LOG2_E);
      state.total[h] += factor * slot(from, SUMS + 2 + h);
      UNROLL for (int j = 0; j < SUMS / 2; j++) state.sums[j / 2 * 4 + 2 * h + j % 2] += factor * slot(from, j / 2 * 4 + 2 * h + j % 2);
    }
  }
}

DEVICE void run(const Args& a) {
  extern __shared__ uint4 shared[];
  char *const queries = reinterpret_cast<char*>(shared), *const ring = queries + QUERIES * KEY_PITCH;
  let_dependents_start();
  idx rest = block_in_order();
  const idx first_query = take_digit(rest, a.query_tiles()) * QUERIES, head = take_digit(rest, a.heads()), batch = rest;
  const int lane = threadIdx.x % 32, slab = threadIdx.x / 32 % (QUERIES / 16), part = threadIdx.x / 32 / (QUERIES / 16);
  const idx own_query = first_query + slab * 16 + lane / 4, chunks = quotient(a.keys() + KEYS - 1, KEYS);
  const auto load_chunk = [&](idx chunk) {
    char* const stage = ring + chunk % STAGES * STAGE_BYTES;
    if (chunk < chunks) {
      load_rows<KEYS, KEY_WIDTH, KEY_PITCH>(stage, a.k + batch * a.k_batch() + head * a.k_head(), a.k_row(), chunk * KEYS, a.keys());
      load_rows<KEYS, VALUE_WIDTH, VALUE_PITCH>(stage + KEYS * KEY_PITCH, a.v + batch * a.v_batch() + head * a.v_head(), a.v_row(), chunk * KEYS, a.keys());
    }
    commit_copies();
  };
  wait_for_inputs();
  load_rows<QUERIES, KEY_WIDTH, KEY_PITCH>(queries, a.q + batch * a.q_batch() + head * a.q_head(), a.q_row(), first_query, a.queries());
  for (int chunk = 0; chunk < STAGES - 1; chunk++) load_chunk(chunk);

  State state;
  u32 query[KEY_STEPS][4];
#pragma unroll 1
  for (idx chunk = 0; chunk < chunks; chunk++) {
    const idx first_key = chunk * KEYS + part * OWN_KEYS, left = a.keys() - first_key;
    const Masks masks(a, batch, head, own_query, first_key);
    await_copies<STAGES - 2>();
    __syncthreads();
    load_chunk(chunk + STAGES - 1);
    if (chunk == 0) UNROLL for (int k = 0; k < KEY_STEPS; k++)
      load_operand(query[k], shared_address(queries) + (slab * 16 + lane % 16) * KEY_PITCH + k * 32 + lane / 16 * 16);
    if (left <= 0 || first_query + slab * 16 >= a.queries()) continue;

    const char* const stage = ring + chunk % STAGES * STAGE_BYTES;
    const u32 keys = shared_address(stage) + (part * OWN_KEYS + lane / 16 * 8 + lane % 8) * KEY_PITCH + lane / 8 % 2 * 16;
    float scores[OWN_KEYS / 2] = {};
    UNROLL for (int k = 0; k < KEY_STEPS; k++) UNROLL for (int n = 0; n < OWN_KEYS; n += 16) {
      u32 key[4];
      load_operand(key, keys + n * KEY_PITCH + k * 32);
      mma<Operand>(scores + n / 2, query[k], key[0], key[1]);
      mma<Operand>(scores + n / 2 + 4, query[k], key[2], key[3]);
    }
    weigh(state, scores, masks, left);
    UNROLL for (int n = 0; n < OWN_KEYS; n += 16) add_values(state, scores + n / 2, stage + KEYS * KEY_PITCH + (part * OWN_KEYS + n) * VALUE_PITCH);
  }
  await_copies<0>();
  if constexpr (SPLIT > 1) merge_parts(state, reinterpret_cast<float*>(shared), part);
  if (part == 0) finish(a, state, batch, head, own_query);
}
