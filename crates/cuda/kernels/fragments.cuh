// The accumulators of a matrix product and their way out, for every kernel family.
//
// Tensor cores give a thread columns 2q and 2q + 1 of each eight, where q is its place in a quad, for
// two rows that lie eight apart. The rows of B are permuted so that these are V neighbouring columns
// of the result. The epilogue then loads and stores wide, straight from registers.

// The column of the result that row `slot` of a B tile holds.
DEVICE int column_in_slot(int slot) { return slot / (4 * V) * (4 * V) + slot % 8 / 2 * V + slot % (4 * V) / 8 * 2 + slot % 2; }

// SLABS slabs of 16 rows per warp, by COLUMNS columns.
template <int SLABS, int COLUMNS> struct Fragments {
  static constexpr int RUNS = COLUMNS / (4 * V);
  // In a gated product, a run's second half lies this many runs after it. Only first halves have results.
  static constexpr int GATE_RUNS = GATE_COLUMNS / (4 * V);
  Sum sums[SLABS][COLUMNS / 2];

  static DEVICE constexpr bool has_results(int run) { return GATE_RUNS == 0 || run / greatest(GATE_RUNS, 1) % 2 == 0; }

  struct Operands { Tail::Operands of[2 * SLABS][RUNS]; };

  // Says which runs of columns a block finishes. Only one that shares its tile leaves some out.
  struct AllRuns {
    DEVICE bool operator()(int) const { return true; }
  };

  static DEVICE idx column(idx first, int run) { return first + run * 4 * V + threadIdx.x % 4 * V; }

  // `row` counts this thread's rows, two to a slab.
  DEVICE Sum& at(int row, int run, int lane) { return sums[row / 2][2 * V * run + lane / 2 * 4 + row % 2 * 2 + lane % 2]; }

  // The bias is padded to whole tiles. Integer sums get theirs in the epilogue.
  DEVICE void start(const float* bias, idx first_column, bool with_bias) {
    UNROLL for (int run = 0; run < RUNS; run++) {
      const auto values = load<V, least(V, 4)>(bias + column(first_column, run), 1, with_bias && same_type<Sum, float> ? V : 0);
      UNROLL for (int row = 0; row < 2 * SLABS; row++) UNROLL for (int l = 0; l < V; l++) at(row, run, l) = values[l];
    }
  }

  template <class Owns>
  static DEVICE void load_row(const Args& a, idx batch, idx row, idx first_column, Tail::Operands (&operands)[RUNS], Owns owns) {
    UNROLL for (int run = 0; run < RUNS; run++) {
      if (has_results(run) && owns(run)) operands[run] = Tail::load(a, locate(a, batch, row, column(first_column, run)));
    }
  }

  // A row past the last stands for none.
  template <class Owns = AllRuns>
  static DEVICE void load_operands(const Args& a, idx batch, const idx (&rows)[2 * SLABS], idx first_column, Operands& operands,
                                   Owns owns = {}) {
    UNROLL for (int row = 0; row < 2 * SLABS; row++) load_row(a, batch, rows[row], first_column, operands.of[row], owns);
  }

  // Calls `visit(row, run, place, results)` after the epilogue. `columns_of(run)` gives a run's `Tail::Columns`.
  template <bool LOADED, class Columns, class Visit, class Owns = AllRuns>
  DEVICE void each_result(const Args& a, idx batch, const idx (&rows)[2 * SLABS], idx first_column, Operands& operands,
                          Columns columns_of, Visit visit, Owns owns = {}) {
    const auto place_of = [&](int row, int run) { return locate(a, batch, rows[row], column(first_column, run)); };
    const auto compute = [&](int row, int run, const Tail::Columns& columns) {
      constexpr int HALVES = GATE_RUNS ? 2 : 1;
      float values[HALVES * V];
      UNROLL for (int l = 0; l < HALVES * V; l++) values[l] = at(row, run + l / V * GATE_RUNS, l % V);
      visit(row, run, place_of(row, run), Tail::compute(a, place_of(row, run), operands.of[row][run], values, columns));
    };
    if constexpr (Tail::HAS_COLUMNS) {
      UNROLL for (int run = 0; run < RUNS; run++) {
        if (!has_results(run) || !owns(run)) continue;
        if constexpr (!LOADED) {
          UNROLL for (int row = 0; row < 2 * SLABS; row++) operands.of[row][run] = Tail::load(a, place_of(row, run));
        }
        const Tail::Columns columns = columns_of(run);
        UNROLL for (int row = 0; row < 2 * SLABS; row++) compute(row, run, columns);
      }
    } else {
      UNROLL for (int row = 0; row < 2 * SLABS; row++) {
        if constexpr (!LOADED) load_row(a, batch, rows[row], first_column, operands.of[row], owns);
        UNROLL for (int run = 0; run < RUNS; run++) {
          if (has_results(run) && owns(run)) compute(row, run, {});
        }
      }
    }
  }

  static DEVICE auto columns_in_memory(const Args& a, idx batch, idx first_column) {
    return [&a, batch, first_column](int run) { return Tail::load_columns(a, locate(a, batch, 0, column(first_column, run))); };
  }

  template <bool LOADED, class Columns, class Owns = AllRuns>
  DEVICE void finish(const Args& a, idx batch, const idx (&rows)[2 * SLABS], idx first_column, Operands& operands,
                     Columns columns_of, Owns owns = {}) {
    const auto store = [&](int, int, const Place& place, const auto& results) { Tail::store(a, place, results); };
    each_result<LOADED>(a, batch, rows, first_column, operands, columns_of, store, owns);
  }

  template <bool LOADED> DEVICE void finish(const Args& a, idx batch, const idx (&rows)[2 * SLABS], idx first_column, Operands& operands) {
    finish<LOADED>(a, batch, rows, first_column, operands, columns_in_memory(a, batch, first_column));
  }
};
