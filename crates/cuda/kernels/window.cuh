// Pools and depthwise convolutions over up to three spatial axes. A thread makes V channels of a
// TILE_Y by TILE_X patch of pixels, and loads each input pixel of that patch once.

enum Kind { MAX, AVERAGE, PADDED_AVERAGE, DEPTHWISE };

DEVICE constexpr bool is_tap(int offset, int size, int dilation) {
  return offset >= 0 && offset % dilation == 0 && offset / dilation < size;
}

// Whether any of `tile` neighbouring windows has a tap at this offset.
DEVICE constexpr bool is_read(int offset, int tile, int size, int stride, int dilation) {
  for (int t = 0; t < tile; t++)
    if (is_tap(offset - t * stride, size, dilation)) return true;
  return false;
}

DEVICE int taps_between(idx first, int size, int dilation, idx low, idx high) {
  int count = 0;
  for (int k = 0; k < size; k++) count += first + k * dilation >= low && first + k * dilation < high;
  return count;
}

DEVICE int divisor(const Args& a, idx z, idx y, idx x) {
  constexpr int PADS = KIND == PADDED_AVERAGE;
  return taps_between(z, SIZE_Z, DILATION_Z, -PADS * a.pad_z(), a.in_z() + PADS * a.pad_after_z()) *
         taps_between(y, SIZE_Y, DILATION_Y, -PADS * a.pad_y(), a.in_y() + PADS * a.pad_after_y()) *
         taps_between(x, SIZE_X, DILATION_X, -PADS * a.pad_x(), a.in_x() + PADS * a.pad_after_x());
}

DEVICE void run(const Args& a) {
  constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + (SIZE_Y - 1) * DILATION_Y + 1;
  constexpr int SPAN_X = (TILE_X - 1) * STRIDE_X + (SIZE_X - 1) * DILATION_X + 1;
  // Large windows are walked tap by tap, which needs a tile of one pixel.
  constexpr bool SMALL = SIZE_Y * SIZE_X <= 64;
  constexpr int STEP_Y = TILE_Y == 1 ? DILATION_Y : 1, STEP_X = TILE_X == 1 ? DILATION_X : 1;
  constexpr int UNROLL_Y = SMALL ? SPAN_Y : 1, UNROLL_X = SMALL ? SPAN_X : 4;
  let_dependents_start();
  idx rest = block_in_order() * THREADS + threadIdx.x;
  const bool active = rest < a.runs();
  const idx channel = take_digit(rest, a.channel_runs()) * V;
  const idx x0 = take_digit(rest, a.tiles_x()) * TILE_X, y0 = take_digit(rest, a.tiles_y()) * TILE_Y;
  const idx z0 = take_digit(rest, a.out_z()), image = rest;
  const int count = WHOLE_RUNS ? V : least<idx>(V, a.channels() - channel);
  const idx left = x0 * STRIDE_X - a.pad_x(), top = y0 * STRIDE_Y - a.pad_y(), front = z0 * STRIDE_Z - a.pad_z();

  const auto weights_of = [&](int tap) { return load<V, least(V, 4)>(a.weights + tap * a.weight_pitch() + channel, 1, V); };
  constexpr int TAPS = SIZE_Z * SIZE_Y * SIZE_X;
  constexpr bool EARLY_WEIGHTS = KIND == DEPTHWISE && SMALL && SIZE_Z == 1 && TAPS * V <= 100;
  Lanes<float, V> weights[EARLY_WEIGHTS ? TAPS : 1], bias{};
  if constexpr (EARLY_WEIGHTS) UNROLL for (int tap = 0; tap < TAPS; tap++) weights[tap] = weights_of(tap);
  if constexpr (KIND == DEPTHWISE) bias = load<V, least(V, 4)>(a.bias + channel, 1, V);
  wait_for_inputs();
  if (!active) return;

  Value sums[TILE_Y][TILE_X][V];
  UNROLL for (int i = 0; i < TILE_Y * TILE_X * V; i++) sums[i / V / TILE_X][i / V % TILE_X][i % V] = KIND == MAX ? lowest() : Value(bias[i % V]);
  for (int kz = 0; kz < SIZE_Z; kz++) {
    const idx z = front + kz * DILATION_Z;
    if (z < 0 || z >= a.in_z()) continue;
    const auto* plane = a.input + image * a.image_stride() + z * a.stride_z() + channel * a.channel_stride();
#pragma unroll UNROLL_Y
    for (int dy = 0; dy < SPAN_Y; dy += STEP_Y) {
      if (TILE_Y > 1 && !is_read(dy, TILE_Y, SIZE_Y, STRIDE_Y, DILATION_Y)) continue;
#pragma unroll UNROLL_X
      for (int dx = 0; dx < SPAN_X; dx += STEP_X) {
        if (TILE_X > 1 && !is_read(dx, TILE_X, SIZE_X, STRIDE_X, DILATION_X)) continue;
        const idx y = top + dy, x = left + dx;
        const bool inside = y >= 0 && y < a.in_y() && x >= 0 && x < a.in_x();
        const auto pixel = load<V, INPUT_WIDTH>(plane + y * a.stride_y() + x * a.stride_x(), a.channel_stride(), inside ? count : 0);
        UNROLL for (int ty = 0; ty < TILE_Y; ty++) UNROLL for (int tx = 0; tx < TILE_X; tx++) {
          const int ky = dy - ty * STRIDE_Y, kx = dx - tx * STRIDE_X;
          if (!is_tap(ky, SIZE_Y, DILATION_Y) || !is_tap(kx, SIZE_X, DILATION_X)) continue;
          Value(&sum)[V] = sums[ty][tx];
          if constexpr (KIND == DEPTHWISE) {
            const int tap = (kz * SIZE_Y + ky / DILATION_Y) * SIZE_X + kx / DILATION_X;
            const auto weight = EARLY_WEIGHTS ? weights[EARLY_WEIGHTS ? tap : 0] : weights_of(tap);
            UNROLL for (int l = 0; l < V; l++) sum[l] += pixel[l] * weight[l];
          } else {
            UNROLL for (int l = 0; l < V; l++) sum[l] = KIND != MAX ? sum[l] + pixel[l] : inside ? maximum<Value>(sum[l], pixel[l]) : sum[l];
          }
        }
      }
    }
  }

  const auto place_of = [&](int tile) {
    const idx y = y0 + tile / TILE_X, x = x0 + tile % TILE_X;
    return locate(a, image, z0, y, x, channel, y < a.out_y() && x < a.out_x() ? count : 0);
  };
  Tail::Operands operands[TILE_Y * TILE_X];
  UNROLL for (int tile = 0; tile < TILE_Y * TILE_X; tile++) operands[tile] = Tail::load(a, place_of(tile));
  UNROLL for (int tile = 0; tile < TILE_Y * TILE_X; tile++) {
    Value(&sum)[V] = sums[tile / TILE_X][tile % TILE_X];
    if constexpr (KIND == AVERAGE || KIND == PADDED_AVERAGE) {
      const int taps = divisor(a, front, top + tile / TILE_X * STRIDE_Y, left + tile % TILE_X * STRIDE_X);
      UNROLL for (int l = 0; l < V; l++) sum[l] /= Value(taps);
    }
    Tail::finish(a, place_of(tile), operands[tile], sum);
  }
}
