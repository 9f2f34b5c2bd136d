// The operands of `skinny_tile.cuh`: one thread's step of weights and of the input, and their product.

#include "mma.cuh"

constexpr int WARPS = THREADS / WARP_SIZE;
constexpr int RUN = 128 / BITS;                     // the weights in a thread's 16 bytes
constexpr int WORDS = RUN * sizeof(Operand) / 4;    // the registers that they fill once widened
constexpr bool QUANTIZED = BITS < 16;
constexpr int ROWS = 8 * TILES;
constexpr int HALVES = GATED ? 2 : 1;               // a gated slab has eight rows of each half
constexpr int COLUMNS = 16 * SLABS / HALVES;
constexpr int PITCH = 16 * SLABS + 4;               // of the partial sums, so that a warp's stores use all banks
// Codes that lie four apart in a word make a pair with one mask. Pairing the input likewise must cost less than that saves.
constexpr bool PAIRS_APART = BITS == 4 && same_type<Operand, half> && TILES <= SLABS;

// The row of the weights that holds a column of the result, or of one of its halves.
DEVICE idx weight_row(const Args& a, idx column, int half) {
  if constexpr (GATED) {
    const idx within = take_digit(column, a.gate_run());
    column = (2 * column + half) * a.gate_run() + within;
  }
  return slot_of_column<SLOT_LANES>(column);
}

#if __CUDA_ARCH__ >= 700
#define WITHOUT_L1 ".L1::no_allocate"
#else
#define WITHOUT_L1 ""
#endif

// Pairs of FP16 numbers. As a term, the sign bits are zeros that change no product.
constexpr u32 ONES = 0x3c003c00;
constexpr u32 SIGNS = 0x80008000;

DEVICE u32 fma_pair(u32 x, u32 factor, u32 term) {
  u32 y;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(y) : "r"(x), "r"(factor), "r"(term));
  return y;
}

// `x & mask | bits` in one instruction. With two constants, the compiler would take two.
DEVICE u32 masked_or(u32 x, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
  return x;
}

// Two of a word's four FP8 (E4M3) codes in FP16, divided by FP8_UNIT. That leaves FP16's range to the scale.
constexpr float FP8_UNIT = 256;
DEVICE u32 fp8_pair(u32 word, int pair) {
#if CONVERTS_FP8
  constexpr u32 INVERSE_UNITS = 0x1c001c00;
  u32 values;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(values) : "h"(u16(word >> 16 * pair)));
  return fma_pair(values, INVERSE_UNITS, SIGNS);
#else
  // The exponents' biases differ by 8, so the bits only have to move.
  const u32 high_bytes = __byte_perm(word, 0, pair ? 0x3424 : 0x1404);
  const u32 magnitudes = (high_bytes >> 1) & 0x3f803f80;
  // A NaN is all ones, so it alone carries into the exponent's top bit.
  const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
  return (high_bytes & SIGNS) | magnitudes | nans;
#endif
}

DEVICE u32 float_operand(float x) { return TENSOR_CORES ? round_tf32(__float_as_uint(x)) : __float_as_uint(x); }

// A register of a run of floats, in the operands' type.
template <class T> DEVICE u32 operand_word(const Lanes<T, RUN>& lanes, int w) {
  if constexpr (same_type<Operand, float>) return float_operand(lanes[w]);
  else if constexpr (same_type<Operand, T>) return lanes.words[w];
  else return narrow_pair<Chosen<same_type<Operand, half>, half, bf16>>(lanes[2 * w], lanes[2 * w + 1]);
}

// How many of a run's numbers lie within K.
DEVICE int length_of(const Args& a, idx run) { return RAGGED ? int(least<idx>(a.depth() - run * RUN, RUN)) : RUN; }

// One step of one row of weights.
struct Weights {
  u32 words[4];
  Lanes<Scale, 1> scale;
  Lanes<Scale, 1> zero;

