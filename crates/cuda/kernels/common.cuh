// Element types, wide loads and stores, and programmatic dependent launch. No toolkit header is needed.
// The generated source defines `idx`, the type of positions, and BACKWARD before it includes this file.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
struct half { u16 bits; };
struct bf16 { u16 bits; };
// FP8 codes. They move as plain bytes, and only conversions and tensor cores look inside.
using e4m3 = u8;
// A TMA descriptor, the driver's CUtensorMap.
struct alignas(64) TensorMap { u64 opaque[16]; };

#define DEVICE __device__ __forceinline__
// NVRTC 12 cannot parse this right after `if constexpr (...)`, so put such a loop in braces.
#define UNROLL _Pragma("unroll")
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

constexpr int WARP_SIZE = 32;
// The mask of a shuffle or vote in which the whole warp takes part.
constexpr u32 ALL_LANES = ~0u;
constexpr u32 FLOAT_EXPONENT_MASK = 0x7f800000;

// NVRTC has no standard library, so these stand in for std::is_same_v and std::conditional_t.
template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;

template <bool FIRST, class A, class B> struct Choice { using type = A; };
template <class A, class B> struct Choice<false, A, B> { using type = B; };
template <bool FIRST, class A, class B> using Chosen = typename Choice<FIRST, A, B>::type;

// A number that a generic lambda can take as a template argument.
template <int N> struct Constant { static constexpr int value = N; };

// The type in which arithmetic on a stored type is done.
template <class T> struct Widened { using type = T; };
template <> struct Widened<half> { using type = float; };
template <> struct Widened<bf16> { using type = float; };
template <class T> using Wide = typename Widened<T>::type;

template <class T> DEVICE constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE constexpr T greatest(T a, T b) { return a < b ? b : a; }
DEVICE constexpr int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }
DEVICE float infinity() { return __int_as_float(FLOAT_EXPONENT_MASK); }

// Positions are never negative, and unsigned division is the cheaper one.
DEVICE idx quotient(idx a, idx b) { return sizeof(idx) == 4 ? idx(u32(a) / u32(b)) : idx(u64(a) / u64(b)); }

// Splits a flat position into coordinates, innermost first: returns `rest % base`, and divides `rest` by `base`.
DEVICE idx take_digit(idx& rest, idx base) {
  const idx higher = quotient(rest, base);
  const idx digit = rest - higher * base;
  rest = higher;
  return digit;
}

// The block's number. To hit in L2, a kernel walks a large tensor BACKWARD if the previous kernel walked it forwards.
DEVICE idx block_in_order() { return BACKWARD ? gridDim.x - 1 - blockIdx.x : blockIdx.x; }

// Programmatic dependent launch lets a kernel start while those before it still run. Until it has waited, it may read
// only weights and must write nothing. Every kernel must wait, or the order would not carry to the next.
DEVICE void let_dependents_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
DEVICE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts the piece of memory around an address on its way to L2.
constexpr u32 PREFETCHED_BYTES = 64;
DEVICE void prefetch_piece(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The same for this block's share of a range, whose start and length are multiples of 16 bytes.
DEVICE void prefetch_share(const u8* start, u32 bytes) {
  const u32 blocks = gridDim.x * gridDim.z;
  const u32 share = ((bytes + blocks - 1) / blocks + 127) / 128 * 128;
  const u32 first = (blockIdx.x * gridDim.z + blockIdx.z) * share;
  const u32 own = first < bytes ? least(share, bytes - first) : 0;
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x == 0 && own > 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start + first), "r"(own));
#else
#pragma unroll 1
  for (u32 at = threadIdx.x * PREFETCHED_BYTES; at < own; at += blockDim.x * PREFETCHED_BYTES) prefetch_piece(start + first + at);
#endif
}

template <class T> DEVICE T widen(T x) { return x; }
DEVICE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
DEVICE float widen(half x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}

template <class T> DEVICE T narrow(Wide<T> x) { return x; }
template <> DEVICE half narrow<half>(float x) {
  half y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}
template <> DEVICE bf16 narrow<bf16>(float x) {
  constexpr u32 QUIET_NAN = 0x7fff;
  constexpr u32 JUST_UNDER_HALF = 0x7fff;
  const u32 bits = __float_as_uint(x);
  // Adding the lowest bit that stays rounds a tie to even.
  return {u16(x != x ? QUIET_NAN : (bits + JUST_UNDER_HALF + (bits >> 16 & 1)) >> 16)};
}

// Two FP16 or BF16 values in one word.
template <class T> DEVICE u32 narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  if constexpr (same_type<T, half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return narrow<T>(low).bits | u32(narrow<T>(high).bits) << 16;
#endif
}

// NVRTC 12.0 knows these conversions on sm_90 alone.
#define CONVERTS_FP8 (__CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201))

// An FP8 code's exponent and mantissa, shifted to FP32's place for them, are the value times 2^-120.
constexpr int E4M3_DROPPED_BITS = 20;
constexpr u32 E4M3_SIGN = 0x80;
constexpr u32 E4M3_NAN = 0x7f;

