// How the operands of `tiled.cuh` get into shared memory.

constexpr int BK = ROW_BYTES / sizeof(Operand);

// Where a byte of a row lies in a tile. Pieces of 16 bytes change places, so that eight rows fall in different banks.
DEVICE int swizzled(int row, int byte) {
  const int turn = ROW_BYTES == 64 ? row / 2 % 4 : row % 8;
  return row * ROW_BYTES + (byte ^ turn * 16);
}

// One thread's part of ROWS rows, in pieces of W elements. Neighbouring threads take neighbouring pieces of a row, or
// with ACROSS the same piece of neighbouring rows.
template <int ROWS, int W, bool ACROSS> struct Share {
  static constexpr int PIECES = BK / W;
  static constexpr int PER_ROW = ACROSS ? greatest(THREADS / ROWS, 1) : least(PIECES, THREADS);
  static constexpr int AT_ONCE = THREADS / PER_ROW;
  static constexpr int PASSES = (ROWS + AT_ONCE - 1) / AT_ONCE;
  static constexpr int TURNS = (PIECES + PER_ROW - 1) / PER_ROW;
  static constexpr int COUNT = TURNS * PASSES;

  static DEVICE int slot(int pass) { return pass * AT_ONCE + (ACROSS ? threadIdx.x % AT_ONCE : threadIdx.x / PER_ROW); }
  static DEVICE int member() { return ACROSS ? threadIdx.x / AT_ONCE : threadIdx.x % PER_ROW; }

  // Calls `visit(number, pass, first element, place in the tile)` for each piece.
  template <class Visit> static DEVICE void each_piece(char* tile, Visit visit) {
    UNROLL for (int number = 0; number < COUNT; number++) {
      const int piece = member() + number / PASSES * PER_ROW;
      const int pass = number % PASSES;
      if ((PIECES % PER_ROW && piece >= PIECES) || (ROWS % AT_ONCE && slot(pass) >= ROWS)) continue;
      visit(number, pass, piece * W, reinterpret_cast<Operand*>(tile + swizzled(slot(pass), piece * W * sizeof(Operand))));
    }
  }
};

// One of `count` even parts of a step's loads. It takes no branch to leave out one that is not wanted.
struct Portion {
  int number = 0;
  int count = 1;
  bool is_wanted = true;
};

// Loads TILES tiles of ROWS rows, whose elements lie `a.tap_pitch()` apart along K.
template <class From, int ROWS, bool PERMUTED, int TILES = 1> struct Loader {
  static constexpr int W = From::WIDTH;
  using Own = Share<ROWS, W, From::ACROSS>;
  using Stored = typename From::Stored;
  // What cp.async cannot copy waits in registers while the step before it is multiplied.
  static constexpr bool DIRECT = copies_directly<W, Operand, Stored>;
  typename From::Row rows[Own::PASSES];
  Lanes<Stored, W> waiting[TILES][DIRECT ? 1 : Own::COUNT];

  DEVICE Loader(const Args& a, idx batch, idx first) {
    UNROLL for (int pass = 0; pass < Own::PASSES; pass++)
      rows[pass] = From::row(a, batch, first + (PERMUTED ? column_in_slot(Own::slot(pass)) : Own::slot(pass)));
  }

  DEVICE void start(const Args& a, char* tiles, idx step, Portion portion = {}) {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      Own::each_piece(tiles + tile * ROWS * ROW_BYTES, [&](int number, int pass, int k, Operand* to) {
        if ((tile * Own::COUNT + number) * portion.count / (TILES * Own::COUNT) != portion.number) return;
        bool inside;
        const Stored* from = From::base(a) + From::element(a, rows[pass], step * BK + k + tile * a.tap_pitch(), inside);
        if constexpr (DIRECT) copy_to_shared<W>(to, from, inside, portion.is_wanted);
        else waiting[tile][number] = load_for_shared<W>(from, inside);
      });
    }
  }

  DEVICE void finish(char* tiles) const {
    UNROLL for (int tile = 0; tile < (DIRECT ? 0 : TILES); tile++) {
      const auto put = [&](int number, int, int, Operand* to) { store_converted(to, waiting[tile][number]); };
      if constexpr (!DIRECT) Own::each_piece(tiles + tile * ROWS * ROW_BYTES, put);
    }
  }
};

#ifdef HAS_PROLOGUE
// Makes ROWS rows of A with the map in `namespace next`, on their way through the registers.
template <int ROWS> struct InputLoader {
  static constexpr int W = 16 / sizeof(Operand);
  static constexpr bool DIRECT = false;
  using Own = Share<ROWS, W, false>;
  // So all of a thread's pieces have the same channels.
  static_assert(Own::TURNS == 1);
  const next::Args& a;
  next::Place rows[Own::PASSES];
  idx k;
  next::Tail::Operands operands[Own::PASSES];
  next::Tail::Columns by_channel;

  DEVICE InputLoader(const Args& all, idx, idx first) : a(reinterpret_cast<const next::Args&>(all)) {
    UNROLL for (int pass = 0; pass < Own::PASSES; pass++) rows[pass] = next::locate_row(a, first + Own::slot(pass));
  }

  DEVICE void start(const Args&, char* tile, idx step, Portion = {}) {
    k = step * BK + Own::member() * W;
    Own::each_piece(tile, [&](int, int pass, int, Operand*) { operands[pass] = next::Tail::load(a, next::locate(a, rows[pass], k)); });
    by_channel = next::Tail::load_columns(a, next::locate_channels(a, k));
  }

  DEVICE void finish(char* tile) const {
    Own::each_piece(tile, [&](int, int pass, int, Operand* to) {
      const next::Place place = next::locate(a, rows[pass], k);
      const auto made = next::Tail::compute(a, place, operands[pass], {}, by_channel);
      // Padding is zero after the map, not before it.
      store<W>(to, 1, W, place.count > 0 ? made : Lanes<Operand, W>{});
    });
  }
};
#else
template <int ROWS> using InputLoader = Loader<A, ROWS, false>;
#endif
