// Prints the rate of a bare loop of mma.sync in FP16 with FP32 sums: the ceiling of the kernels for sm_80.
// Build it with `nvcc -O3 -arch=native bench/mma_rate.cu`.

#include <cstdio>

constexpr int THREADS = 256;
constexpr int ROUNDS = 2048;
// A warp's tile is 64 by 64, in slabs of 16 rows by runs of 8 columns.
constexpr int SLABS = 4;
constexpr int RUNS = 8;
constexpr double FLOPS_PER_MMA = 2.0 * 16 * 8 * 16;

// Two FP16 numbers of either sign, from 0.5 to 1. Zeros would draw less power, and run faster.
__device__ unsigned random_pair(unsigned seed) { return (seed * 2654435761u & 0x83ff83ff) | 0x38003800; }

__global__ void __launch_bounds__(THREADS) multiply(float* out) {
  unsigned a[SLABS][4];
  unsigned b[RUNS][2];
  for (int i = 0; i < 16; i++) {
    a[i / 4][i % 4] = random_pair(threadIdx.x * 32 + i);
    b[i / 2][i % 2] = random_pair(threadIdx.x * 32 + 16 + i);
  }
  float sums[SLABS * RUNS][4] = {};
#pragma unroll 2
  for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
    for (int i = 0; i < SLABS * RUNS; i++) {
      const unsigned* left = a[i % SLABS];
      const unsigned* right = b[i / SLABS];
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
                   : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
    }
  }
  float total = 0;
#pragma unroll
  for (int i = 0; i < 4 * SLABS * RUNS; i++) total += sums[i / 4][i % 4];
  out[blockIdx.x * THREADS + threadIdx.x] = total;
}

int main() {
  constexpr int LAUNCHES = 2000;
  int blocks = 0;
  float* out = nullptr;
  cudaEvent_t start, end;
  cudaDeviceGetAttribute(&blocks, cudaDevAttrMultiProcessorCount, 0);
  cudaMalloc(&out, blocks * THREADS * sizeof(float));
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  multiply<<<blocks, THREADS>>>(out);
  cudaEventRecord(start);
  for (int launch = 0; launch < LAUNCHES; launch++) multiply<<<blocks, THREADS>>>(out);
  cudaEventRecord(end);
  if (const cudaError_t error = cudaEventSynchronize(end)) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    return 1;
  }
  float ms = 0;
  cudaEventElapsedTime(&ms, start, end);
  std::printf("%.0f TFLOP/s\n", FLOPS_PER_MMA * SLABS * RUNS * ROUNDS * (THREADS / 32) * blocks * LAUNCHES / ms / 1e9);
}
