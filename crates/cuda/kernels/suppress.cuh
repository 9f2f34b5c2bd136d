// Greedy non-maximum suppression (NMS), with one block for each group of boxes, which come sorted best first.
//
// The boxes go by in chunks, with a thread for each box. A box is tested first against those kept so far, and then
// against each one that its own chunk keeps.
//
//   in0  the boxes [groups, length, 4]   in1  their labels   in2  the IoU threshold   out0  whether each is kept

struct Box {
  float low_x;
  float low_y;
  float high_x;
  float high_y;
  // A box with a negative label is never kept.
  i64 label;
};

constexpr int WARPS = THREADS / WARP_SIZE;

// No fused multiply-adds, so that a ratio at the threshold falls as it does on the host.
DEVICE float area(float width, float height) { return __fmul_rn(fmaxf(width, 0), fmaxf(height, 0)); }
DEVICE float area(const Box& box) { return area(box.high_x - box.low_x, box.high_y - box.low_y); }

DEVICE bool suppresses(const Box& p, const Box& q, float threshold) {
  const float overlap_x = fminf(p.high_x, q.high_x) - fmaxf(p.low_x, q.low_x);
  const float overlap_y = fminf(p.high_y, q.high_y) - fmaxf(p.low_y, q.low_y);
  const float intersection = area(overlap_x, overlap_y);
  const float both = area(p) + area(q);
  return p.label == q.label && intersection > 0 && intersection / (both - intersection) > threshold;
}

DEVICE void run(const Args& a) {
  __shared__ Box chunk[THREADS];
  // Rounds take turns with the two halves, so that one barrier a round is enough.
  __shared__ u32 alive_in_warp[2][WARPS];
  let_dependents_start();
  wait_for_inputs();
  const idx group_start = blockIdx.x * a.length();
  Box* const kept = reinterpret_cast<Box*>(a.scratch) + blockIdx.x * a.limit();
  const float threshold = *a.in2;
  idx kept_count = 0;
  for (idx first = 0; first < a.length(); first += THREADS) {
    const idx own = group_start + first + threadIdx.x;
    const bool inside = first + threadIdx.x < a.length();
    Box box{0, 0, 0, 0, -1};
    if (inside && kept_count < a.limit())
      box = {a.in0[4 * own], a.in0[4 * own + 1], a.in0[4 * own + 2], a.in0[4 * own + 3], a.in1[own]};
    __syncthreads();
    chunk[threadIdx.x] = box;
    bool is_alive = box.label >= 0;
    bool is_kept = false;
    for (idx i = 0; i < kept_count && is_alive; i++) is_alive = !suppresses(box, kept[i], threshold);

    // Each round keeps the chunk's first living box.
    for (; kept_count < a.limit(); kept_count++) {
      u32* const votes = alive_in_warp[kept_count % 2];
      const u32 vote = __ballot_sync(ALL_LANES, is_alive);
      if (threadIdx.x % WARP_SIZE == 0) votes[threadIdx.x / WARP_SIZE] = vote;
      __syncthreads();
      int warp = 0;
      while (warp < WARPS && !votes[warp]) warp++;
      if (warp == WARPS) break;
      const int best = warp * WARP_SIZE + __ffs(votes[warp]) - 1;
      if (best == threadIdx.x) {
        is_kept = true;
        kept[kept_count] = box;
      }
      is_alive = is_alive && !is_kept && !suppresses(box, chunk[best], threshold);
    }
    if (inside) a.out0[own] = is_kept;
  }
}
