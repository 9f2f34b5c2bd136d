// Barriers, TMA and clusters from sm_90 on, and wgmma's bookkeeping on sm_90a. Addresses are in shared memory.

constexpr int WARPS_PER_GROUP = 4;
// The swizzle of a tile follows the address bits, and repeats after this many bytes.
constexpr int SWIZZLE_ALIGNMENT = 1024;

// An array of mbarriers.
struct Barriers {
  u32 start;

  DEVICE u32 operator[](int at) const { return start + 8 * at; }
};

// A place in a ring of stages, and the parity that its barriers have in this lap.
struct Ring {
  int slot = 0;
  int phase = 0;

  DEVICE void advance(int stages) {
    slot++;
    if (slot < stages) return;
    slot = 0;
    phase ^= 1;
  }

  DEVICE void skip(int steps, int stages) {
    for (slot += steps; slot >= stages; slot -= stages) phase ^= 1;
  }
};

// The shuffle tells the compiler that the number is the same in the whole warp.
DEVICE int uniform_warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// Moves registers between the warpgroups of a block. Each names what it keeps for one thread.
template <int COUNT> DEVICE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

DEVICE void barrier_init(u32 barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count));
}
DEVICE void barrier_expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
DEVICE void barrier_arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

// A wrong byte count becomes an error instead of a hang.
DEVICE void barrier_wait(u32 barrier, int parity) {
  asm volatile(
      "{.reg .pred p; .reg .u32 tries; mov.u32 tries, 0;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;\n"
      "add.u32 tries, tries, 1; setp.lt.u32 p, tries, 4194304; @p bra again; trap;\n"
      "done:}" ::"r"(barrier), "r"(parity) : "memory");
}
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void warpgroup_sync(int group) { asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory"); }

DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// sm_120 has no instruction for a copy that might go to another block, and would call a routine for it.
#if __CUDA_ARCH__ >= 1200
#define OWN_SHARED ".shared::cta"
#else
#define OWN_SHARED ".shared::cluster"
#endif
#define COPY_TENSOR(rank, mode) "cp.async.bulk.tensor." rank OWN_SHARED ".global" mode ".mbarrier::complete_tx::bytes"
DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, int x, int y) {
  asm volatile(COPY_TENSOR("2d", "") " [%0], [%1, {%3, %4}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y) : "memory");
}
// The same for data that nothing will read again, which is then the first to leave L2.
DEVICE void load_spent_box(u32 to, const TensorMap& map, u32 barrier, int x, int y) {
  // The policy that `createpolicy.fractional.L2::evict_first` makes.
  constexpr u64 EVICT_FIRST = 0x12f0000000000000;
  asm volatile(COPY_TENSOR("2d", "") ".L2::cache_hint [%0], [%1, {%3, %4}], [%2], %5;"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "l"(EVICT_FIRST) : "memory");
}
DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, int x, int y, int z) {
  asm volatile(COPY_TENSOR("3d", "") " [%0], [%1, {%3, %4, %5}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z) : "memory");
}
DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, int c, int x, int y, int image) {
  asm volatile(COPY_TENSOR("4d", "") " [%0], [%1, {%3, %4, %5, %6}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(c), "r"(x), "r"(y), "r"(image) : "memory");
}
DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, int c, int x, int y, int z, int image) {
  asm volatile(COPY_TENSOR("5d", "") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(c), "r"(x), "r"(y), "r"(z), "r"(image) : "memory");
}
DEVICE void load_voxels(u32 to, const TensorMap& map, u32 barrier, int c, int x, int y, int z, int image, u16 dx, u16 dy, u16 dz) {
  asm volatile(COPY_TENSOR("5d", ".im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(c), "r"(x), "r"(y), "r"(z), "r"(image), "h"(dx), "h"(dy), "h"(dz) : "memory");
}
DEVICE void load_pixels(u32 to, const TensorMap& map, u32 barrier, int c, int x, int y, int image, u16 dx, u16 dy) {
  asm volatile(COPY_TENSOR("4d", ".im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(c), "r"(x), "r"(y), "r"(image), "h"(dx), "h"(dy) : "memory");
}

DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
DEVICE u32 in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
// Stores four words in another block of the cluster, and counts their bytes on its barrier.
DEVICE void send(u32 to, u32 barrier, const Lanes<Sum, 4>& values) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
               ::"r"(to), "r"(barrier), "r"(values.words[0]), "r"(values.words[1]), "r"(values.words[2]), "r"(values.words[3]) : "memory");
}

// After ordinary stores to shared memory that wgmma will read.
DEVICE void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps ordinary uses of the accumulators outside the wgmma pipeline, which ptxas would serialize.
DEVICE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
DEVICE void pin(u32& word) { asm volatile("" : "+r"(word)::"memory"); }
DEVICE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
template <int N> DEVICE void pin(float (&sums)[N]) {
  UNROLL for (int i = 0; i < N; i++) pin(sums[i]);
}
template <class T, int SLABS, int N> DEVICE void pin(T (&sums)[SLABS][N]) {
  UNROLL for (int i = 0; i < SLABS * N; i++) pin(sums[i / N][i % N]);
}

// A K-major operand with swizzled rows of ROW_BYTES, whose groups of eight rows lie `group_pitch` apart.
// The swizzle follows the address bits, so the start may be any row of a tile that is itself aligned.
template <int ROW_BYTES> DEVICE u64 descriptor(u32 address, u32 group_pitch) {
  constexpr u64 SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | 1ull << 16 | u64(group_pitch >> 4) << 32 | SWIZZLE << 62;
}

// A 16-bit B whose columns are neighbours, in swizzled panels of 64 that lie `panel_pitch` apart.
DEVICE u64 transposed_descriptor(u32 address, u32 panel_pitch) {
  constexpr u64 SWIZZLE = 1;
  constexpr u64 GROUP_PITCH = 8 * 128;
  return (address & 0x3ffff) >> 4 | u64(panel_pitch >> 4) << 16 | (GROUP_PITCH >> 4) << 32 | SWIZZLE << 62;
}
