// A warpgroup's copy, in shared memory, of the epilogue's vectors for COUNT columns: scales, biases and slopes.
// In L1 they would not outlast the residuals that stream through it.

template <int COUNT> struct Staged {
  static constexpr int COLUMNS = COUNT;
  static constexpr int BYTES = COUNT / V * STAGED_PITCH;
  static_assert(!Tail::HAS_COLUMNS || sizeof(Tail::Columns) <= STAGED_PITCH);
  static constexpr int WARPGROUP_THREADS = 4 * WARP_SIZE;
  // A shared address.
  u32 start;

  DEVICE Tail::Columns& at(int run) const {
    return *static_cast<Tail::Columns*>(__cvta_shared_to_generic(start + run * STAGED_PITCH));
  }

  DEVICE void fill(const Args& a, idx batch, idx first_column, int warpgroup) const {
    if constexpr (Tail::HAS_COLUMNS) {
      warpgroup_sync(warpgroup);
      for (int run = threadIdx.x % WARPGROUP_THREADS; run < COUNT / V; run += WARPGROUP_THREADS)
        at(run) = Tail::load_columns(a, locate(a, batch, 0, first_column + run * V));
      warpgroup_sync(warpgroup);
    }
  }

  // This thread's vectors, as `Fragments` asks for them: the four threads of a quad have neighbouring runs.
  DEVICE Tail::Columns operator()(int run) const { return at(4 * run + threadIdx.x % 4); }
  DEVICE Staged from(int column) const { return {start + column / V * STAGED_PITCH}; }
};