DEVICE float widen_e4m3(e4m3 code) {
  const u32 magnitude = code & ~E4M3_SIGN;
  const float size = __uint_as_float(magnitude << E4M3_DROPPED_BITS) * 0x1p120f;
  return magnitude == E4M3_NAN ? infinity() - infinity() : code & E4M3_SIGN ? -size : size;
}

// Rounds to the nearest codes, ties to even, and saturates.
DEVICE u16 narrow_e4m3_pair(float low, float high) {
#if CONVERTS_FP8
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto encode = [](float x) {
    constexpr u32 EXPONENT_SHIFT = 120 << 3;
    const float size = fminf(fabsf(x), 448.f);
    const u32 bits = __float_as_uint(size);
    const u32 rounded = (bits + (1 << (E4M3_DROPPED_BITS - 1)) - 1 + (bits >> E4M3_DROPPED_BITS & 1)) >> E4M3_DROPPED_BITS;
    const u32 magnitude = size < 0x1p-6f ? __float2uint_rn(size * 0x1p9f) : rounded - EXPONENT_SHIFT;
    return x != x ? E4M3_NAN : (__float_as_uint(x) >> 24 & E4M3_SIGN) | magnitude;
  };
  return encode(low) | encode(high) << 8;
#endif
}
DEVICE e4m3 narrow_e4m3(float x) { return narrow_e4m3_pair(x, 0); }

// Rounds to the nearest TF32 value; tensor cores would truncate.
DEVICE u32 round_tf32(u32 bits) {
  constexpr u32 LOWEST_KEPT_BIT = 1 << 13;
  const bool is_finite = (bits & FLOAT_EXPONENT_MASK) != FLOAT_EXPONENT_MASK;
  return is_finite ? (bits + LOWEST_KEPT_BIT / 2) & ~(LOWEST_KEPT_BIT - 1) : bits;
}

// The bit of its 32-bit word at which a lane of a narrow type starts.
template <class T> DEVICE constexpr auto shift_of_lane(int lane) { return lane * sizeof(T) % 4 * 8; }

// V elements as they lie in memory. Nothing touches the words until an element is asked for, so a
// load can stay in flight.
template <class T, int V> struct Lanes {
  static constexpr int WORDS = (V * sizeof(T) + 3) / 4;
  u32 words[WORDS];

  DEVICE Wide<T> operator[](int lane) const {
    const u32 word = words[lane * sizeof(T) / 4];
    if constexpr (same_type<T, half>) {
      float y;
      if (lane % 2) asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(y) : "r"(word));
      else asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(y) : "r"(word));
      return y;
    } else if constexpr (same_type<T, bf16>) {
      return __uint_as_float(lane % 2 ? word & 0xffff0000 : word << 16);
    } else if constexpr (same_type<T, float>) {
      return __uint_as_float(word);
    } else if constexpr (same_type<T, double>) {
      return __hiloint2double(words[2 * lane + 1], word);
    } else if constexpr (sizeof(T) == 8) {
      return T(u64(words[2 * lane + 1]) << 32 | word);
    } else {
      return T(word >> shift_of_lane<T>(lane));
    }
  }

  // Converts a byte by putting it in the mantissa of 2^23, and subtracting that. A conversion instruction has an
  // eighth of the throughput.
  DEVICE float byte_as_float(int lane) const {
    constexpr bool SIGNED = same_type<T, i8>;
    constexpr int TWO_TO_23 = 1 << 23;
    constexpr u32 TWO_TO_23_AS_FLOAT = 0x4b000000;
    constexpr u32 UPPER_BYTES_OF_SECOND = 0x7650;
    // Flipping the sign bit adds 128, which makes a signed byte unsigned.
    const u32 word = words[lane / 4] ^ (SIGNED ? 0x80808080 : 0);
    const u32 bits = __byte_perm(word, TWO_TO_23_AS_FLOAT, UPPER_BYTES_OF_SECOND + lane % 4);
    return __uint_as_float(bits) - (TWO_TO_23 + 128 * SIGNED);
  }
};

// Narrows the values to T, and lays them out as in memory.
template <class T, int V> DEVICE Lanes<T, V> pack(const Wide<T> (&values)[V]) {
  Lanes<T, V> lanes{};
  UNROLL for (int l = 0; l < V; l++) {
    u32& word = lanes.words[l * sizeof(T) / 4];
    if constexpr (same_type<T, half> || same_type<T, bf16>) {
      if (l % 2 == 0) word = narrow_pair<T>(values[l], values[least(l + 1, V - 1)]);
    } else if constexpr (same_type<T, float>) {
      word = __float_as_uint(values[l]);
    } else if constexpr (same_type<T, double>) {
      word = __double2loint(values[l]);
      lanes.words[2 * l + 1] = __double2hiint(values[l]);
    } else if constexpr (sizeof(T) == 8) {
      word = u32(values[l]);
      lanes.words[2 * l + 1] = u32(u64(values[l]) >> 32);
    } else {
      constexpr u32 MASK = (1ull << 8 * sizeof(T)) - 1;
      word |= (u32(values[l]) & MASK) << shift_of_lane<T>(l);
    }
  }
  return lanes;
}

