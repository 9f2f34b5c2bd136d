// One block's tile of a product whose time is that of reading the weights. These are floats, or 4- or 8-bit codes.
//
// The weights are the 16-row operand of mma.sync, and eight rows of the input are its columns. A block makes SLABS slabs
// of weight rows by TILES tiles of input rows. Its warps take turns along K, and their sums meet in shared memory in a
// fixed order.
//
// A thread reads 16 bytes of a weight row at a step, and the input at the same positions of K. That is not the order
// of K that mma.sync describes, but a sum does not care. DEPTH steps of weights are on their way at any time.
//
// With RING they come by cp.async, with the input, through slots of shared memory that are each thread's own. Loads into
// registers share a few scoreboards, so that waiting for the oldest is waiting for newer ones too.

#include "skinny_operands.cuh"

using Sums = float[SLABS][TILES][4];
using WeightRows = idx[SLABS][2];

DEVICE idx run_at(int step) { return step * (WARPS * 4) + threadIdx.x / WARP_SIZE * 4 + threadIdx.x % 4; }

// Both ways to add up the products call `meanwhile` once they have waited for the inputs.
template <class Rows, class Meanwhile>
DEVICE void multiply_from_registers(const Args& a, const Rows& rows, const WeightRows& weight_rows, Sums& sums, Meanwhile meanwhile) {
  constexpr int AHEAD = greatest(least(DEPTH, 32 / (TILES * WORDS)), 1);  // the steps of input that are on their way
  Weights weights[DEPTH][SLABS][2];
  const auto load_weights = [&](int slot, int step) {
    UNROLL for (int i = 0; i < 2 * SLABS; i++) weights[slot][i / 2][i % 2].load(a, weight_rows[i / 2][i % 2], run_at(step));
  };
  UNROLL for (int step = 0; step < DEPTH; step++) load_weights(step, step);
  wait_for_inputs();
  Inputs inputs[AHEAD];
  UNROLL for (int step = 0; step < AHEAD; step++) inputs[step].load(a, rows, run_at(step));
  meanwhile();
#pragma unroll 1
  for (int first = 0; first * WARPS * 4 < a.runs(); first += DEPTH) {
    UNROLL for (int slot = 0; slot < DEPTH; slot++) {
      multiply(sums, weights[slot], inputs[slot % AHEAD]);
      load_weights(slot, first + slot + DEPTH);
      inputs[slot % AHEAD].load(a, rows, run_at(first + slot + AHEAD));
    }
  }
}

// One thread's step in the ring. Each of its pieces lies beside those of the other threads.
struct Slot {
  static constexpr int INPUT_PIECES = RUN * sizeof(Input) / 16;
  static constexpr int PIECES = 2 * SLABS + TILES * INPUT_PIECES;
  static constexpr int SCALE_WORDS = QUANTIZED * (1 + HAS_ZEROS);  // for one row
  static constexpr int BYTES = THREADS * (16 * PIECES + 4 * 2 * SLABS * SCALE_WORDS);
  u8* start;

  DEVICE Slot(void* ring, int slot) : start(static_cast<u8*>(ring) + slot * BYTES) {}
  DEVICE u8* piece(int at) const { return start + 16 * (at * THREADS + threadIdx.x); }
  DEVICE u8* scale_word(int row, int at) const { return start + 16 * PIECES * THREADS + 4 * ((row * SCALE_WORDS + at) * THREADS + threadIdx.x); }

  // The scale, and after it the zero point.
  static DEVICE const u8* scale_in_memory(const Args& a, idx row, idx run, int at) {
    return reinterpret_cast<const u8*>((at ? a.zeros : a.scales) + (row * a.row_blocks() + quotient(run, BLOCK_RUNS)));
  }
  // cp.async moves at least a word, so a 16-bit scale brings its neighbour along.
  static DEVICE u32 place_in_word(const u8* scale) { return u32(u64(scale)) & (4 - sizeof(Scale)); }

  DEVICE void copy_weights(const Args& a, const WeightRows& rows, idx run) const {
    UNROLL for (int i = 0; i < 2 * SLABS; i++) {
      const idx row = rows[i / 2][i % 2];
      copy_to_shared<16>(piece(i), a.weights + (u64(row) * a.row_runs() + run) * 16, run < a.runs());
      UNROLL for (int at = 0; at < SCALE_WORDS; at++) {
        const u8* from = scale_in_memory(a, row, run, at);
        copy_to_shared<4>(scale_word(i, at), from - place_in_word(from), run < a.runs());
      }
    }
  }

