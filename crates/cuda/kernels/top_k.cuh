// One block for each row. A key is the element's rank as an unsigned number and then its position,
// so keys differ and the result is that of a stable sort. A radix selection finds the k smallest keys,
// and a bitonic network sorts them: in shared memory if they fit, and otherwise in scratch.

constexpr int WORDS = sizeof(Value) > 4 ? 3 : 2;

struct Key {
  u32 words[WORDS];

  DEVICE u32 digit(int place) const { return words[place / 4] >> (24 - place % 4 * 8) & 255; }
  DEVICE bool operator<(const Key& other) const {
    UNROLL for (int w = 0; w < WORDS - 1; w++)
      if (words[w] != other.words[w]) return words[w] < other.words[w];
    return words[WORDS - 1] < other.words[WORDS - 1];
  }
};

template <class T> DEVICE Key key_of(T x, idx position) {
  constexpr u64 SIGN = 1ull << (WORDS == 3 ? 63 : 31);
  u64 rank;
  if constexpr (same_type<T, float> || same_type<T, double>) {
    // Adding zero makes both zeros one.
    const u64 bits = same_type<T, float> ? __float_as_uint(x + 0) : __double_as_longlong(x + 0);
    rank = x != x ? ~0ull : bits & SIGN ? ~bits : bits | SIGN;
  } else {
    rank = u64(x) ^ (is_signed<T> ? SIGN : 0);
  }
  if (LARGEST) rank = ~rank;
  Key key;
  key.words[0] = u32(rank >> 32 * (WORDS - 2)), key.words[WORDS - 2] = u32(rank), key.words[WORDS - 1] = position;
  return key;
}

// A key that exactly k of the row's keys do not exceed.
DEVICE Key threshold(const Args& a, const Stored* row) {
  __shared__ u32 counts[256], chosen, skipped;
  Key low{}, high;
  UNROLL for (int w = 0; w < WORDS; w++) high.words[w] = ~0u;
  idx wanted = a.k(), candidates = a.length();
  UNROLL for (int place = 0; place < 4 * WORDS; place++) {
    if (wanted == candidates) break;
    __syncthreads();
    if (threadIdx.x < 256) counts[threadIdx.x] = 0;
    __syncthreads();
    for (idx i = threadIdx.x; i < a.length(); i += THREADS) {
      const Key key = key_of(widen(row[i]), i);
      if (!(key < low) && !(high < key)) atomicAdd(counts + key.digit(place), 1u);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      u32 digit = 0, before = 0;
      while (before + counts[digit] < wanted) before += counts[digit++];
      chosen = digit, skipped = before;
    }
    __syncthreads();
    wanted -= skipped, candidates = counts[chosen];
    low.words[place / 4] |= chosen << (24 - place % 4 * 8), high.words[place / 4] ^= (255 ^ chosen) << (24 - place % 4 * 8);
  }
  return high;
}

DEVICE void run(const Args& a) {
  extern __shared__ uint4 shared[];
  __shared__ u32 filled;
  let_dependents_start();
  wait_for_inputs();
  const idx k = a.k();
  if (k > a.length()) return;
  const Stored* const row = a.in0 + blockIdx.x * a.length();
  Key* const keys = k <= SHARED_KEYS ? reinterpret_cast<Key*>(shared) : reinterpret_cast<Key*>(a.scratch) + blockIdx.x * k;
  if (threadIdx.x == 0) filled = 0;
  const Key last = threshold(a, row);
  __syncthreads();
  for (idx i = threadIdx.x; i < a.length(); i += THREADS)
    if (const Key key = key_of(widen(row[i]), i); !(last < key)) keys[atomicAdd(&filled, 1u)] = key;
  // In this form every exchange puts the smaller key first, so the missing keys up to a power of two never move.
  for (idx size = 2; size / 2 < k; size *= 2) {
    for (idx distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (idx pair = threadIdx.x;; pair += THREADS) {
        const idx first = 2 * pair - (pair & (distance - 1)), second = first ^ (distance * 2 == size ? size - 1 : distance);
        if (first >= k) break;
        if (second < k && keys[second] < keys[first]) {
          const Key moved = keys[first];
          keys[first] = keys[second], keys[second] = moved;
        }
      }
    }
  }
  __syncthreads();
  for (idx i = threadIdx.x; i < k; i += THREADS) a.out0[blockIdx.x * k + i] = keys[i].words[WORDS - 1];
}
