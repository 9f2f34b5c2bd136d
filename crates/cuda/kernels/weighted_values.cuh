// The second product of attention on wgmma. The values lie as panels of 64 columns, each of KEYS rows.

constexpr int PANEL_ROW_BYTES = 128;

// The weights as the product's A operand.
struct Weights {
  u32 words[KEYS / 16][4];

  DEVICE void take(const float (&scores)[KEYS / 2]) {
    UNROLL for (int i = 0; i < KEYS / 4; i++) words[i / 4][i % 4] = narrow_pair<Operand>(scores[2 * i], scores[2 * i + 1]);
  }

  DEVICE void issue_values(State& state, u32 values) {
    const u64 right = transposed_descriptor(values, KEYS * PANEL_ROW_BYTES);
    pin(words);
    pin(state.sums);
    wgmma_fence();
    UNROLL for (int step = 0; step < KEYS / 16; step++) wgmma(state.sums, words[step], right + step * PANEL_ROW_BYTES);
    wgmma_commit();
  }

  DEVICE void await_values(State& state) {
    wgmma_wait<0>();
    pin(state.sums);
    pin(words);
  }
};
