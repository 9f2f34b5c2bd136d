// Greedy non-maximum suppression, with one block for each group. The boxes go by in chunks, a thread
// each: first against those kept so far, then against each one that the chunk itself keeps.

struct Box {
  float low_x, low_y, high_x, high_y;
  i64 label;
};

// No fused multiply-adds, so that a ratio at the threshold falls as it does on the host.
DEVICE float area(float width, float height) { return __fmul_rn(fmaxf(width, 0), fmaxf(height, 0)); }

DEVICE bool suppresses(const Box& p, const Box& q, float threshold) {
  const float shared = area(fminf(p.high_x, q.high_x) - fmaxf(p.low_x, q.low_x), fminf(p.high_y, q.high_y) - fmaxf(p.low_y, q.low_y));
  const float both = area(p.high_x - p.low_x, p.high_y - p.low_y) + area(q.high_x - q.low_x, q.high_y - q.low_y);
  return p.label == q.label && shared > 0 && shared / (both - shared) > threshold;
}

DEVICE void run(const Args& a) {
  __shared__ Box chunk[THREADS];
  __shared__ u32 alive_in_warp[2][THREADS / 32];
  let_dependents_start();
  wait_for_inputs();
  const idx base = blockIdx.x * a.length();
  Box* const kept = reinterpret_cast<Box*>(a.scratch) + blockIdx.x * a.limit();
  const float threshold = *a.in2;
  idx count = 0;
  for (idx first = 0; first < a.length(); first += THREADS) {
    const idx own = base + first + threadIdx.x;
    const bool inside = first + threadIdx.x < a.length();
    Box box{0, 0, 0, 0, -1};
    if (inside && count < a.limit()) box = {a.in0[4 * own], a.in0[4 * own + 1], a.in0[4 * own + 2], a.in0[4 * own + 3], a.in1[own]};
    __syncthreads();
    chunk[threadIdx.x] = box;
    bool alive = box.label >= 0, keeps = false;
    for (idx i = 0; i < count && alive; i++) alive = !suppresses(box, kept[i], threshold);
    for (; count < a.limit(); count++) {
      u32* const votes = alive_in_warp[count % 2];
      const u32 vote = __ballot_sync(~0u, alive);
      if (threadIdx.x % 32 == 0) votes[threadIdx.x / 32] = vote;
      __syncthreads();
      int warp = 0;
      while (warp < THREADS / 32 && !votes[warp]) warp++;
      if (warp == THREADS / 32) break;
      const int best = warp * 32 + __ffs(votes[warp]) - 1;
      if (best == threadIdx.x) keeps = true, kept[count] = box;
      alive = alive && !keeps && !suppresses(box, chunk[best], threshold);
    }
    if (inside) a.out0[own] = keeps;
  }
}
