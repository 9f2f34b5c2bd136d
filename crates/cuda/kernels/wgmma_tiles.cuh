// Which results a tile of `wgmma.cuh` holds, and which inputs and weights each of its steps loads.
//
// With VOLUME the image has three spatial axes. With GROUPED a tile's columns lie in one group of a convolution, and
// it reads that group's channels. With SHIFTED they lie in one phase of a transposed convolution, and its window moves
// to the taps that the phase uses. With PANELED the weights outgrow L2, so all rows of one panel of columns come before
// those of the next.

enum Mode { MATRIX, IM2COL, HALO, BATCHED };
constexpr int BK = ROW_BYTES / sizeof(Operand);
constexpr int TEAM = ALTERNATE ? 1 : GROUPS;  // the warpgroups that share a tile
constexpr int BM = TEAM * SLABS * 64;
constexpr int SLABS_Y = TEAM * SLABS / SLABS_X;
constexpr int SLAB_HEIGHT = 64 / SLAB_WIDTH;
constexpr int PATCH_X = SLAB_WIDTH * SLABS_X + (TAPS_X - 1) * DILATION_X;
constexpr int PATCH_Y = SLAB_HEIGHT * SLABS_Y + (TAPS_Y - 1) * DILATION_Y;

// How far apart the column tiles' weights lie. Before a second product, every column tile repeats the whole first one.
#ifdef HAS_SECOND_PRODUCT
constexpr int OWN_COLUMNS = 0;
#else
constexpr int OWN_COLUMNS = BN;
#endif

struct Tile {
  idx column_tile;
  idx group = 0;  // or the matrix of a batch
  idx column;  // in its group
  idx row;
  idx plane;  // the image and z together
  idx image;
  idx z = 0;
  idx y;
  idx x;

  DEVICE Tile(const Args& a, idx number) {
    idx rest = BACKWARD ? a.tiles() - 1 - number : number;
    if constexpr (PANELED) {
      const idx all_rows = quotient(a.tiles(), a.column_tiles());
      const idx first = quotient(rest, all_rows * a.panel_tiles()) * a.panel_tiles();
      rest -= first * all_rows;
      column_tile = first + take_digit(rest, least(a.panel_tiles(), a.column_tiles() - first));
    } else {
      column_tile = take_digit(rest, a.column_tiles());
    }
    column = column_tile * OWN_COLUMNS;
    if constexpr (GROUPED) {
      group = column_tile;
      column = take_digit(group, a.group_tiles()) * BN;
    }
    row = rest * BM;
    if constexpr (MODE == BATCHED) {
      row = take_digit(rest, quotient(a.rows() + BM - 1, BM)) * BM;
      group = rest;
    }
    if constexpr (MODE == HALO) {
      x = take_digit(rest, a.tiles_x()) * SLAB_WIDTH * SLABS_X;
      y = take_digit(rest, a.tiles_y()) * SLAB_HEIGHT * SLABS_Y;
    } else if constexpr (MODE == IM2COL) {
      rest = row;
      x = take_digit(rest, a.out_x());
      y = take_digit(rest, a.out_y());
    }
    plane = rest;
    if constexpr (VOLUME) z = take_digit(rest, a.out_z());
    image = rest;
  }

  // The row of the product that is row `r` of slab `slab`. One past the last stands for none.
  DEVICE idx row_at(const Args& a, int slab, int r) const {
    if constexpr (MODE != HALO) return row + slab * 64 + r;
    const idx own_x = x + slab % SLABS_X * SLAB_WIDTH + r % SLAB_WIDTH;
    const idx own_y = y + slab / SLABS_X * SLAB_HEIGHT + r / SLAB_WIDTH;
    return own_x < a.out_x() && own_y < a.out_y() ? (plane * a.out_y() + own_y) * a.out_x() + own_x : a.rows();
  }
};

// Where a step reads: a block of channels, under one tap in IM2COL mode and under one plane of taps in HALO mode.
struct Step {
  static constexpr bool WALKS_TAPS = MODE == IM2COL || (MODE == HALO && VOLUME);
  int block;
  int tap = 0;  // counts steps, so in HALO mode planes
  int tap_x = 0;
  int tap_y = 0;
  int tap_z = 0;

