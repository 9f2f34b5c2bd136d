// The kernels that steer the conditional nodes of a CUDA graph, for If and Loop. Older compilers get none of them,
// and then the host reads the conditions.

#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204

using i64 = long long;
using Handle = unsigned long long;

// The driver supplies it.
extern "C" __device__ void cudaGraphSetConditional(Handle handle, unsigned value);

struct Branch {
  Handle handle;
  const unsigned char* flag;
  i64 wanted;
};

extern "C" __global__ void decide_branch(const Branch p) {
  cudaGraphSetConditional(p.handle, (*p.flag != 0) == (p.wanted != 0));
}

struct Loop {
  Handle handle;
  i64* round;
  const i64* most;
  const unsigned char* goes_on;
  // In the host's memory. The host sets it to end a loop that the user has interrupted.
  const volatile i64* stop;
};

// Reading the host's memory takes about as long as a small round.
constexpr i64 ROUNDS_PER_STOP_CHECK = 64;

extern "C" __global__ void start_loop(const Loop p) {
  *p.round = 0;
  cudaGraphSetConditional(p.handle, *p.goes_on != 0 && *p.most > 0);
}

extern "C" __global__ void end_round(const Loop p) {
  const i64 next = *p.round + 1;
  *p.round = next;
  const bool is_stopped = next % ROUNDS_PER_STOP_CHECK == 0 && *p.stop != 0;
  cudaGraphSetConditional(p.handle, *p.goes_on != 0 && next < *p.most && !is_stopped);
}

// With no `round`, it is a plain copy.
struct Stack {
  char* stack;
  const char* layer;
  i64 bytes;
  const i64* round;
  i64 rounds;
};

template <class Unit> __device__ void copy_units(char* to, const char* from, i64 bytes) {
  const i64 units = bytes / sizeof(Unit);
  const i64 threads = i64(gridDim.x) * blockDim.x;
  for (i64 unit = i64(blockIdx.x) * blockDim.x + threadIdx.x; unit < units; unit += threads) {
    reinterpret_cast<Unit*>(to)[unit] = reinterpret_cast<const Unit*>(from)[unit];
  }
}

extern "C" __global__ void stack_layer(const Stack p) {
  const i64 round = p.round ? *p.round : 0;
  if (round >= p.rounds) return;
  char* const to = p.stack + round * p.bytes;
  const i64 address_bits = i64(to) | i64(p.layer) | p.bytes;
  if (address_bits % sizeof(int4) == 0) {
    copy_units<int4>(to, p.layer, p.bytes);
  } else if (address_bits % sizeof(int) == 0) {
    copy_units<int>(to, p.layer, p.bytes);
  } else {
    copy_units<char>(to, p.layer, p.bytes);
  }
}

#endif
