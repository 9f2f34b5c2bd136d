// A network's first convolution, of an image with at most four channels in any layout and float type, as an implicit
// GEMM on tensor cores.
//
// A block copies the input patch under its TILE_Y by TILE_X output pixels to shared memory, in planes that hold two
// 16-bit channels of each pixel. Half a step of K is four taps of one plane, one for each thread of a quad, so each
// register of A is one read. Blocks are persistent, and load the next patch while they multiply.
//
// With CHAINED a max pool follows. The results then go to shared memory, and only the pool's are stored. Such tiles
// overlap, as the pool's windows do.

#include "fragments.cuh"
#include "mma.cuh"
#ifdef WGMMA
#include "hopper.cuh"
#endif

constexpr int PATCH_X = (TILE_X - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1;
constexpr int PATCH_Y = (TILE_Y - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1;
constexpr int PIXELS = PATCH_X * PATCH_Y;
constexpr int PLANES = (CHANNELS + 1) / 2;
constexpr int BANKS = 32;
constexpr int PLANE_WORDS = (PIXELS + BANKS - 1) / BANKS * BANKS;

// The GEMM has a row for each pixel of the tile, and a warp takes SLABS slabs of rows at a time.
constexpr int ROWS = TILE_X * TILE_Y;
constexpr int SLAB_ROWS = 16;
constexpr int TAPS = TAPS_X * TAPS_Y;
constexpr int HALF_STEPS = (TAPS + 3) / 4 * PLANES;
constexpr int STEPS = (HALF_STEPS + 1) / 2;

// The weights of a step are BN swizzled rows of K_STEP_BYTES. They are copied and addressed in vectors.
constexpr int K_STEP_BYTES = 32;
constexpr int VECTOR_BYTES = 16;
constexpr int STEP_VECTORS = BN * K_STEP_BYTES / VECTOR_BYTES;
constexpr int WEIGHT_VECTORS = STEPS * STEP_VECTORS;

using Sums = Fragments<SLABS, BN>;

// Where a tap lies in a plane, from its window's start. The taps that pad K have zero weights.
DEVICE constexpr int tap_offset(int tap) {
  return tap < TAPS ? tap / TAPS_X * DILATION_Y * PATCH_X + tap % TAPS_X * DILATION_X : 0;
}

struct Tile {
  idx image;
  idx tile_y;
  idx tile_x;
  // The first output pixel.
  idx y;
  idx x;

  DEVICE Tile(const Args& a, idx number) {
    idx rest = quotient(BACKWARD ? a.tiles() - 1 - number : number, a.column_tiles());
    tile_x = take_digit(rest, a.tiles_x());
    tile_y = take_digit(rest, a.tiles_y());
    image = rest;
    x = tile_x * ADVANCE_X - a.lead_x();
    y = tile_y * ADVANCE_Y - a.lead_y();
  }
};

// A patch in registers, on its way from the image to shared memory.
struct Patch {
  static constexpr int PASSES = (PIXELS + THREADS - 1) / THREADS;
  Input values[PASSES][CHANNELS];

  DEVICE void fetch(const Args& a, const Tile& tile) {
    const idx top = tile.y * STRIDE_Y - a.pad_y();
    const idx left = tile.x * STRIDE_X - a.pad_x();
    UNROLL for (int i = 0; i < PASSES; i++) {
      const int pixel = i * THREADS + threadIdx.x;
      const idx y = top + pixel / PATCH_X;
      const idx x = left + pixel % PATCH_X;
      const Input* at = a.input + (tile.image * a.image_stride() + y * a.stride_y() + x * a.stride_x());
      const bool inside = pixel < PIXELS && y >= 0 && y < a.in_y() && x >= 0 && x < a.in_x();
      UNROLL for (int c = 0; c < CHANNELS; c++) values[i][c] = inside ? at[c * a.channel_stride()] : Input{};
    }
  }

  DEVICE void store(u32* patch) const {
    UNROLL for (int i = 0; i < PASSES; i++) {
      float wide[4] = {};
      UNROLL for (int c = 0; c < CHANNELS; c++) wide[c] = widen(values[i][c]);
      const int pixel = i * THREADS + threadIdx.x;
      if (pixel < PIXELS) {
        UNROLL for (int p = 0; p < PLANES; p++)
          patch[p * PLANE_WORDS + pixel] = narrow_pair<Operand>(wide[2 * p], wide[2 * p + 1]);
      }
    }
  }
};

// Reads one step of A. `windows` has the start of the window of each of this thread's rows.
DEVICE void gather(u32 (&left)[SLABS][4], const u32* (&windows)[2 * SLABS], int step) {
  const int in_quad = threadIdx.x % 4;
  UNROLL for (int half = 0; half < 2; half++) {
    const int half_step = 2 * step + half;
    const int tap = half_step / PLANES * 4;
    const int plane = half_step % PLANES;
    // This is `tap_offset(tap + in_quad)` as a choice among constants, which needs no division.
    const int offset = in_quad < 2 ? (in_quad ? tap_offset(tap + 1) : tap_offset(tap))
                                   : (in_quad == 2 ? tap_offset(tap + 2) : tap_offset(tap + 3));
    UNROLL for (int r = 0; r < 2 * SLABS; r++) left[r / 2][2 * half + r % 2] = windows[r][plane * PLANE_WORDS + offset];
  }
}

#ifdef WGMMA
// The registers of A stay busy until their products end, so they come a few steps at a time.
DEVICE void multiply(Sums& sums, const u32* (&windows)[2 * SLABS], u32 weights) {
  constexpr int WGMMAS_PER_GROUP = 8;
  constexpr int GROUPS = (STEPS * SLABS + WGMMAS_PER_GROUP - 1) / WGMMAS_PER_GROUP;
  constexpr int AT_ONCE = (STEPS + GROUPS - 1) / GROUPS;
  const u64 right = descriptor<K_STEP_BYTES>(weights, 8 * K_STEP_BYTES);
  UNROLL for (int first = 0; first < STEPS; first += AT_ONCE) {
    u32 left[AT_ONCE][SLABS][4];
    UNROLL for (int i = 0; i < AT_ONCE && first + i < STEPS; i++) gather(left[i], windows, first + i);
    UNROLL for (int i = 0; i < AT_ONCE && first + i < STEPS; i++) pin(left[i]);
    pin(sums.sums);
    wgmma_fence();
    UNROLL for (int i = 0; i < AT_ONCE && first + i < STEPS; i++) {
      UNROLL for (int slab = 0; slab < SLABS; slab++)
        wgmma(sums.sums[slab], left[i][slab], right + (first + i) * STEP_VECTORS);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums.sums);
  }
}
#else
DEVICE void multiply(Sums& sums, const u32* (&windows)[2 * SLABS], u32 weights) {
  // Each lane gives ldmatrix the address of half a row of B. The swizzle swaps the halves every four rows.
  const int lane = threadIdx.x % WARP_SIZE;
  const int row = lane % 8 + lane / 16 * 8;
  const int half_of_row = (lane / 8 ^ row / 4) % 2;
  const u32 own = weights + row * K_STEP_BYTES + half_of_row * VECTOR_BYTES;
  UNROLL for (int step = 0; step < STEPS; step++) {
    u32 left[SLABS][4];
    u32 right[4];
    gather(left, windows, step);
    UNROLL for (int n = 0; n < BN; n += 16) {
      load_matrices(right, own + (step * BN + n) * K_STEP_BYTES);
      UNROLL for (int slab = 0; slab < SLABS; slab++) {
        mma<Operand>(sums.sums[slab] + n / 2, left[slab], right[0], right[1]);
        mma<Operand>(sums.sums[slab] + n / 2 + 4, left[slab], right[2], right[3]);
      }
    }
  }
}
#endif

#ifdef CHAINED
namespace next {
// Where a result of the convolution lies in shared memory. The swizzle avoids bank conflicts, both for the writes
// of neighbouring pixels and for the reads of every second one.
DEVICE Link* result_at(char* results, int pixel, int column) {
  const int offset = (pixel * BN + column) * sizeof(Link);
  return reinterpret_cast<Link*>(results + (offset ^ (offset >> 1 & 64)));
}

// The max pool of one tile's results, and its epilogue.
DEVICE void pool(const Args& a, char* results, const Tile& tile, idx first_column) {
  constexpr int RUNS = BN / V;
#pragma unroll 1
  for (int item = threadIdx.x; item < POOLED_Y * POOLED_X * RUNS; item += THREADS) {
    const int column = item % RUNS * V;
    const int x = item / RUNS % POOLED_X;
    const int y = item / RUNS / POOLED_X;
    const auto tap = [&](int k) {
      const int pixel = (y * STRIDE_Y + k / SIZE_X) * TILE_X + x * STRIDE_X + k % SIZE_X;
      return load<V, V>(result_at(results, pixel, column), 1, V);
    };
    const idx out_y = tile.tile_y * POOLED_Y + y;
    const idx out_x = tile.tile_x * POOLED_X + x;
    const idx channel = first_column + column;
    const int count = out_y < a.out_y() && out_x < a.out_x() ? least<idx>(V, a.channels() - channel) : 0;
    const Place place = locate(a, tile.image, 0, out_y, out_x, channel, count);
    const Tail::Operands operands = Tail::load(a, place);
    Maxima<Link, V> maxima;
    UNROLL for (int k = 0; k < SIZE_Y * SIZE_X; k++) maxima.take(tap(k));
    Result values[V];
    UNROLL for (int l = 0; l < V; l++) values[l] = maxima[l];
    Tail::finish(a, place, operands, values);
  }
}
}  // namespace next
#endif

DEVICE void run(const Args& a) {
  extern __shared__ __align__(256) uint4 weights[];
  u32* const patch = reinterpret_cast<u32*>(weights + WEIGHT_VECTORS);
  [[maybe_unused]] char* const results = reinterpret_cast<char*>(patch + PLANES * PLANE_WORDS);
  let_dependents_start();
  // The grid is a multiple of the column tiles, so a block keeps its columns and their weights.
  idx own = blockIdx.x;
  const idx column_tile = own - quotient(own, a.column_tiles()) * a.column_tiles();
  const idx column = column_tile * BN;
  for (int i = threadIdx.x; i < WEIGHT_VECTORS; i += THREADS) {
    constexpr int WIDTH = VECTOR_BYTES / sizeof(Operand);
    const Operand* const from = a.weights + (column_tile * WEIGHT_VECTORS + i) * WIDTH;
    copy_to_shared<WIDTH>(reinterpret_cast<Operand*>(weights + i), from, true);
  }
  commit_copies();
  wait_for_inputs();
  Patch coming;
  coming.fetch(a, Tile(a, own));
  await_copies<0>();
#ifdef WGMMA
  publish_to_tensor_cores();
#endif
#pragma unroll 1
  while (own < a.tiles()) {
    const Tile tile(a, own);
    coming.store(patch);
    __syncthreads();
    own += gridDim.x;
    if (own < a.tiles()) coming.fetch(a, Tile(a, own));
#pragma unroll 1
    for (int first = 0; first < ROWS; first += THREADS / WARP_SIZE * SLABS * SLAB_ROWS) {
      const int own_first = first + threadIdx.x / WARP_SIZE * SLABS * SLAB_ROWS + threadIdx.x % WARP_SIZE / 4;
      // This thread's rows lie eight apart.
      idx rows[2 * SLABS];
      const u32* windows[2 * SLABS];
      UNROLL for (int r = 0; r < 2 * SLABS; r++) {
        const int pixel = least(own_first + 8 * r, ROWS - 1);
        const idx y = tile.y + pixel / TILE_X;
        const idx x = tile.x + pixel % TILE_X;
        windows[r] = patch + pixel / TILE_X * STRIDE_Y * PATCH_X + pixel % TILE_X * STRIDE_X;
        const bool inside = own_first + 8 * r < ROWS && y >= 0 && y < a.out_y() && x >= 0 && x < a.out_x();
        rows[r] = inside ? (tile.image * a.out_y() + y) * a.out_x() + x : a.rows();
      }
      Sums sums;
      sums.start(a.bias, column, true);
      multiply(sums, windows, shared_address(weights));
      Sums::Operands operands;
#ifdef CHAINED
      const auto keep_for_pool = [&](int r, int run, const Place&, const auto& values) {
        const int pixel = own_first + 8 * r;
        if (pixel < ROWS) {
          next::Link* const to = next::result_at(results, pixel, Sums::column(0, run));
          // A pixel outside the image is the pool's padding.
          store<V>(to, 1, V, rows[r] < a.rows() ? values : lowest_lanes<next::Link, V>());
        }
      };
      sums.each_result<false>(a, 0, rows, column, operands, Sums::columns_in_memory(a, 0, column), keep_for_pool);
#else
      sums.finish<false>(a, 0, rows, column, operands);
#endif
    }
    __syncthreads();
#ifdef CHAINED
    next::pool(reinterpret_cast<const next::Args&>(a), results, tile, column);
#endif
  }
}