  // What stands for a row that is not there reaches only that row's sums.
  template <class Rows> DEVICE void copy_inputs(const Args& a, const Rows& rows, idx run) const {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      if (!rows.has_own(a, tile)) continue;
      const u8* from = reinterpret_cast<const u8*>(a.input + rows.own_start(a, tile) + run * RUN);
      UNROLL for (int at = 0; at < INPUT_PIECES; at++)
        copy_to_shared<16>(piece(2 * SLABS + tile * INPUT_PIECES + at), from + 16 * at, run < a.runs());
    }
  }

  DEVICE void read_piece(u32* words, int at) const {
    const auto bytes = load<16, 16>(piece(at), 1, 16);
    UNROLL for (int w = 0; w < 4; w++) words[w] = bytes.words[w];
  }

  DEVICE void read_weights(const Args& a, const WeightRows& rows, idx run, Weights (&weights)[SLABS][2]) const {
    UNROLL for (int i = 0; i < 2 * SLABS; i++) {
      Weights& own = weights[i / 2][i % 2];
      read_piece(own.words, i);
      UNROLL for (int at = 0; at < SCALE_WORDS; at++) {
        const u8* from = scale_word(i, at) + place_in_word(scale_in_memory(a, rows[i / 2][i % 2], run, at));
        (at ? own.zero : own.scale) = load<1, 1>(reinterpret_cast<const Scale*>(from), 1, 1);
      }
    }
  }

  template <class Rows> DEVICE void read_inputs(const Args& a, const Rows& rows, Inputs& inputs) const {
    UNROLL for (int i = 0; i < TILES * INPUT_PIECES; i++) {
      if (rows.has_own(a, i / INPUT_PIECES)) read_piece(inputs.of[i / INPUT_PIECES].words + i % INPUT_PIECES * 4, 2 * SLABS + i);
    }
  }
};

template <class Rows, class Meanwhile>
DEVICE void multiply_from_ring(const Args& a, const Rows& rows, const WeightRows& weight_rows, void* ring, Sums& sums, Meanwhile meanwhile) {
  const int steps = quotient(a.runs() + WARPS * 4 - 1, WARPS * 4);
#pragma unroll 1
  for (int step = 0; step < least(DEPTH, steps); step++) Slot(ring, step).copy_weights(a, weight_rows, run_at(step));
  wait_for_inputs();
  UNROLL for (int step = 0; step < DEPTH; step++) {
    if (step < steps) Slot(ring, step).copy_inputs(a, rows, run_at(step));
    commit_copies();
  }
  meanwhile();
  Inputs inputs = {};
  int at = 0;
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    const Slot slot(ring, at);
    at = at + 1 == DEPTH ? 0 : at + 1;
    await_copies<DEPTH - 1>();
    Weights weights[SLABS][2];
    slot.read_weights(a, weight_rows, run_at(step), weights);
    slot.read_inputs(a, rows, inputs);
    if (step + DEPTH < steps) {
      slot.copy_weights(a, weight_rows, run_at(step + DEPTH));
      slot.copy_inputs(a, rows, run_at(step + DEPTH));
    }
    commit_copies();
    multiply(sums, weights, inputs);
  }
  // The partial sums take the ring's place.
  __syncthreads();
}

// `rows` names the block's rows: `at(place)` is one of the product's, or not under `a.rows()` where there is none. A
// thread's own row in a tile is at place `8 * tile + threadIdx.x % WARP_SIZE / 4`; `has_own` says if that is there, and
// `own_start` where it starts in the input. The first weights are loaded before the inputs are waited for.
template <class Rows> DEVICE void multiply_tile(const Args& a, const Rows& rows, idx first_weight_row, idx first_column) {
  extern __shared__ __align__(16) float partial_sums[];
  const int warp = threadIdx.x / WARP_SIZE;
  const int group = threadIdx.x % WARP_SIZE / 4;
  const int member = threadIdx.x % 4;
  const auto own_column = [&](int slab, int h) { return GATED ? 8 * slab + group : 16 * slab + 8 * h + group; };

  WeightRows weight_rows;
  UNROLL for (int i = 0; i < 2 * SLABS; i++) {
    const idx column = least<idx>(first_column + own_column(i / 2, i % 2), a.columns() - 1);
    weight_rows[i / 2][i % 2] = first_weight_row + weight_row(a, column, i % 2);
  }

  // An item is two neighbouring results.
  const auto place_of = [&](int item) { return locate(a, rows.at(item / (COLUMNS / 2)), first_column + item % (COLUMNS / 2) * 2); };
  constexpr int ITEMS = ROWS * COLUMNS / 2;
  Tail::Operands first_operands;
  const auto load_operands = [&] { first_operands = Tail::load(a, place_of(threadIdx.x % ITEMS)); };
  Sums sums = {};
  if constexpr (RING) multiply_from_ring(a, rows, weight_rows, partial_sums, sums, load_operands);
  else multiply_from_registers(a, rows, weight_rows, sums, load_operands);

  const auto partial = [&](int from, int row, int half, int column) -> float& {
    return partial_sums[(from * ROWS + row) * PITCH + half * COLUMNS + column];
  };
  UNROLL for (int i = 0; i < SLABS * TILES * 4; i++) {
    const int slab = i / (4 * TILES);
    const int tile = i / 4 % TILES;
    const int h = i / 2 % 2;
    partial(warp, 8 * tile + 2 * member + i % 2, GATED ? h : 0, own_column(slab, h)) = sums[slab][tile][i % 4];
  }
  __syncthreads();
  UNROLL for (int first = 0; first < ITEMS; first += THREADS) {
    const int item = first + threadIdx.x;
    const Place place = place_of(item);
    if (item >= ITEMS || place.count == 0) continue;
    float results[2 * HALVES];
    UNROLL for (int l = 0; l < 2 * HALVES; l++) {
      const int column = item % (COLUMNS / 2) * 2 + l % 2;
      results[l] = HAS_BIAS ? a.bias[l / 2 * a.columns() + first_column + column] : 0;
      UNROLL for (int from = 0; from < WARPS; from++) results[l] += partial(from, item / (COLUMNS / 2), l / 2, column);
    }
    Tail::finish(a, place, first == 0 ? first_operands : Tail::load(a, place), results);
  }
}
