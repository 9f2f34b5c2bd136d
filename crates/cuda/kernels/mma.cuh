// Warp-level tensor-core instructions and asynchronous copies, with stand-ins for older targets.

DEVICE void load_matrices(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}
DEVICE void load_matrices_transposed(u32 (&to)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

// Adds 16 rows by 8 columns over 32 bytes of K. Float operands are TF32, and bytes FP8.
template <class T> DEVICE void mma(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape_and_types)                                                                                       \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
  if constexpr (same_type<T, half>) MMA("m16n8k16.row.col.f32.f16.f16");
  else if constexpr (same_type<T, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16");
  else if constexpr (same_type<T, e4m3>) MMA("m16n8k32.row.col.f32.e4m3.e4m3");
  else MMA("m16n8k8.row.col.f32.tf32.tf32");
#else
  UNROLL for (int k = 0; k < 2; k++)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k ? b1 : b0));
#endif
#undef MMA
}

// The same for 8-bit integers. B is signed.
template <class T> DEVICE void mma(int* d, const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
#define MMA(type)                                                                                                               \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#else
#define MMA(type)                                                                              \
  UNROLL for (int i = 0; i < 4; i++)                                                           \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
        : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i / 2 ? b1 : b0))
#endif
  if constexpr (same_type<T, u8>) { MMA("u8"); }
  else { MMA("s8"); }
#undef MMA
}

// Whether cp.async can copy W elements. It neither converts nor moves less than a word.
template <int W, class To, class From> constexpr bool copies_directly = __CUDA_ARCH__ >= 800 && same_type<To, From> && W * sizeof(To) >= 4;

// The two halves of a copy through registers. What is not `inside` is zero.
template <int W, class From> DEVICE Lanes<From, W> load_for_shared(const From* from, bool inside) {
  return load<W, least<int>(W, 16 / sizeof(From))>(from, 1, inside ? W : 0);
}
template <class To, class From, int W> DEVICE void store_converted(To* to, const Lanes<From, W>& lanes) {
  if constexpr (same_type<To, From>) {
    store<W>(to, 1, W, lanes);
  } else {
    float values[W];
    UNROLL for (int l = 0; l < W; l++) values[l] = lanes[l];
    store<W>(to, 1, W, pack<To>(values));
  }
}

// Copies W elements to shared memory, or zeros if they are not `inside`. Finish with `await_copies`.
template <int W, class To, class From> DEVICE void copy_to_shared(To* to, const From* from, bool inside, bool is_wanted = true) {
  constexpr int BYTES = W * sizeof(To);
  if constexpr (!copies_directly<W, To, From>) {
    if (is_wanted) store_converted(to, load_for_shared<W>(from, inside));
  } else if constexpr (BYTES == 16) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2;}"
                 ::"r"(shared_address(to)), "l"(from), "r"(inside ? 16 : 0), "r"(u32(is_wanted)) : "memory");
  } else {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %4, 0; @p cp.async.ca.shared.global [%0], [%1], %2, %3;}"
                 ::"r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(inside ? BYTES : 0), "r"(u32(is_wanted)) : "memory");
  }
}

DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's newest groups of copies are still in flight.
template <int PENDING> DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