// The first half of quantizing to 8 bits: rounds, and adds the zero point.
template <int ZERO> DEVICE int round_and_shift(float x) {
  // The conversion saturates, but the sum could then wrap. Any limit well past a byte's range prevents that.
  constexpr float LIMIT = 1024;
  return ZERO ? __float2int_rn(fminf(fmaxf(x, -LIMIT), LIMIT)) + ZERO : __float2int_rn(x);
}

// The second half: clamps to the range of T, which is u8 or i8, and packs.
template <class T, int V> DEVICE Lanes<T, V> pack_saturated(const int (&values)[V]) {
#if __CUDA_ARCH__ >= 720
  if constexpr (V % 4 == 0) {
    Lanes<T, V> lanes;
    UNROLL for (int l = 0; l < V; l += 4) {
#define PACK(type) \
  asm("{.reg .b32 high; cvt.pack.sat." type ".s32.b32 high, %4, %3, 0; cvt.pack.sat." type ".s32.b32 %0, %2, %1, high;}" \
      : "=r"(lanes.words[l / 4]) : "r"(values[l]), "r"(values[l + 1]), "r"(values[l + 2]), "r"(values[l + 3]))
      if constexpr (same_type<T, u8>) PACK("u8");
      else PACK("s8");
#undef PACK
    }
    return lanes;
  } else
#endif
  {
    constexpr int LOW = same_type<T, u8> ? 0 : -128;
    T bytes[V];
    UNROLL for (int l = 0; l < V; l++) bytes[l] = greatest(least(values[l], LOW + 255), LOW);
    return pack<T>(bytes);
  }
}

template <class T, int V> DEVICE Lanes<T, V> pack_e4m3(const float (&values)[V]) {
  Lanes<T, V> lanes{};
  UNROLL for (int l = 0; l < V; l += 2)
    lanes.words[l / 4] |= u32(narrow_e4m3_pair(values[l], values[least(l + 1, V - 1)])) << shift_of_lane<T>(l);
  return lanes;
}

// Reads the first `count` lanes, W at a time; the others are zero. With W > 1 the stride is 1, and
// both the address and the count are multiples of W.
template <int V, int W, class T> DEVICE Lanes<T, V> load(const T* from, idx stride, int count) {
  constexpr int BYTES = W * sizeof(T);
  Lanes<T, V> lanes{};
  UNROLL for (int l = 0; l < V; l += W) {
    if (l >= count) continue;
    const void* at = from + l * stride;
    u32* words = lanes.words + l * sizeof(T) / 4;
    if constexpr (BYTES == 16) {
      const uint4 x = *static_cast<const uint4*>(at);
      words[0] = x.x;
      words[1] = x.y;
      words[2] = x.z;
      words[3] = x.w;
    } else if constexpr (BYTES == 8) {
      const uint2 x = *static_cast<const uint2*>(at);
      words[0] = x.x;
      words[1] = x.y;
    } else if constexpr (BYTES == 4) {
      words[0] = *static_cast<const u32*>(at);
    } else if constexpr (BYTES == 2) {
      words[0] |= u32(*static_cast<const u16*>(at)) << shift_of_lane<T>(l);
    } else {
      words[0] |= u32(*static_cast<const u8*>(at)) << shift_of_lane<T>(l);
    }
  }
  return lanes;
}

// Writes the first `count` lanes, under the same conditions.
template <int W, class T, int V> DEVICE void store(T* to, idx stride, int count, const Lanes<T, V>& lanes) {
  constexpr int BYTES = W * sizeof(T);
  UNROLL for (int l = 0; l < V; l += W) {
    if (l >= count) continue;
    void* at = to + l * stride;
    const u32* words = lanes.words + l * sizeof(T) / 4;
    if constexpr (BYTES == 16) *static_cast<uint4*>(at) = {words[0], words[1], words[2], words[3]};
    else if constexpr (BYTES == 8) *static_cast<uint2*>(at) = {words[0], words[1]};
    else if constexpr (BYTES == 4) *static_cast<u32*>(at) = words[0];
    else if constexpr (BYTES == 2) *static_cast<u16*>(at) = u16(words[0] >> shift_of_lane<T>(l));
    else *static_cast<u8*>(at) = u8(words[0] >> shift_of_lane<T>(l));
  }
}

// A run of up to V results along one axis: the coordinates of the first, and how many there are.
template <int RANK> struct PlaceOf {
  idx at[RANK];
  int count;
};

// The 32-bit address that PTX instructions on shared memory take.
DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// From sm_90 on: waits for all threads of the cluster, and gives the same place in another of its blocks' shared memory.
DEVICE void meet_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
template <class T> DEVICE const T* in_cluster(const T* own, int block) {
  const T* other;
  asm volatile("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(block));
  return other;
}

// The row that holds a column in a matrix of weights that is packed for runs of LANES results. See fragments.cuh.
template <int LANES> DEVICE idx slot_of_column(idx column) {
  return column / (4 * LANES) * (4 * LANES) + (column % LANES / 2 * 4 + column / LANES % 4) * 2 + column % 2;
}
