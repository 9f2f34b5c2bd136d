// All steps of an LSTM or GRU layer, with one block for each direction and row of the batch.
//
// An earlier GEMM has made the inputs' share of every gate. Each step here adds the product of the hidden state,
// which stays in shared memory, with the recurrent weights. SLICES threads split the K of each column.
//
//   in0  the inputs' share   in1  the recurrent weights   in2  each row's length   in3  the first hidden state
//   in4  an LSTM's first cell state, or the recurrent bias of a GRU's candidate
//   out0 every step's hidden state   out1 the last one   `memory_out` an LSTM's last cell state

// The gates, in ONNX's order.
enum LstmGate { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE, LSTM_GATES };
enum GruGate { UPDATE_GATE, RESET_GATE, CANDIDATE, GRU_GATES };

constexpr int GATES = LSTM ? int(LSTM_GATES) : int(GRU_GATES);
constexpr int COLUMNS = GATES * HIDDEN;
constexpr int SLICES = greatest(THREADS / COLUMNS, 1);

DEVICE void run(const Args& a) {
  __shared__ Value hidden[HIDDEN];
  __shared__ Value cell_or_bias[HIDDEN];
  __shared__ Value products[SLICES][COLUMNS];
  let_dependents_start();
  wait_for_inputs();
  const idx row = blockIdx.x;
  const idx direction = row / a.batch();
  const idx length = greatest<i64>(least<i64>(a.in2[row % a.batch()], a.steps()), 0);
  const Stored* const weights = a.in1 + direction * HIDDEN * COLUMNS;
  for (int j = threadIdx.x; j < HIDDEN; j += THREADS) {
    hidden[j] = widen(a.in3[row * HIDDEN + j]);
    cell_or_bias[j] = widen(a.in4[(LSTM ? row : direction) * HIDDEN + j]);
    // The steps past the row's length give zero.
    for (idx step = length; step < a.steps(); step++) a.out0[(step * gridDim.x + row) * HIDDEN + j] = narrow<Stored>(0);
  }

  for (idx turn = 0; turn < length; turn++) {
    const bool is_reversed = REVERSED >> direction & 1;
    const idx step = is_reversed ? length - 1 - turn : turn;
    const idx at = step * gridDim.x + row;
    __syncthreads();
    for (int item = threadIdx.x; item < SLICES * COLUMNS; item += THREADS) {
      const int slice = item / COLUMNS;
      const int column = item % COLUMNS;
      Value sum = 0;
#pragma unroll 16
      for (int k = slice; k < HIDDEN; k += SLICES) sum += hidden[k] * widen(weights[k * COLUMNS + column]);
      products[slice][column] = sum;
    }
    __syncthreads();
    for (int j = threadIdx.x; j < HIDDEN; j += THREADS) {
      Value from_input[LSTM_GATES];
      Value from_hidden[LSTM_GATES] = {};
      UNROLL for (int gate = 0; gate < GATES; gate++) {
        from_input[gate] = widen(a.in0[at * COLUMNS + gate * HIDDEN + j]);
        for (int slice = 0; slice < SLICES; slice++) from_hidden[gate] += products[slice][gate * HIDDEN + j];
      }
      const auto sum_of = [&](int gate) { return from_input[gate] + from_hidden[gate]; };
      if constexpr (LSTM) {
        Value& cell = cell_or_bias[j];
        cell = sigmoid(sum_of(FORGET_GATE)) * cell + sigmoid(sum_of(INPUT_GATE)) * tanh(sum_of(CELL_GATE));
        hidden[j] = sigmoid(sum_of(OUTPUT_GATE)) * tanh(cell);
      } else {
        const Value reset = sigmoid(sum_of(RESET_GATE));
        const Value candidate = tanh(from_input[CANDIDATE] + reset * (from_hidden[CANDIDATE] + cell_or_bias[j]));
        hidden[j] = candidate + sigmoid(sum_of(UPDATE_GATE)) * (hidden[j] - candidate);
      }
      a.out0[at * HIDDEN + j] = narrow<Stored>(hidden[j]);
    }
  }

  for (int j = threadIdx.x; j < HIDDEN; j += THREADS) {
    a.out1[row * HIDDEN + j] = narrow<Stored>(hidden[j]);
    if constexpr (LSTM) memory_out(a)[row * HIDDEN + j] = narrow<Stored>(cell_or_bias[j]);
  }
}
