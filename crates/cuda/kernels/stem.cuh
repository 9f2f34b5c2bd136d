// Convolutions of images with at most four channels, in any layout and float type, on tensor cores.
//
// A block copies the patch under its TILE_Y by TILE_X pixels to shared memory, in planes that hold two
// 16-bit channels of each pixel. Half a step of K is four taps of one plane, one for each thread of a
// quad, so each register of A is one read. The weights of a step are rows of 32 bytes, swizzled.
// Blocks are persistent, and load the next patch while they multiply. In a chain the results go to
// shared memory, and only their maximum pool is stored; such tiles overlap.

#include "fragments.cuh"
#include "mma.cuh"
#ifdef WGMMA
#include "hopper.cuh"
#endif

constexpr int PATCH_X = (TILE_X - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1;
constexpr int PATCH_Y = (TILE_Y - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1;
constexpr int PIXELS = PATCH_X * PATCH_Y, ROWS = TILE_X * TILE_Y;
constexpr int TAPS = TAPS_X * TAPS_Y, PLANES = (CHANNELS + 1) / 2, PLANE_WORDS = (PIXELS + 31) / 32 * 32;
constexpr int STEPS = ((TAPS + 3) / 4 * PLANES + 1) / 2, WEIGHT_WORDS = STEPS * BN * 2;
using Sums = Fragments<SLABS, BN>;

DEVICE constexpr int tap_offset(int tap) { return tap < TAPS ? tap / TAPS_X * DILATION_Y * PATCH_X + tap % TAPS_X * DILATION_X : 0; }

struct Tile {
  idx image, tile_y, tile_x, y, x;

  DEVICE Tile(const Args& a, idx own) : image(quotient(BACKWARD ? a.tiles() - 1 - own : own, a.column_tiles())) {
    tile_x = take_digit(image, a.tiles_x()), tile_y = take_digit(image, a.tiles_y());
    x = tile_x * ADVANCE_X - a.lead_x(), y = tile_y * ADVANCE_Y - a.lead_y();
  }
};

// A patch on its way from the image to shared memory.
struct Patch {
  static constexpr int PASSES = (PIXELS + THREADS - 1) / THREADS;
  Input values[PASSES][CHANNELS];

  DEVICE void fetch(const Args& a, const Tile& tile) {
    const idx top = tile.y * STRIDE_Y - a.pad_y(), left = tile.x * STRIDE_X - a.pad_x();
    UNROLL for (int i = 0; i < PASSES; i++) {
      const int pixel = i * THREADS + threadIdx.x;
      const idx y = top + pixel / PATCH_X, x = left + pixel % PATCH_X;
      const Input* at = a.input + (tile.image * a.image_stride() + y * a.stride_y() + x * a.stride_x());
      const bool inside = pixel < PIXELS && y >= 0 && y < a.in_y() && x >= 0 && x < a.in_x();
      UNROLL for (int c = 0; c < CHANNELS; c++) values[i][c] = inside ? at[c * a.channel_stride()] : Input{};
    }
  }

  DEVICE void store(u32* patch) const {
    UNROLL for (int i = 0; i < PASSES; i++) {
      float wide[4] = {};
      UNROLL for (int c = 0; c < CHANNELS; c++) wide[c] = widen(values[i][c]);
      if (const int pixel = i * THREADS + threadIdx.x; pixel < PIXELS)
        UNROLL for (int p = 0; p < PLANES; p++) patch[p * PLANE_WORDS + pixel] = narrow_pair<Operand>(wide[2 * p], wide[2 * p + 1]);
    }
  }
};

DEVICE void gather(u32 (&left)[SLABS][4], const u32* (&windows)[2 * SLABS], int step) {
  const int quad = threadIdx.x % 4;
  UNROLL for (int half = 0; half < 2; half++) {
    const int tap = (2 * step + half) / PLANES * 4, plane = (2 * step + half) % PLANES;
    const int offset = quad < 2 ? quad ? tap_offset(tap + 1) : tap_offset(tap) : quad == 2 ? tap_offset(tap + 2) : tap_offset(tap + 3);
    UNROLL for (int r = 0; r < 2 * SLABS; r++) left[r / 2][2 * half + r % 2] = windows[r][plane * PLANE_WORDS + offset];
  }
}

#ifdef WGMMA
// The registers of A stay busy until their products end, so they come a few steps at a time.
DEVICE void multiply(Sums& sums, const u32* (&windows)[2 * SLABS], u32 weights) {
  constexpr int GROUPS = (STEPS * SLABS + 7) / 8, AT_ONCE = (STEPS + GROUPS - 1) / GROUPS;
  const u64 right = descriptor<32>(weights, 256);
  UNROLL for (int first = 0; first < STEPS; first += AT_ONCE) {
    u32 left[AT_ONCE][SLABS][4];
    UNROLL for (int i = 0; i < AT_ONCE && first + i < STEPS; i++) gather(left[i], windows, first + i);
    UNROLL for (int i = 0; i < AT_ONCE && first + i < STEPS; i++) pin(left[i]);
    pin(sums.sums);
    wgmma_fence();
    UNROLL for (int i = 0; i < AT_ONCE && first + i < STEPS; i++) UNROLL for (int slab = 0; slab < SLABS; slab++)
      wgmma(sums.sums[slab], left[i][slab], right + (first + i) * BN * 2);
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums.sums);
  }
}
#else
DEVICE void multiply(Sums& sums, const u32* (&windows)[2 * SLABS], u32 weights) {
  const int lane = threadIdx.x % 32, slot = lane % 8 + lane / 16 * 8;
  const u32 own = weights + slot * 32 + (lane / 8 ^ slot / 4) % 2 * 16;
  UNROLL for (int step = 0; step < STEPS; step++) {
    u32 left[SLABS][4], right[4];
    gather(left, windows, step);
    UNROLL for (int n = 0; n < BN; n += 16) {
      load_matrices(right, own + (step * BN + n) * 32);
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
// The swizzle spreads both neighbouring pixels and every second one over all banks.
DEVICE Link* result_at(char* results, int pixel, int column) {
  const int offset = (pixel * BN + column) * sizeof(Link);
  return reinterpret_cast<Link*>(results + (offset ^ offset >> 1 & 64));
}

DEVICE void pool(const Args& a, char* results, const Tile& tile, idx first_column) {
#pragma unroll 1
  for (int item = threadIdx.x; item < POOLED_Y * POOLED_X * (BN / V); item += THREADS) {
    const int column = item % (BN / V) * V, x = item / (BN / V) % POOLED_X, y = item / (BN / V) / POOLED_X;
    const auto tap = [&](int k) {
      return load<V, V>(result_at(results, (y * STRIDE_Y + k / SIZE_X) * TILE_X + x * STRIDE_X + k % SIZE_X, column), 1, V);
    };
    const idx out_y = tile.tile_y * POOLED_Y + y, out_x = tile.tile_x * POOLED_X + x, channel = first_column + column;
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
  u32* const patch = reinterpret_cast<u32*>(weights + WEIGHT_WORDS);
  [[maybe_unused]] char* const results = reinterpret_cast<char*>(patch + PLANES * PLANE_WORDS);
  let_dependents_start();
  idx own = blockIdx.x;
  const idx column_tile = own - quotient(own, a.column_tiles()) * a.column_tiles(), column = column_tile * BN;
  for (int i = threadIdx.x; i < WEIGHT_WORDS; i += THREADS)
    copy_to_shared<8>(reinterpret_cast<Operand*>(weights + i), a.weights + (column_tile * WEIGHT_WORDS + i) * 8, true);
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
    if ((own += gridDim.x) < a.tiles()) coming.fetch(a, Tile(a, own));
#pragma unroll 1
    for (int first = 0; first < ROWS; first += THREADS / 32 * SLABS * 16) {
      const int own_first = first + threadIdx.x / 32 * SLABS * 16 + threadIdx.x % 32 / 4;
      idx rows[2 * SLABS];
      const u32* windows[2 * SLABS];
      UNROLL for (int r = 0; r < 2 * SLABS; r++) {
        const int pixel = least(own_first + 8 * r, ROWS - 1);
        const idx y = tile.y + pixel / TILE_X, x = tile.x + pixel % TILE_X;
        windows[r] = patch + pixel / TILE_X * STRIDE_Y * PATCH_X + pixel % TILE_X * STRIDE_X;
        const bool inside = own_first + 8 * r < ROWS && y >= 0 && y < a.out_y() && x >= 0 && x < a.out_x();
        rows[r] = inside ? (tile.image * a.out_y() + y) * a.out_x() + x : a.rows();
      }
      Sums sums;
      sums.start(a.bias, column, true);
      multiply(sums, windows, shared_address(weights));
      Sums::Operands operands;
#ifdef CHAINED
      sums.each_result<false>(a, 0, rows, column, operands, Sums::columns_in_memory(a, 0, column), [&](int r, int run, const Place&, const auto& values) {
        if (const int pixel = own_first + 8 * r; pixel < ROWS)
          store<V>(next::result_at(results, pixel, Sums::column(0, run)), 1, V, rows[r] < a.rows() ? values : lowest_lanes<next::Link, V>());
      });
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