  DEVICE Step(const Args& a, idx number) : block(number) {
    if constexpr (!WALKS_TAPS) return;
    block = take_digit(number, a.channel_blocks());
    tap = number;
    tap_x = take_digit(number, a.stepped_taps_x());
    tap_y = VOLUME ? take_digit(number, a.stepped_taps_y()) : number;
    if constexpr (VOLUME) tap_z = number;
  }

  DEVICE void advance(const Args& a) {
    block++;
    if (!WALKS_TAPS || block < a.channel_blocks()) return;
    block = 0;
    tap++;
    tap_x++;
    if (tap_x < a.stepped_taps_x()) return;
    tap_x = 0;
    tap_y++;
    if (!VOLUME || tap_y < a.stepped_taps_y()) return;
    tap_y = 0;
    tap_z++;
  }
};

// `shifts` has four bits for each of an axis's `phases`.
DEVICE int take_shift(idx& phase, idx phases, idx shifts) { return SHIFTED ? shifts >> 4 * take_digit(phase, phases) & 15 : 0; }

// A box of the tile's matrix in a batch of two axes. An operand repeats along an axis whose bit in MOVES is clear.
template <int MOVES> DEVICE void load_in_batch(const Args& a, u32 to, const TensorMap& map, u32 barrier, const Tile& tile, int x, int y) {
  idx outer = tile.group;
  const idx inner = take_digit(outer, a.inner_batch());
  load_box(to, map, barrier, x, y, MOVES & 1 ? inner : 0, MOVES & 2 ? outer : 0);
}

DEVICE void load_rows(const Args& a, u32 to, u32 barrier, const Tile& tile, const Step& step) {
  const int channel = tile.group * a.group_channels() + step.block * BK;
  // The first pixel's window, and this step's place in it.
  const int x = tile.x * a.stride_x() - a.pad_x();
  const int y = tile.y * a.stride_y() - a.pad_y();
  const int z = tile.z * a.stride_z() - a.pad_z();
  idx phase = SHIFTED ? quotient(tile.column, a.phase_columns()) : 0;
  const int dx = step.tap_x * a.dilation_x() + take_shift(phase, a.phases_x(), a.shifts_x());
  const int dy = step.tap_y * a.dilation_y() + take_shift(phase, a.phases_y(), a.shifts_y());
  const int dz = step.tap_z * a.dilation_z() + take_shift(phase, a.phases_z(), a.shifts_z());
  if constexpr (SPENDS_ROWS) load_spent_box(to, a.input, barrier, channel, tile.row);
  else if constexpr (MODE == MATRIX) load_box(to, a.input, barrier, channel, tile.row);
  else if constexpr (MODE == BATCHED) load_in_batch<A_MOVES>(a, to, a.input, barrier, tile, step.block * BK, tile.row);
  else if constexpr (MODE == HALO && VOLUME) load_box(to, a.input, barrier, channel, x + dx, y + dy, z + dz, tile.image);
  else if constexpr (MODE == HALO) load_box(to, a.input, barrier, channel, x + dx, y + dy, tile.image);
  else if constexpr (VOLUME) load_voxels(to, a.input, barrier, channel, x, y, z, tile.image, dx, dy, dz);
  else load_pixels(to, a.input, barrier, channel, x, y, tile.image, dx, dy);
}

DEVICE void load_weight_box(const Args& a, u32 to, u32 barrier, const Tile& tile, const Step& step) {
  const int slot = tile.group * a.group_slots() + tile.column;
  if constexpr (TRANSPOSED_B) {
    UNROLL for (int column = 0; column < BN; column += BK)
      load_in_batch<B_MOVES>(a, to + column * ROW_BYTES, a.weights, barrier, tile, tile.column + column, step.block * BK);
  } else if constexpr (MODE == BATCHED) {
    load_in_batch<B_MOVES>(a, to, a.weights, barrier, tile, step.block * BK, tile.column);
  } else {
    load_box(to, a.weights, barrier, step.block * BK, slot, step.tap * TAPS_X * TAPS_Y);
  }
}
