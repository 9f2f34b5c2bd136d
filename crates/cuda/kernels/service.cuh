// Kernels that no model layer launches: packing weights, and the tuner's test data and comparison.

// The same numbers as `Format` on the host.
enum Format { OTHER, F32, TF32, F16, BF16, I8, U8, E4M3 };

DEVICE float read(const void* from, i64 at, i64 format) {
  if (format == E4M3) return widen_e4m3(static_cast<const e4m3*>(from)[at]);
  if (format >= I8) return format == I8 ? static_cast<const i8*>(from)[at] : static_cast<const u8*>(from)[at];
  if (format == F16) return widen(static_cast<const half*>(from)[at]);
  if (format == BF16) return widen(static_cast<const bf16*>(from)[at]);
  return static_cast<const float*>(from)[at];
}

DEVICE void write(void* to, i64 at, i64 format, float x) {
  if (format == E4M3) static_cast<e4m3*>(to)[at] = narrow_e4m3(x);
  else if (format >= I8) static_cast<u8*>(to)[at] = u8(int(x));
  else if (format == F16) static_cast<half*>(to)[at] = narrow<half>(x);
  else if (format == BF16) static_cast<bf16*>(to)[at] = narrow<bf16>(x);
  else static_cast<u32*>(to)[at] = format == TF32 ? round_tf32(__float_as_uint(x)) : __float_as_uint(x);
}

// A grid-stride loop.
#define EACH(i, count) \
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += i64(gridDim.x) * blockDim.x)

// Copies `count` runs of `length` elements, which lie `stride` apart in the source and together in the destination.
struct Pack {
  void* to;
  const void* from;
  // For each run, its start in the source and then in the destination.
  const i64* runs;
  i64 count;
  i64 length;
  i64 stride;
  i64 from_format;
  i64 to_format;
};

extern "C" __global__ void pack_weights(const Pack p) {
  EACH(i, p.count * p.length) {
    const i64 run = i / p.length;
    const i64 at = i % p.length;
    const i64 to = p.runs[2 * run + 1] + at;
    const i64 from = p.runs[2 * run] + at * p.stride;
    write(p.to, to, p.to_format, read(p.from, from, p.from_format));
  }
}

// A number from -1 to 1. The constants only mix bits.
DEVICE float random_at(i64 position, i64 seed) {
  u32 hash = u32(position + seed * 7919) * 0x9e3779b1u;
  hash = (hash ^ hash >> 15) * 0x85ebca6bu;
  hash ^= hash >> 13;
  return float(hash & 0xffff) / 0x8000 - 1;
}

// Fills with floats from -1 to 1, or with 8-bit codes from -128 to 128.
struct Fill {
  void* to;
  i64 count;
  i64 format;
  i64 seed;
};

extern "C" __global__ void fill_random(const Fill p) {
  EACH(i, p.count) {
    write(p.to, i, p.format, random_at(i, p.seed) * (p.format >= I8 ? 128 : 1));
  }
}

// Each thread finds the sum of the squares of its finite elements, and their number.
struct Squares {
  float2* found;
  const void* values;
  i64 count;
  i64 format;
};

extern "C" __global__ void sum_squares(const Squares p) {
  float2 sums = {0, 0};
  EACH(i, p.count) {
    const float value = read(p.values, i, p.format);
    if (!isfinite(value * value)) continue;
    sums.x += value * value;
    sums.y += 1;
  }
  p.found[blockIdx.x * blockDim.x + threadIdx.x] = sums;
}

// Each thread finds the pair that differs most for its size. A NaN beside a number is worst of all.
struct Pairs {
  float2* found;
  const void* got;
  const void* want;
  i64 count;
  i64 format;
  // The root mean square of `want`.
  float typical;
};

extern "C" __global__ void worst_pairs(const Pairs p) {
  float2 worst = {0, 0};
  float worst_error = 0;
  EACH(i, p.count) {
    const float got = read(p.got, i, p.format);
    const float want = read(p.want, i, p.format);
    if (got == want || (isnan(got) && isnan(want))) continue;
    const float size = p.format == I8 || p.format == U8 ? 1 : fabsf(want) + p.typical;
    const float error = isfinite(got) && isfinite(want) ? fabsf(got - want) / size : infinity();
    if (error <= worst_error) continue;
    worst_error = error;
    worst = {got, want};
  }
  p.found[blockIdx.x * blockDim.x + threadIdx.x] = worst;
}
