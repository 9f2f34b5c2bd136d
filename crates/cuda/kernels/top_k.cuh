// Top-k, with one block for each row. It gives the positions of the first k elements in sorted order.
//
// An element's key is its rank as an unsigned number and then its position. So all keys differ, and the result is
// that of a stable sort. A radix select finds the k smallest keys, and a bitonic network sorts them: in shared memory
// if they fit, and otherwise in scratch.

constexpr int RANK_WORDS = sizeof(Value) > 4 ? 2 : 1;
constexpr int WORDS = RANK_WORDS + 1;

// The radix select goes through a key byte by byte, from the most significant.
constexpr int DIGIT_BITS = 8;
constexpr int RADIX = 1 << DIGIT_BITS;
constexpr int DIGITS_PER_WORD = 32 / DIGIT_BITS;

DEVICE constexpr int word_of_digit(int place) { return place / DIGITS_PER_WORD; }
DEVICE constexpr int shift_of_digit(int place) { return (DIGITS_PER_WORD - 1 - place % DIGITS_PER_WORD) * DIGIT_BITS; }

struct Key {
  // The most significant comes first.
  u32 words[WORDS];

  DEVICE u32 position() const { return words[RANK_WORDS]; }
  DEVICE u32 digit(int place) const { return words[word_of_digit(place)] >> shift_of_digit(place) & (RADIX - 1); }

  DEVICE bool operator<(const Key& other) const {
    UNROLL for (int w = 0; w < RANK_WORDS; w++) {
      if (words[w] != other.words[w]) return words[w] < other.words[w];
    }
    return position() < other.position();
  }
};

template <class T> DEVICE Key key_of(T x, idx position) {
  constexpr u64 SIGN = 1ull << (32 * RANK_WORDS - 1);
  u64 rank;
  if constexpr (same_type<T, float> || same_type<T, double>) {
    // Adding zero turns -0 into +0. NaN ranks above every number.
    const u64 bits = same_type<T, float> ? __float_as_uint(x + 0) : __double_as_longlong(x + 0);
    rank = x != x ? ~0ull : bits & SIGN ? ~bits : bits | SIGN;
  } else {
    rank = u64(x) ^ (is_signed<T> ? SIGN : 0);
  }
  if (LARGEST) rank = ~rank;
  Key key;
  if constexpr (RANK_WORDS == 2) key.words[0] = u32(rank >> 32);
  key.words[RANK_WORDS - 1] = u32(rank);
  key.words[RANK_WORDS] = position;
  return key;
}

// One warp finds the bin that holds the `wanted`-th key, and how many keys the bins before it hold.
DEVICE void find_bin(const u32* histogram, u32 wanted, u32& bin, u32& keys_below) {
  constexpr int OWN_BINS = RADIX / WARP_SIZE;
  const int first = threadIdx.x * OWN_BINS;
  u32 own = 0;
  UNROLL for (int i = 0; i < OWN_BINS; i++) own += histogram[first + i];
  u32 through_own = own;
  UNROLL for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
    const u32 earlier = __shfl_up_sync(ALL_LANES, through_own, distance);
    if (threadIdx.x >= distance) through_own += earlier;
  }
  u32 below = through_own - own;
  if (below >= wanted || through_own < wanted) return;
  int at = first;
  while (below + histogram[at] < wanted) below += histogram[at++];
  bin = at;
  keys_below = below;
}

// The radix select: finds a key that exactly k of the row's keys do not exceed.
DEVICE Key select_threshold(const Args& a, const Stored* row) {
  __shared__ u32 histogram[RADIX];
  __shared__ u32 chosen_digit;
  __shared__ u32 keys_below;
  // The k-th key is among the `candidates` keys from `low` to `high`, where it is the `wanted`-th.
  Key low{};
  Key high;
  UNROLL for (int w = 0; w < WORDS; w++) high.words[w] = ~0u;
  idx wanted = a.k();
  idx candidates = a.length();
  UNROLL for (int place = 0; place < DIGITS_PER_WORD * WORDS; place++) {
    if (wanted == candidates) break;
    __syncthreads();
    if (threadIdx.x < RADIX) histogram[threadIdx.x] = 0;
    __syncthreads();
    for (idx i = threadIdx.x; i < a.length(); i += THREADS) {
      const Key key = key_of(widen(row[i]), i);
      if (!(key < low) && !(high < key)) atomicAdd(histogram + key.digit(place), 1u);
    }
    __syncthreads();
    if (threadIdx.x < WARP_SIZE) find_bin(histogram, wanted, chosen_digit, keys_below);
    __syncthreads();
    wanted -= keys_below;
    candidates = histogram[chosen_digit];
    // Both bounds take the digit, in place of all zeros and of all ones.
    low.words[word_of_digit(place)] |= chosen_digit << shift_of_digit(place);
    high.words[word_of_digit(place)] ^= ((RADIX - 1) ^ chosen_digit) << shift_of_digit(place);
  }
  return high;
}

// In this form of the network every exchange puts the smaller key first. So `count` need not be a power of two: the
// missing keys would be the largest, and would never move.
DEVICE void bitonic_sort(Key* keys, idx count) {
  for (idx size = 2; size / 2 < count; size *= 2) {
    for (idx distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (idx pair = threadIdx.x;; pair += THREADS) {
        const idx first = 2 * pair - (pair & (distance - 1));
        const idx second = first ^ (distance * 2 == size ? size - 1 : distance);
        if (first >= count) break;
        if (second < count && keys[second] < keys[first]) {
          const Key moved = keys[first];
          keys[first] = keys[second];
          keys[second] = moved;
        }
      }
    }
  }
  __syncthreads();
}

DEVICE void run(const Args& a) {
  extern __shared__ uint4 shared[];
  __shared__ u32 filled;
  let_dependents_start();
  wait_for_inputs();
  const idx k = a.k();
  if (k > a.length()) return;
  const Stored* const row = a.in0 + blockIdx.x * a.length();
  Key* const keys =
      k <= SHARED_KEYS ? reinterpret_cast<Key*>(shared) : reinterpret_cast<Key*>(a.scratch) + blockIdx.x * k;
  if (threadIdx.x == 0) filled = 0;
  const Key threshold = select_threshold(a, row);
  __syncthreads();
  for (idx i = threadIdx.x; i < a.length(); i += THREADS) {
    const Key key = key_of(widen(row[i]), i);
    if (!(threshold < key)) keys[atomicAdd(&filled, 1u)] = key;
  }
  bitonic_sort(keys, k);
  for (idx i = threadIdx.x; i < k; i += THREADS) a.out0[blockIdx.x * k + i] = keys[i].position();
}
