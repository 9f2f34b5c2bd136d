// Merges the states of all warps that share 16 queries, in a block or in a cluster of CLUSTER blocks, and stores the
// result. Every thread takes part, since with so few queries the merge is much of the layer's time.

// One query's row of a warp's state in shared memory: the sums, the peak and the total.
constexpr int STATE_ROW = VALUE_COLUMNS + 4;
constexpr int PARTS = SPLIT * CLUSTER;
// An item is this many columns of one query. Its lanes each merge some of the parts, and then join theirs.
constexpr int ITEM_COLUMNS = 8;
constexpr int ITEM_LANES = least(PARTS, 8);
constexpr int OWN_PARTS = PARTS / ITEM_LANES;

DEVICE void store_rows(float* to, const State& state) {
  UNROLL for (int h = 0; h < 2; h++) {
    float* const row = to + (threadIdx.x % WARP_SIZE / 4 + 8 * h) * STATE_ROW;
    UNROLL for (int j = 0; j < VALUE_COLUMNS / 8; j++)
      store<2>(row + 8 * j + quad_column(), 1, 2, pack<float, 2>({state.sums[4 * j + 2 * h], state.sums[4 * j + 2 * h + 1]}));
    const float total = across_quad(state.total[h], [](float x, float y) { return x + y; });
    if (quad_column() == 0) store<2>(row + VALUE_COLUMNS, 1, 2, pack<float, 2>({state.peak[h], total}));
  }
}

template <class Join> DEVICE float across_item(float x, Join join) {
  UNROLL for (int distance = 1; distance < ITEM_LANES; distance *= 2) x = join(x, __shfl_xor_sync(ALL_LANES, x, distance));
  return x;
}

// `query.row` is the tile's first.
DEVICE void merge_item(const Args& a, const float* states, const Query& query, int row, int column, bool exists) {
  const int lane = threadIdx.x % ITEM_LANES;
  Lanes<float, ITEM_COLUMNS> sums[OWN_PARTS];
  Lanes<float, 2> peak_and_total[OWN_PARTS];
  float top = -infinity();
  UNROLL for (int i = 0; i < OWN_PARTS; i++) {
    const int part = lane * OWN_PARTS + i;
    const float* from = states + (part % SPLIT * QUERIES + row) * STATE_ROW;
    if constexpr (CLUSTER > 1) from = in_cluster(from, part / SPLIT);
    sums[i] = load<ITEM_COLUMNS, 4>(from + column, 1, ITEM_COLUMNS);
    peak_and_total[i] = load<2, 2>(from + VALUE_COLUMNS, 1, 2);
    top = fmaxf(top, peak_and_total[i][0]);
  }
  top = across_item(top, [](float x, float y) { return fmaxf(x, y); });
  const float shift = top == -infinity() ? 0 : top;
  float values[ITEM_COLUMNS] = {};
  float total = 0;
  UNROLL for (int i = 0; i < OWN_PARTS; i++) {
    const float factor = quick_exp2((peak_and_total[i][0] - shift) * LOG2_E);
    total += factor * peak_and_total[i][1];
    UNROLL for (int l = 0; l < ITEM_COLUMNS; l++) values[l] += factor * sums[i][l];
  }
  const auto add = [](float x, float y) { return x + y; };
  total = across_item(total, add);
  UNROLL for (int l = 0; l < ITEM_COLUMNS; l++) values[l] = across_item(values[l], add);

  const float factor = 1 / total;
  UNROLL for (int first = 0; first < ITEM_COLUMNS; first += V) {
    float run[V];
    UNROLL for (int l = 0; l < V; l++) run[l] = is_blank(a, total) ? 0 : values[first + l] * factor;
    const bool stores = exists && lane == 0 && column + first < VALUE_WIDTH;
    store_run(a, Place{{query.batch, query.head, query.row + row, column + first}, stores ? V : 0}, pack<Output>(run));
  }
}

DEVICE void merge_and_finish(const Args& a, const State& state, float* states, const Query& query) {
  __syncthreads();
  store_rows(states + threadIdx.x / WARP_SIZE * QUERIES * STATE_ROW, state);
  if constexpr (CLUSTER > 1) meet_cluster();
  else __syncthreads();
  constexpr int ROW_ITEMS = (VALUE_WIDTH + ITEM_COLUMNS - 1) / ITEM_COLUMNS;
  constexpr int WARP_ITEMS = WARP_SIZE / ITEM_LANES;
  const int items = least<idx>(a.queries() - query.row, QUERIES) * ROW_ITEMS;
  const int warp = threadIdx.x / WARP_SIZE * CLUSTER + blockIdx.z;
#pragma unroll 1
  for (int first = warp * WARP_ITEMS; first < items; first += PARTS * WARP_ITEMS) {
    const int item = first + threadIdx.x % WARP_SIZE / ITEM_LANES;
    const int own = least(item, items - 1);
    merge_item(a, states, query, own / ROW_ITEMS, own % ROW_ITEMS * ITEM_COLUMNS, item < items);
  }
  // A block's shared memory must last while the others read it. They need not wait for its stores.
  if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