  template <class T = Weight> DEVICE void load(const Args& a, idx row, idx run) {
    const bool inside = run < a.runs();
    UNROLL for (int w = 0; w < 4; w++) words[w] = 0;
    const u8* from = a.weights + (u64(row) * a.row_runs() + run) * 16;
    if constexpr (CONSTANT_WEIGHTS) {
      // Nothing reads them twice, so they leave L1 to the input. With `.nc`, ptxas would move the first loads after the
      // wait for the inputs.
      if (inside) asm volatile("ld.global" WITHOUT_L1 ".v4.u32 {%0, %1, %2, %3}, [%4];"
                               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(from));
    } else if constexpr (sizeof(T) == 1) {
      const auto codes = ::load<16, 16>(from, 1, inside ? 16 : 0);
      UNROLL for (int w = 0; w < 4; w++) words[w] = codes.words[w];
    } else {
      const T* first = reinterpret_cast<const T*>(a.weights) + u64(row) * a.depth() + run * RUN;
      const auto floats = ::load<RUN, WEIGHT_WIDTH>(first, 1, inside ? length_of(a, run) : 0);
      UNROLL for (int w = 0; w < 4; w++) words[w] = operand_word(floats, w);
    }
    if constexpr (QUANTIZED) {
      const idx at = row * a.row_blocks() + run / BLOCK_RUNS;
      scale = ::load<1, 1>(a.scales + at, 1, inside);
      if constexpr (HAS_ZEROS) zero = ::load<1, 1>(a.zeros + at, 1, inside);
    }
  }

  // Two codes as exact FP16 numbers. A code in the low bits of the FP16 number 1024 is 1024 more than itself.
  DEVICE u32 steps_of(int pair) const {
    constexpr u32 HIGH_BYTES_OF_1024 = 0x64646464;
    // The second of two 4-bit codes is 16 times as large: (1, 1/16).
    constexpr u32 FACTORS = BITS == 4 ? 0x2c003c00 : ONES;
    // Without zero points: (-1032, -72) and (-1152, -1152). With them: (-1024, -64) and (-1024, -1024).
    constexpr u32 TERMS = BITS == 4 ? (HAS_ZEROS ? 0xd400e400 : 0xd480e408) : (HAS_ZEROS ? 0xe400e400 : 0xe480e480);
    const u32 word = words[pair * BITS / 16];
    const int low = pair * BITS / 4 % 4;
    const int high = BITS == 4 ? low : low + 1;
    const u32 bytes = __byte_perm(word, HIGH_BYTES_OF_1024, 0x4040 + low + (high << 8));
    return IS_FP8 ? fp8_pair(word, pair % 2) : fma_pair(BITS == 4 ? bytes & 0xfff0ff0f : bytes, FACTORS, TERMS);
  }

  // The same for codes `pair % 4` and `pair % 4 + 4` of a word.
  DEVICE u32 steps_apart(int pair) const {
    constexpr u32 TWICE_1024 = 0x64006400;
    // In the second four bits of a byte, a code is 16 times as large.
    const bool is_high = pair % 2;
    const u32 factors = is_high ? 0x2c002c00 : ONES;
    // Without zero points: -72 and -1032. With them: -64 and -1024.
    const u32 terms = is_high ? (HAS_ZEROS ? 0xd400d400 : 0xd480d480) : (HAS_ZEROS ? 0xe400e400 : 0xe408e408);
    return fma_pair(masked_or(words[pair / 4] >> pair / 2 % 2 * 8, is_high ? 0x00f000f0 : 0x000f000f, TWICE_1024), factors, terms);
  }

