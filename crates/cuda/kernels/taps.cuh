// One thread's share of a pool or depthwise convolution over up to three spatial axes: V channels of a TILE_Y by
// TILE_X patch of output pixels. Their windows overlap, and the thread loads each input pixel under them only once.
// A tap is one position of a window.

enum Kind { MAX, AVERAGE, PADDED_AVERAGE, DEPTHWISE };

// Whether a window has a tap at this offset from its start.
DEVICE constexpr bool is_tap(int offset, int size, int dilation) {
  return offset >= 0 && offset % dilation == 0 && offset / dilation < size;
}

// Whether any of `tile` neighbouring windows has a tap at this offset.
DEVICE constexpr bool is_read(int offset, int tile, int size, int stride, int dilation) {
  for (int t = 0; t < tile; t++) {
    if (is_tap(offset - t * stride, size, dilation)) return true;
  }
  return false;
}

// How many taps of the window that starts at `first` lie from `low` up to `high`.
DEVICE int taps_between(idx first, int size, int dilation, idx low, idx high) {
  int count = 0;
  for (int k = 0; k < size; k++) count += first + k * dilation >= low && first + k * dilation < high;
  return count;
}

// What an average divides by, for the window that starts here.
DEVICE int divisor(const Args& a, idx z, idx y, idx x) {
  constexpr int PADS = KIND == PADDED_AVERAGE;
  return taps_between(z, SIZE_Z, DILATION_Z, -PADS * a.pad_z(), a.in_z() + PADS * a.pad_after_z()) *
         taps_between(y, SIZE_Y, DILATION_Y, -PADS * a.pad_y(), a.in_y() + PADS * a.pad_after_y()) *
         taps_between(x, SIZE_X, DILATION_X, -PADS * a.pad_x(), a.in_x() + PADS * a.pad_after_x());
}

// The first output pixel of a patch.
struct Patch {
  idx image;
  idx z;
  idx y;
  idx x;

  DEVICE Patch(const Args& a, idx number) {
    x = take_digit(number, a.tiles_x()) * TILE_X;
    y = take_digit(number, a.tiles_y()) * TILE_Y;
    z = take_digit(number, a.out_z());
    image = number;
  }
};

struct Taps {
  // The input pixels under a patch.
  static constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + (SIZE_Y - 1) * DILATION_Y + 1;
  static constexpr int SPAN_X = (TILE_X - 1) * STRIDE_X + (SIZE_X - 1) * DILATION_X + 1;
  // The loops over a small window are unrolled whole. A large one needs a tile of one pixel.
  static constexpr bool SMALL = SIZE_Y * SIZE_X <= 64;
  static constexpr int STEP_Y = TILE_Y == 1 ? DILATION_Y : 1;
  static constexpr int STEP_X = TILE_X == 1 ? DILATION_X : 1;
  static constexpr int UNROLL_Y = SMALL ? SPAN_Y : 1;
  static constexpr int UNROLL_X = SMALL ? SPAN_X : 4;
  static constexpr int TAPS = SIZE_Z * SIZE_Y * SIZE_X;
  static constexpr int TILE = TILE_Y * TILE_X;
  static constexpr int MOST_WEIGHT_REGISTERS = 100;
  static constexpr bool HOLDS_WEIGHTS =
      KIND == DEPTHWISE && SMALL && SIZE_Z == 1 && TAPS * V <= MOST_WEIGHT_REGISTERS;

  const Args& a;
  idx channel;
  Lanes<float, V> weights[HOLDS_WEIGHTS ? TAPS : 1];
  Lanes<float, V> bias{};

  // This reads only weights, so it may come before `wait_for_inputs`.
  DEVICE Taps(const Args& a, idx channel) : a(a), channel(channel) {
    if constexpr (HOLDS_WEIGHTS) {
      UNROLL for (int tap = 0; tap < TAPS; tap++) weights[tap] = weights_of(tap);
    }
    if constexpr (KIND == DEPTHWISE) bias = load<V, least(V, 4)>(a.bias + channel, 1, V);
  }

  DEVICE Lanes<float, V> weights_of(int tap) const {
    return load<V, least(V, 4)>(a.weights + tap * a.weight_pitch() + channel, 1, V);
  }

  // How many of the V channels exist.
  DEVICE int count() const { return WHOLE_RUNS ? V : least<idx>(V, a.channels() - channel); }

