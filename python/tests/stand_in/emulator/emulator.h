// What the stand-in driver and the translated kernels ask of the emulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>

namespace emulator {

struct Index {
  unsigned x;
  unsigned y;
  unsigned z;
};

// An operand of an `asm` statement: the place of a result, or the bits of an argument.
struct Operand {
  void* place;
  uint64_t bits;

  template <class T> T get() const {
    T value;
    std::memcpy(&value, place ? place : &bits, sizeof value);
    return value;
  }
  template <class T> void set(T value) const { std::memcpy(place, &value, sizeof value); }
};

template <class T> Operand result(T& place) { return {&place, 0}; }
template <class T> Operand argument(T value) {
  Operand operand{nullptr, 0};
  std::memcpy(&operand.bits, &value, sizeof value);
  return operand;
}

// Runs the PTX of an `asm` statement. The text is a literal.
void execute(char const* text, std::initializer_list<Operand> operands);

// Waits for the block, and says whether any thread voted true.
bool block_barrier(bool vote);
// Waits for the warp, and gives the value of each lane.
uint64_t const* warp_values(uint64_t own);

// The block's dynamic shared memory.
char* shared_memory();
uint32_t shared_address(void const* pointer);
char* shared_pointer(uint32_t address);

// What translate.py exports for each `__global__` function.
struct Kernel {
  void (*run)(void const* argument);
  size_t argument_bytes;
};

struct Grid {
  Index blocks;
  Index threads;
  unsigned shared_bytes;
};

// The blocks along z are a cluster.
void launch(Kernel const& kernel, Grid const& grid, void const* argument);

}  // namespace emulator

extern emulator::Index threadIdx, blockIdx, blockDim, gridDim;
