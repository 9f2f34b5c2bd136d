// Products of few rows, and products with 4- or 8-bit weights. The first weights are on their way while the kernel
// before this one still runs.

#include "skinny_tile.cuh"

struct NeighbouringRows {
  idx first;

  DEVICE idx at(int place) const { return first + place; }
  DEVICE idx own(int tile) const { return first + idx(threadIdx.x % WARP_SIZE / 4) + 8 * tile; }
  DEVICE bool has_own(const Args& a, int tile) const { return own(tile) < a.rows(); }
  DEVICE idx own_start(const Args& a, int tile) const { return own(tile) * a.input_stride(); }
};

DEVICE void run(const Args& a) {
  let_dependents_start();
  idx rest = block_in_order();
  // Neighbouring blocks share their weights, so that all but one find them in L2.
  const NeighbouringRows rows{take_digit(rest, a.row_tiles()) * ROWS};
  multiply_tile(a, rows, 0, rest * COLUMNS);
}