  // Calls `visit(pixel of the patch, tap, input, whether it is inside the image)`.
  template <class Visit> DEVICE void each_tap(idx image, idx front, idx top, idx left, Visit visit) const {
    for (int kz = 0; kz < SIZE_Z; kz++) {
      const idx z = front + kz * DILATION_Z;
      if (z < 0 || z >= a.in_z()) continue;
      const Input* plane = a.input + image * a.image_stride() + z * a.stride_z() + channel * a.channel_stride();
#pragma unroll UNROLL_Y
      for (int dy = 0; dy < SPAN_Y; dy += STEP_Y) {
        if (TILE_Y > 1 && !is_read(dy, TILE_Y, SIZE_Y, STRIDE_Y, DILATION_Y)) continue;
#pragma unroll UNROLL_X
        for (int dx = 0; dx < SPAN_X; dx += STEP_X) {
          if (TILE_X > 1 && !is_read(dx, TILE_X, SIZE_X, STRIDE_X, DILATION_X)) continue;
          const idx y = top + dy;
          const idx x = left + dx;
          const bool inside = y >= 0 && y < a.in_y() && x >= 0 && x < a.in_x();
          const Input* const at = plane + y * a.stride_y() + x * a.stride_x();
          const auto pixel = load<V, INPUT_WIDTH>(at, a.channel_stride(), inside ? count() : 0);
          UNROLL for (int own = 0; own < TILE; own++) {
            const int ky = dy - own / TILE_X * STRIDE_Y;
            const int kx = dx - own % TILE_X * STRIDE_X;
            if (is_tap(ky, SIZE_Y, DILATION_Y) && is_tap(kx, SIZE_X, DILATION_X))
              visit(own, (kz * SIZE_Y + ky / DILATION_Y) * SIZE_X + kx / DILATION_X, pixel, inside);
          }
        }
      }
    }
  }

  // Sets `sums` to the results before the epilogue. A template, so that only one branch is compiled.
  template <class T = Input> DEVICE void sum(const Patch& patch, Value (&sums)[TILE][V]) const {
    const idx left = patch.x * STRIDE_X - a.pad_x();
    const idx top = patch.y * STRIDE_Y - a.pad_y();
    const idx front = patch.z * STRIDE_Z - a.pad_z();
    if constexpr (KIND == MAX && (same_type<T, half> || same_type<T, u8>)) {
      Maxima<T, V> maxima[TILE];
      each_tap(patch.image, front, top, left, [&](int own, int, const auto& pixel, bool inside) {
        maxima[own].take(inside ? pixel : lowest_lanes<T, V>());
      });
      UNROLL for (int i = 0; i < TILE * V; i++) sums[i / V][i % V] = maxima[i / V][i % V];
    } else {
      UNROLL for (int i = 0; i < TILE * V; i++) sums[i / V][i % V] = KIND == MAX ? lowest() : Value(bias[i % V]);
      each_tap(patch.image, front, top, left, [&](int own, int tap, const auto& pixel, bool inside) {
        Value(&sum)[V] = sums[own];
        if constexpr (KIND == DEPTHWISE) {
          const auto weight = HOLDS_WEIGHTS ? weights[HOLDS_WEIGHTS ? tap : 0] : weights_of(tap);
          UNROLL for (int l = 0; l < V; l++) sum[l] += pixel[l] * weight[l];
        } else if constexpr (KIND == MAX) {
          UNROLL for (int l = 0; l < V; l++) sum[l] = inside ? maximum<Value>(sum[l], pixel[l]) : sum[l];
        } else {
          UNROLL for (int l = 0; l < V; l++) sum[l] += pixel[l];
        }
      });
    }
    if constexpr (KIND == AVERAGE || KIND == PADDED_AVERAGE) {
      UNROLL for (int own = 0; own < TILE; own++) {
        const int taps = divisor(a, front, top + own / TILE_X * STRIDE_Y, left + own % TILE_X * STRIDE_X);
        UNROLL for (int l = 0; l < V; l++) sums[own][l] /= Value(taps);
      }
    }
  }

  // Calls `visit(pixel of the patch, place, results)` after the epilogue.
  template <class Visit> DEVICE void each_result(const Patch& patch, Visit visit) const {
    Value sums[TILE][V];
    sum(patch, sums);
    const auto place_of = [&](int own) {
      const idx y = patch.y + own / TILE_X;
      const idx x = patch.x + own % TILE_X;
      return locate(a, patch.image, patch.z, y, x, channel, y < a.out_y() && x < a.out_x() ? count() : 0);
    };
    Tail::Operands operands[TILE];
    UNROLL for (int own = 0; own < TILE; own++) operands[own] = Tail::load(a, place_of(own));
    UNROLL for (int own = 0; own < TILE; own++)
      visit(own, place_of(own), Tail::compute(a, place_of(own), operands[own], sums[own]));
  }
};