  template <class T = Operand> DEVICE void widen(u32 (&to)[WORDS]) const {
    if constexpr (QUANTIZED) {
      const float unit = IS_FP8 ? FP8_UNIT * scale[0] : scale[0];
      const float zero_point = HAS_ZEROS ? zero[0] : 0;
      UNROLL for (int pair = 0; pair < RUN / 2; pair++) {
        u32 steps = PAIRS_APART ? steps_apart(pair) : steps_of(pair);
        if constexpr (same_type<T, half>) {
          const auto twice = [](float x) { return narrow_pair<half>(x, x); };
          if constexpr (HAS_ZEROS) steps = fma_pair(steps, ONES, twice(-zero_point));
          to[pair] = fma_pair(steps, twice(unit), SIGNS);
        } else {
          const Lanes<half, 2> exact{{steps}};
          const float low = (exact[0] - zero_point) * unit;
          const float high = (exact[1] - zero_point) * unit;
          if constexpr (same_type<T, bf16>) {
            to[pair] = narrow_pair<bf16>(low, high);
          } else {
            to[2 * pair] = float_operand(low);
            to[2 * pair + 1] = float_operand(high);
          }
        }
      }
    } else {
      UNROLL for (int w = 0; w < WORDS; w++) to[w] = words[w % 4];
    }
  }
};

// One step of this thread's row in each tile.
struct Inputs {
  Lanes<Input, RUN> of[TILES];

  template <class Rows> DEVICE void load(const Args& a, const Rows& rows, idx run) {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      const bool inside = rows.has_own(a, tile) && run < a.runs();
      of[tile] = ::load<RUN, INPUT_WIDTH>(a.input + rows.own_start(a, tile) + run * RUN, 1, inside ? length_of(a, run) : 0);
    }
  }

  DEVICE u32 word(int tile, int w) const {
    if constexpr (!PAIRS_APART) return operand_word(of[tile], w);
    const int low = w / 4 * 4 + w % 4 / 2;
    return __byte_perm(operand_word(of[tile], low), operand_word(of[tile], low + 2), w % 2 ? 0x7632 : 0x5410);
  }
};

// What mma.sync does, in plain FMA: for exact FP32, and for cards without it. Each group of four threads holds two rows
// of `left` and one column of `right`, and each of its members sums two columns.
template <class T> DEVICE void mma_by_shuffles(float* sums, const u32 (&left)[4], const u32 (&right)[2]) {
  constexpr int LANES = 4 / sizeof(T);
  const int group = threadIdx.x % WARP_SIZE / 4;
  const int member = threadIdx.x % 4;
  UNROLL for (int i = 0; i < 8; i++) {
    const int holder = i / 2;
    const int w = i % 2;
    Lanes<T, LANES> rows[2];
    Lanes<T, LANES> columns[2];
    UNROLL for (int h = 0; h < 2; h++) {
      rows[h].words[0] = __shfl_sync(ALL_LANES, left[2 * w + h], 4 * group + holder);
      columns[h].words[0] = __shfl_sync(ALL_LANES, right[w], 4 * (2 * member + h) + holder);
    }
    UNROLL for (int s = 0; s < 4; s++) {
      UNROLL for (int l = 0; l < LANES; l++) sums[s] += rows[s / 2][l] * columns[s % 2][l];
    }
  }
}

template <class T = Operand>
DEVICE void multiply(float (&sums)[SLABS][TILES][4], const Weights (&weights)[SLABS][2], const Inputs& inputs) {
  UNROLL for (int slab = 0; slab < SLABS; slab++) {
    u32 pairs[2][WORDS];
    UNROLL for (int h = 0; h < 2; h++) weights[slab][h].widen(pairs[h]);
    UNROLL for (int w = 0; w < WORDS; w += 2) {
      const u32 left[4] = {pairs[0][w], pairs[1][w], pairs[0][w + 1], pairs[1][w + 1]};
      UNROLL for (int tile = 0; tile < TILES; tile++) {
        const u32 right[2] = {inputs.word(tile, w), inputs.word(tile, w + 1)};
        if constexpr (TENSOR_CORES) mma<T>(sums[slab][tile], left, right[0], right[1]);
        else mma_by_shuffles<T>(sums[slab][tile], left, right);
      }
    }
  }
}
