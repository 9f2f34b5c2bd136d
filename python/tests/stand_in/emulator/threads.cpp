// Runs a grid, one cluster at a time. Each thread is a coroutine, which runs until it has to wait. Blocks that wait for
// later ones are joined by those.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <unordered_map>

#include "machine.h"

emulator::Index threadIdx, blockIdx, blockDim, gridDim;

// Saves the registers that a callee must keep and the stack pointer, and continues on another stack.
extern "C" [[gnu::visibility("hidden")]] void switch_stacks(void** from, void* to);
asm(R"(.text
.globl switch_stacks
.hidden switch_stacks
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret)");

namespace emulator {
namespace {

constexpr int SAVED_REGISTERS = 6;
constexpr size_t STACK_BYTES = 64 << 10;
constexpr unsigned MOST_THREADS = 1024;
constexpr unsigned MOST_BLOCKS = 16;
// Dynamic shared memory follows the kilobyte that the system keeps.
constexpr uint32_t SHARED_START = 1024;
constexpr uint32_t SHARED_BYTES = 256 << 10;
constexpr uint32_t GUARD_BYTES = 4096;
// As a float of any width, this is NaN.
constexpr char UNWRITTEN = '\xff';

struct Thread {
  void* stack_pointer;
  unsigned number;
  unsigned rank;
  bool has_ended = false;
  std::function<bool()> const* awaited = nullptr;
  unsigned cluster_phase = 0;
  Groups copies;
};

struct Warp {
  Barrier barrier;
  WarpOperands operands;
  uint64_t values[WARP_SIZE];
};

struct Block {
  unsigned running;
  unsigned waiting = 0;
  unsigned phase = 0;
  // By the parity of the phase.
  bool votes[2] = {};
  Barrier named[16];
  Warp warps[MOST_THREADS / WARP_SIZE];

