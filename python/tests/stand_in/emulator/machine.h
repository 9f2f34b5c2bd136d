// What the emulator's parts share.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "emulator.h"

namespace emulator {

constexpr unsigned WARP_SIZE = 32;
// An address in shared memory has its block's rank in the cluster from this bit on.
constexpr int RANK_SHIFT = 24;

[[noreturn]] void fail(std::string const& why);
inline void require(bool condition, char const* otherwise) {
  if (!condition) fail(otherwise);
}

inline unsigned lane() { return threadIdx.x % WARP_SIZE; }

// Lets other threads run until the condition holds.
void wait_until(std::function<bool()> const& condition);

struct Barrier {
  unsigned arrived = 0;
  unsigned phase = 0;

  // Gives the phase to wait for the end of.
  unsigned arrive(unsigned expected);
  void wait(unsigned own_phase) const;
};

Barrier& named_barrier(unsigned number);
void cluster_arrive();
void cluster_wait();

// Each lane of the warp brings its operands. The last to come does the work for all.
using WarpOperands = Operand const* [WARP_SIZE];
void as_warp(Operand const* own, std::function<void(WarpOperands const&)> const& work);

// Work that ends when the thread waits for it, and not before, so that a missing wait gives a wrong result.
struct Groups {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> committed;

  void commit();
  void wait(size_t still_pending);
};
Groups& own_copies();

using Instruction = std::function<void(Operand const*)>;
inline bool contains(std::string const& text, char const* part) { return text.find(part) != std::string::npos; }
// Each gives nothing for an instruction that is not of its kind.
Instruction scalar_instruction(std::string const& text);
Instruction memory_instruction(std::string const& text);
Instruction matrix_instruction(std::string const& text);

float from_half(uint16_t bits);
float from_bf16(uint16_t bits);
float from_e4m3(uint8_t code);

// Where TMA and wgmma find an address of a tile with rows of 32, 64 or 128 bytes.
inline uint32_t swizzled(uint32_t address, uint32_t row_bytes) { return address ^ (address >> 7) % (row_bytes / 16) << 4; }

}  // namespace emulator
