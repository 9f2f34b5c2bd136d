// Products of few rows, whose time is that of reading the weights, and products with 4- or 8-bit weights.
//
// The weights are the 16-row operand of mma.sync and go from memory straight to registers; eight rows of the input are
// its columns. A block makes SLABS slabs of weight rows by TILES tiles of input rows. Its warps take turns along K, and
// their sums meet in shared memory in a fixed order.
//
// A thread reads 16 bytes of a weight row at a step, and the input at the same positions of K. That is not the order
// of K that mma.sync describes, but a sum does not care. DEPTH steps of weights are on their way at any time, the first
// of them while the kernel before this one still runs.

#include "mma.cuh"

constexpr int WARPS = THREADS / WARP_SIZE;
constexpr int RUN = 128 / BITS;                     // the weights in a thread's 16 bytes
constexpr int WORDS = RUN * sizeof(Operand) / 4;    // the registers that they fill once widened
constexpr bool QUANTIZED = BITS < 16;
constexpr int ROWS = 8 * TILES;
constexpr int HALVES = GATED ? 2 : 1;               // a gated slab has eight rows of each half
constexpr int COLUMNS = 16 * SLABS / HALVES;
constexpr int PITCH = 16 * SLABS + 4;               // of the partial sums, so that a warp's stores use all banks
constexpr int AHEAD = greatest(least(DEPTH, 32 / (TILES * WORDS)), 1);  // the steps of input that are on their way

// The row of the weights that holds a column of the result, or of one of its halves.
DEVICE idx weight_row(const Args& a, idx column, int half) {
  if constexpr (GATED) {
    const idx within = take_digit(column, a.gate_run());
    column = (2 * column + half) * a.gate_run() + within;
  }
  return slot_of_column<SLOT_LANES>(column);
}

DEVICE u32 fma_pair(u32 x, u32 factor, u32 term) {
  u32 y;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(y) : "r"(x), "r"(factor), "r"(term));
  return y;
}

// One step of one row of weights.
struct Weights {
  u32 words[4];
  Lanes<Scale, 1> scale;
  Lanes<Scale, 1> zero;

  DEVICE void load(const Args& a, idx row, idx run) {
    const bool inside = run < a.runs();
    UNROLL for (int w = 0; w < 4; w++) words[w] = 0;
    const u8* from = a.weights + (u64(row) * a.row_runs() + run) * 16;
    // Nothing reads them twice, so they leave L1 to the input.
    if (inside) asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(from));
    if constexpr (QUANTIZED) {
      const idx at = row * a.row_blocks() + run / BLOCK_RUNS;
      scale = ::load<1, 1>(a.scales + at, 1, inside);
      if constexpr (HAS_ZEROS) zero = ::load<1, 1>(a.zeros + at, 1, inside);
    }
  }

  // A code in the low bits of the FP16 number 1024 is 1024 more than itself.
  DEVICE void widen(u32 (&pairs)[WORDS]) const {
    constexpr u32 HIGH_BYTES_OF_1024 = 0x64646464;
    constexpr u32 ONES = 0x3c003c00;
    constexpr u32 NEGATIVE_ZEROS = 0x80008000;
    // The second of two 4-bit codes is 16 times as large: (1, 1/16).
    constexpr u32 FACTORS = BITS == 4 ? 0x2c003c00 : ONES;
    // Without zero points: (-1032, -72) and (-1152, -1152). With them: (-1024, -64) and (-1024, -1024).
    constexpr u32 TERMS = BITS == 4 ? (HAS_ZEROS ? 0xd400e400 : 0xd480e408) : (HAS_ZEROS ? 0xe400e400 : 0xe480e480);
    const auto twice = [](float x) { return narrow_pair<half>(x, x); };
    UNROLL for (int p = 0; p < WORDS; p++) {
      if constexpr (QUANTIZED) {
        const int low = p * BITS / 4 % 4;
        const int high = BITS == 4 ? low : low + 1;
        const u32 bytes = __byte_perm(words[p * BITS / 16], HIGH_BYTES_OF_1024, 0x4040 + low + (high << 8));
        u32 steps = fma_pair(BITS == 4 ? bytes & 0xfff0ff0f : bytes, FACTORS, TERMS);
        if constexpr (HAS_ZEROS) steps = fma_pair(steps, ONES, twice(-zero[0]));
        pairs[p] = fma_pair(steps, twice(scale[0]), NEGATIVE_ZEROS);
      } else {
        pairs[p] = words[p % 4];
      }
    }
  }
};

