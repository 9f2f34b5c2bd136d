// An LSTM or GRU layer, with one block for each direction and row of the batch. The state stays in
// shared memory, and SLICES threads share each column of the product with the weights.

constexpr int COLUMNS = (LSTM ? 4 : 3) * HIDDEN, SLICES = greatest(THREADS / COLUMNS, 1);

DEVICE void run(const Args& a) {
  __shared__ Value state[HIDDEN], extra[HIDDEN], products[SLICES][COLUMNS];
  let_dependents_start();
  wait_for_inputs();
  const idx row = blockIdx.x, direction = row / a.batch();
  const idx length = greatest<i64>(least<i64>(a.in2[row % a.batch()], a.steps()), 0);
  const Stored* const weights = a.in1 + direction * HIDDEN * COLUMNS;
  for (int j = threadIdx.x; j < HIDDEN; j += THREADS) {
    state[j] = widen(a.in3[row * HIDDEN + j]), extra[j] = widen(a.in4[(LSTM ? row : direction) * HIDDEN + j]);
    for (idx step = length; step < a.steps(); step++) a.out0[(step * gridDim.x + row) * HIDDEN + j] = narrow<Stored>(0);
  }
  for (idx turn = 0; turn < length; turn++) {
    const idx at = (REVERSED >> direction & 1 ? length - 1 - turn : turn) * gridDim.x + row;
    __syncthreads();
    for (int item = threadIdx.x; item < SLICES * COLUMNS; item += THREADS) {
      Value sum = 0;
#pragma unroll 16
      for (int k = item / COLUMNS; k < HIDDEN; k += SLICES) sum += state[k] * widen(weights[k * COLUMNS + item % COLUMNS]);
      products[item / COLUMNS][item % COLUMNS] = sum;
    }
    __syncthreads();
    for (int j = threadIdx.x; j < HIDDEN; j += THREADS) {
      Value x[4], r[4] = {};
      UNROLL for (int part = 0; part < COLUMNS / HIDDEN; part++) {
        x[part] = widen(a.in0[at * COLUMNS + part * HIDDEN + j]);
        for (int slice = 0; slice < SLICES; slice++) r[part] += products[slice][part * HIDDEN + j];
      }
      if constexpr (LSTM) {
        extra[j] = sigmoid(x[2] + r[2]) * extra[j] + sigmoid(x[0] + r[0]) * tanh(x[3] + r[3]);
        state[j] = sigmoid(x[1] + r[1]) * tanh(extra[j]);
      } else {
        const Value candidate = tanh(x[2] + sigmoid(x[1] + r[1]) * (r[2] + extra[j]));
        state[j] = candidate + sigmoid(x[0] + r[0]) * (state[j] - candidate);
      }
      a.out0[at * HIDDEN + j] = narrow<Stored>(state[j]);
    }
  }
  for (int j = threadIdx.x; j < HIDDEN; j += THREADS) {
    a.out1[row * HIDDEN + j] = narrow<Stored>(state[j]);
    if constexpr (LSTM) memory_out(a)[row * HIDDEN + j] = narrow<Stored>(extra[j]);
  }
}