  // Threads that have ended do not count.
  void release_if_complete() {
    if (waiting == 0 || waiting < running) return;
    waiting = 0;
    phase++;
    votes[phase % 2] = false;
  }
};

alignas(4096) char stacks[MOST_BLOCKS * MOST_THREADS][STACK_BYTES];
alignas(1024) char shared[MOST_BLOCKS][SHARED_BYTES];
std::deque<Block> blocks;
Barrier cluster_barrier;
Kernel const* running_kernel;
void const* running_argument;
uint32_t shared_end;
Thread* current;
void* scheduler;

Block& own_block() { return blocks[current->rank]; }

void run_thread() {
  running_kernel->run(running_argument);
  current->has_ended = true;
  own_block().running--;
  own_block().release_if_complete();
  switch_stacks(&current->stack_pointer, scheduler);
}

void start_block(std::deque<Thread>& threads) {
  unsigned const rank = blocks.size();
  blocks.push_back(Block{blockDim.x});
  std::fill_n(shared[rank], shared_end + GUARD_BYTES, UNWRITTEN);
  for (unsigned number = 0; number < blockDim.x; number++) {
    // The stack is as if `run_thread` had been called, with the alignment that a call leaves.
    void** return_address = reinterpret_cast<void**>(std::end(stacks[threads.size()])) - 2;
    *return_address = reinterpret_cast<void*>(run_thread);
    threads.push_back({return_address - SAVED_REGISTERS, number, rank});
  }
}

// Gives the next cluster that has not run.
unsigned run_cluster(unsigned first) {
  blocks.clear();
  cluster_barrier = {};
  std::deque<Thread> threads;
  while (blocks.size() < gridDim.z) start_block(threads);
  // A missing barrier may show in one order only.
  if (first % 2) std::reverse(threads.begin(), threads.end());
  for (size_t left = threads.size(); left > 0;) {
    bool has_moved = false;
    for (Thread& thread : threads) {
      if (thread.has_ended || (thread.awaited && !(*thread.awaited)())) continue;
      current = &thread;
      threadIdx = {thread.number, 0, 0};
      blockIdx.x = first + thread.rank / gridDim.z;
      blockIdx.z = thread.rank % gridDim.z;
      switch_stacks(&scheduler, thread.stack_pointer);
      left -= thread.has_ended;
      has_moved = true;
    }
    if (has_moved) continue;
    require(gridDim.z == 1 && first + blocks.size() < gridDim.x && blocks.size() < MOST_BLOCKS, "all threads wait for each other");
    start_block(threads);
    left += blockDim.x;
  }
  for (unsigned rank = 0; rank < blocks.size(); rank++) {
    char const* guard = shared[rank] + shared_end;
    require(std::count(guard, guard + GUARD_BYTES, UNWRITTEN) == GUARD_BYTES, "a block wrote past its shared memory");
  }
  return first + blocks.size() / gridDim.z;
}

Instruction decode(std::string const& text) {
  for (auto decoder : {scalar_instruction, memory_instruction, matrix_instruction}) {
    if (Instruction instruction = decoder(text)) return instruction;
  }
  fail("it does not know the instruction " + text);
}

// By the address of the text, which stays since kernels are never unloaded.
std::unordered_map<char const*, Instruction> decoded;

}  // namespace

void fail(std::string const& why) {
  std::fprintf(stderr, "emulator: %s (block %u, thread %u)\n", why.c_str(), blockIdx.x, threadIdx.x);
  std::abort();
}

void launch(Kernel const& kernel, Grid const& grid, void const* argument) {
  require(grid.blocks.z <= MOST_BLOCKS && grid.threads.x <= MOST_THREADS, "the launch is too large");
  running_kernel = &kernel;
  running_argument = argument;
  gridDim = grid.blocks;
  blockDim = grid.threads;
  shared_end = SHARED_START + grid.shared_bytes;
  for (unsigned next = 0; next < gridDim.x;) next = run_cluster(next);
}

void execute(char const* text, std::initializer_list<Operand> operands) {
  Instruction& instruction = decoded[text];
  if (!instruction) instruction = decode(text);
  instruction(operands.begin());
}

void wait_until(std::function<bool()> const& condition) {
  if (condition()) return;
  current->awaited = &condition;
  switch_stacks(&current->stack_pointer, scheduler);
  current->awaited = nullptr;
}

unsigned Barrier::arrive(unsigned expected) {
  if (++arrived < expected) return phase;
  arrived = 0;
  return phase++;
}

void Barrier::wait(unsigned own_phase) const {
  wait_until([&] { return phase != own_phase; });
}

Barrier& named_barrier(unsigned number) { return own_block().named[number]; }
void cluster_arrive() { current->cluster_phase = cluster_barrier.arrive(gridDim.z * blockDim.x); }
void cluster_wait() { cluster_barrier.wait(current->cluster_phase); }

bool block_barrier(bool vote) {
  Block& block = own_block();
  unsigned const phase = block.phase;
  block.votes[phase % 2] |= vote;
  block.waiting++;
  block.release_if_complete();
  wait_until([&] { return block.phase != phase; });
  return block.votes[phase % 2];
}

void as_warp(Operand const* own, std::function<void(WarpOperands const&)> const& work) {
  Warp& warp = own_block().warps[threadIdx.x / WARP_SIZE];
  warp.operands[lane()] = own;
  unsigned const phase = warp.barrier.arrive(WARP_SIZE);
  if (phase != warp.barrier.phase) work(warp.operands);
  warp.barrier.wait(phase);
}

// The values stay until every lane has come to the warp's next meeting, and so has read them.
uint64_t const* warp_values(uint64_t own) {
  uint64_t* values = own_block().warps[threadIdx.x / WARP_SIZE].values;
  Operand const operand = argument(own);
  as_warp(&operand, [&](WarpOperands const& lanes) {
    for (unsigned at = 0; at < WARP_SIZE; at++) values[at] = lanes[at]->bits;
  });
  return values;
}

Groups& own_copies() { return current->copies; }

void Groups::commit() {
  committed.push_back(std::move(open));
  open.clear();
}

void Groups::wait(size_t still_pending) {
  for (; committed.size() > still_pending; committed.pop_front()) {
    for (auto const& work : committed.front()) work();
  }
}

char* shared_memory() { return shared[current->rank] + SHARED_START; }

uint32_t shared_address(void const* pointer) {
  size_t const offset = static_cast<char const*>(pointer) - shared[0];
  require(offset < sizeof shared, "only dynamic shared memory has addresses");
  return offset / SHARED_BYTES << RANK_SHIFT | offset % SHARED_BYTES;
}

char* shared_pointer(uint32_t address) {
  uint32_t const rank = address >> RANK_SHIFT;
  uint32_t const offset = address - (rank << RANK_SHIFT);
  require(rank < blocks.size() && offset >= SHARED_START && offset < shared_end, "an address is outside shared memory");
  return shared[rank] + offset;
}

}  // namespace emulator
