// A product whose rows each choose a matrix of a stack, as in a mixture of experts.
//
// A block takes up to ROWS rows that chose alike, so it reads one matrix. The grid has enough blocks for any choices,
// and those that find no rows end at once. Up to a warp's worth of rows are grouped here, and more by `group_rows.cuh`.
// A row's sums do not depend on its place in a tile.

#include "skinny_tile.cuh"
#include "routes.cuh"

constexpr idx NONE = -1;

struct ListedRows {
  // In shared memory.
  const int* list;
  idx own_starts[TILES];

  DEVICE ListedRows(const Args& a, const int* rows) : list(rows) {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      const idx row = rows[8 * tile + threadIdx.x % WARP_SIZE / 4];
      idx token = row;
      const idx slot = take_digit(token, a.slots());
      own_starts[tile] = row < a.rows() ? token * a.token_stride() + slot * a.slot_stride() : NONE;
    }
  }

  DEVICE idx at(int place) const { return list[place]; }
  DEVICE bool has_own(const Args&, int tile) const { return own_starts[tile] != NONE; }
  DEVICE idx own_start(const Args&, int tile) const { return own_starts[tile]; }
};

// Both of these list the rows of a tile and give their matrix, or NONE to every thread if the tile is empty.
DEVICE idx read_group(const Args& a, idx tile, int* list) {
  const int* const rows = a.tiles + tile * ROWS;
  if (threadIdx.x < ROWS) list[threadIdx.x] = rows[threadIdx.x];
  return rows[0] < a.rows() ? choice_of(a, rows[0]) : NONE;
}

// There is a tile for each row. Of the rows that chose alike, every ROWS-th takes itself and those that follow.
DEVICE idx find_group(const Args& a, int leader, int* list) {
  const int lane = threadIdx.x % WARP_SIZE;
  const int own_choice = lane < a.rows() ? choice_of(a, lane) : NONE;
  const int matrix = __shfl_sync(ALL_LANES, own_choice, leader);
  const u32 alike = __ballot_sync(ALL_LANES, own_choice == matrix);
  const auto rank_of = [&](int row) { return __popc(alike & ((1u << row) - 1)); };
  if (rank_of(leader) % ROWS != 0) return NONE;
  if (threadIdx.x < WARP_SIZE) {
    if (lane < ROWS) list[lane] = a.rows();
    __syncwarp();
    const int place = rank_of(lane) - rank_of(leader);
    if (own_choice == matrix && place >= 0 && place < ROWS) list[place] = lane;
  }
  return matrix;
}

DEVICE void run(const Args& a) {
  __shared__ int list[ROWS];
  let_dependents_start();
  idx rest = block_in_order();
  // Neighbouring blocks share their columns, so that the tiles of one matrix find its weights in L2.
  const idx tile = take_digit(rest, a.row_tiles());
  wait_for_inputs();
  const idx matrix = a.rows() > WARP_SIZE ? read_group(a, tile, list) : find_group(a, int(tile), list);
  if (matrix == NONE) return;
  __syncthreads();
  multiply_tile(a, ListedRows(a, list), matrix * a.columns(), rest * COLUMNS);
}
