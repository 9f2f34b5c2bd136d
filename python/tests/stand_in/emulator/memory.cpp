// Barriers, asynchronous copies and TMA.

#include <algorithm>

#include "machine.h"
#include "tensor_map.h"

namespace emulator {
namespace {

struct Mbarrier {
  uint32_t expected : 15;
  uint32_t pending : 15;
  uint32_t parity : 1;
  int32_t pending_bytes;

  void update(int arrivals, int bytes) {
    require(pending >= arrivals, "too many threads arrived at an mbarrier");
    pending -= arrivals;
    pending_bytes += bytes;
    if (pending > 0 || pending_bytes != 0) return;
    pending = expected;
    parity ^= 1;
  }
};
static_assert(sizeof(Mbarrier) == 8);

Mbarrier& mbarrier(Operand address) { return *reinterpret_cast<Mbarrier*>(shared_pointer(address.get<uint32_t>())); }

uint32_t in_block(uint32_t address, uint32_t rank) { return address % (1 << RANK_SHIFT) | rank << RANK_SHIFT; }

void copy_later(Operand to, Operand from, uint32_t bytes, uint32_t read) {
  require(to.bits % bytes == 0 && (read == 0 || from.bits % bytes == 0), "cp.async is misaligned");
  char* destination = shared_pointer(to.get<uint32_t>());
  // Until the wait, the place holds neither the old data nor the new.
  std::memset(destination, 0xff, bytes);
  own_copies().open.push_back([=] {
    std::memset(destination, 0, bytes);
    std::copy_n(from.get<char const*>(), read, destination);
  });
}

// Copies one row of a box, with zeros outside the tensor.
void copy_row(TensorMap const& map, int const* at, uint32_t to) {
  uint32_t const row_bytes = map.box[0] * map.element_bytes;
  char const* row = map.base;
  bool is_inside = true;
  for (int axis = 1; axis < map.rank; axis++) {
    is_inside &= uint32_t(at[axis]) < map.sizes[axis];
    row += at[axis] * map.strides[axis - 1];
  }
  for (int element = 0; element < map.box[0]; element++) {
    int const column = at[0] + element;
    uint32_t bits = 0;
    if (is_inside && uint32_t(column) < map.sizes[0]) std::memcpy(&bits, row + column * map.element_bytes, map.element_bytes);
    if (map.rounds_to_tf32 && (bits >> 23 & 0xff) != 0xff) bits = (bits + 0x1000) & ~0x1fff;
    std::memcpy(shared_pointer(swizzled(to + element * map.element_bytes, row_bytes)), &bits, map.element_bytes);
  }
}

// The operands are the destination, the map, the barrier, the coordinates, and for im2col the tap's offsets.
void copy_tensor(Operand const* o, bool is_im2col) {
  TensorMap const& map = *o[1].get<TensorMap const*>();
  uint32_t const row_bytes = map.box[0] * map.element_bytes;
  require(o[0].bits % 128 == 0, "a TMA copy's destination is misaligned");
  int start[5];
  for (int axis = 0; axis < map.rank; axis++) start[axis] = o[3 + axis].get<int>();
  require(start[0] * map.element_bytes % 16 == 0, "a TMA copy's source is misaligned");
  int rows = map.box[1];
  for (int axis = 2; axis < map.rank && !is_im2col; axis++) rows *= map.box[axis];

  for (int row = 0; row < rows; row++) {
    int at[5] = {start[0]};
    for (int axis = 1, rest = row; axis < map.rank; axis++) {
      if (is_im2col) {
        at[axis] = start[axis] + (axis + 1 < map.rank ? o[2 + map.rank + axis].get<uint16_t>() : 0);
      } else {
        at[axis] = start[axis] + rest % map.box[axis];
        rest /= map.box[axis];
      }
    }
    copy_row(map, at, o[0].get<uint32_t>() + row * row_bytes);
    if (!is_im2col) continue;
    // The window moves on, to the next line and the next image if need be.
    int axis = 1;
    for (; axis + 1 < map.rank; axis++) {
      start[axis] += map.steps[axis - 1];
      if (start[axis] < int(map.sizes[axis]) + map.upper[axis - 1]) break;
      start[axis] = map.lower[axis - 1];
    }
    if (axis + 1 == map.rank) start[axis]++;
  }
  mbarrier(o[2]).update(0, -rows * row_bytes);
}

Instruction barrier_instruction(std::string const& text) {
  auto has = [&](char const* part) { return contains(text, part); };
  if (has("mbarrier.init.")) return [](Operand const* o) { mbarrier(o[0]) = {o[1].get<uint32_t>(), o[1].get<uint32_t>(), 0, 0}; };
  if (has("mbarrier.arrive.expect_tx")) return [](Operand const* o) { mbarrier(o[0]).update(1, o[1].get<int>()); };
  if (has("mbarrier.arrive.")) return [](Operand const* o) { mbarrier(o[0]).update(1, 0); };
  if (has("mbarrier.try_wait.parity")) {
    return [](Operand const* o) {
      Mbarrier const& barrier = mbarrier(o[0]);
      wait_until([&] { return barrier.parity != o[1].get<uint32_t>(); });
    };
  }
  if (has("barrier.cluster.")) {
    return [arrives = has(".arrive"), waits = has(".wait")](Operand const*) {
      if (arrives) cluster_arrive();
      if (waits) cluster_wait();
    };
  }
  if (has("bar.sync") || has("bar.arrive")) {
    return [threads = std::stoi(text.substr(text.find(',') + 1)), waits = has("bar.sync")](Operand const* o) {
      Barrier& barrier = named_barrier(o[0].get<uint32_t>());
      unsigned const phase = barrier.arrive(threads);
      if (waits) barrier.wait(phase);
    };
  }
  if (has("elect.sync")) {
    return [](Operand const* o) {
      warp_values(0);
      o[0].set<uint32_t>(lane() == 0);
    };
  }
  return {};
}

}  // namespace

Instruction memory_instruction(std::string const& text) {
  auto has = [&](char const* part) { return contains(text, part); };
  // Kernels run one after another, and every store is seen at once.
  if (text.empty() || has("griddepcontrol") || has("prefetch") || has("setmaxnreg") || text.rfind("fence.", 0) == 0) {
    return [](Operand const*) {};
  }
  if (has("cp.async.cg")) return [](Operand const* o) { if (o[3].bits) copy_later(o[0], o[1], 16, o[2].bits); };
  if (has("cp.async.ca")) return [](Operand const* o) { if (o[4].bits) copy_later(o[0], o[1], o[2].bits, o[3].bits); };
  if (has("cp.async.commit_group")) return [](Operand const*) { own_copies().commit(); };
  if (has("cp.async.wait_group")) return [](Operand const* o) { own_copies().wait(o[0].bits); };
  if (has("cp.async.bulk.tensor")) return [is_im2col = has("im2col")](Operand const* o) { copy_tensor(o, is_im2col); };
  if (has("ld.global") && has(".v4.u32")) {
    return [](Operand const* o) {
      require(o[4].bits % 16 == 0, "a load is misaligned");
      for (int word = 0; word < 4; word++) o[word].set(o[4].get<uint32_t const*>()[word]);
    };
  }
  if (has("st.relaxed.gpu")) return [](Operand const* o) { *o[0].get<uint64_t*>() = o[1].bits; };
  // Kernels use it only to poll for a word that is not zero.
  if (has("ld.relaxed.gpu")) {
    return [](Operand const* o) {
      wait_until([&] { return *o[1].get<uint64_t const*>() != 0; });
      o[0].set(*o[1].get<uint64_t const*>());
    };
  }
  if (has("st.async")) {
    return [](Operand const* o) {
      for (int word = 0; word < 4; word++) std::memcpy(shared_pointer(o[0].bits + 4 * word), &o[2 + word].bits, 4);
      mbarrier(o[1]).update(0, -16);
    };
  }
  if (has("mapa.shared")) return [](Operand const* o) { o[0].set(in_block(o[0].get<uint32_t>(), o[1].bits)); };
  if (has("mapa.u64")) return [](Operand const* o) { o[0].set(shared_pointer(in_block(shared_address(o[1].get<void*>()), o[2].bits))); };
  return barrier_instruction(text);
}

}  // namespace emulator