// One step of this thread's row in each tile.
struct Inputs {
  Lanes<Operand, RUN> of[TILES];

  DEVICE void load(const Args& a, idx first_row, idx run) {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      const idx row = first_row + 8 * tile;
      const bool inside = row < a.rows() && run < a.runs();
      of[tile] = ::load<RUN, 16 / sizeof(Operand)>(a.input + row * a.input_stride() + run * RUN, 1, inside ? RUN : 0);
    }
  }

  DEVICE u32 word(int tile, int w) const {
    return same_type<Operand, float> ? round_tf32(of[tile].words[w]) : of[tile].words[w];
  }
};

template <class T = Operand>
DEVICE void multiply(float (&sums)[SLABS][TILES][4], const Weights (&weights)[SLABS][2], const Inputs& inputs) {
  UNROLL for (int slab = 0; slab < SLABS; slab++) {
    u32 pairs[2][WORDS];
    UNROLL for (int h = 0; h < 2; h++) weights[slab][h].widen(pairs[h]);
    UNROLL for (int w = 0; w < WORDS; w += 2) {
      const u32 left[4] = {pairs[0][w], pairs[1][w], pairs[0][w + 1], pairs[1][w + 1]};
      UNROLL for (int tile = 0; tile < TILES; tile++) mma<T>(sums[slab][tile], left, inputs.word(tile, w), inputs.word(tile, w + 1));
    }
  }
}

DEVICE void run(const Args& a) {
  extern __shared__ float partial_sums[];
  let_dependents_start();
  idx rest = block_in_order();
  // Neighbouring blocks share their weights, so that all but one find them in L2.
  const idx first_row = take_digit(rest, a.row_tiles()) * ROWS;
  const idx first_column = rest * COLUMNS;
  const int warp = threadIdx.x / WARP_SIZE;
  const int group = threadIdx.x % WARP_SIZE / 4;
  const int member = threadIdx.x % 4;
  const auto run_at = [&](int step) { return (step * WARPS + warp) * 4 + member; };
  const auto own_column = [&](int slab, int h) { return GATED ? 8 * slab + group : 16 * slab + 8 * h + group; };

  idx weight_rows[SLABS][2];
  UNROLL for (int i = 0; i < 2 * SLABS; i++)
    weight_rows[i / 2][i % 2] = weight_row(a, least<idx>(first_column + own_column(i / 2, i % 2), a.columns() - 1), i % 2);
  Weights weights[DEPTH][SLABS][2];
  const auto load_weights = [&](int slot, int step) {
    UNROLL for (int i = 0; i < 2 * SLABS; i++) weights[slot][i / 2][i % 2].load(a, weight_rows[i / 2][i % 2], run_at(step));
  };
  UNROLL for (int step = 0; step < DEPTH; step++) load_weights(step, step);

  // An item is two neighbouring results.
  const auto place_of = [&](int item) { return locate(a, first_row + item / (COLUMNS / 2), first_column + item % (COLUMNS / 2) * 2); };
  constexpr int ITEMS = ROWS * COLUMNS / 2;
  wait_for_inputs();
  Inputs inputs[AHEAD];
  UNROLL for (int step = 0; step < AHEAD; step++) inputs[step].load(a, first_row + group, run_at(step));
  const Tail::Operands first_operands = Tail::load(a, place_of(threadIdx.x % ITEMS));

  float sums[SLABS][TILES][4] = {};
#pragma unroll 1
  for (int first = 0; first * WARPS * 4 < a.runs(); first += DEPTH) {
    UNROLL for (int slot = 0; slot < DEPTH; slot++) {
      multiply(sums, weights[slot], inputs[slot % AHEAD]);
      load_weights(slot, first + slot + DEPTH);
      inputs[slot % AHEAD].load(a, first_row + group, run_at(first + slot + AHEAD));
    }
  }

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
