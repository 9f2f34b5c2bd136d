// The part of the stand-in driver that needs the emulator.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "emulator.h"
#include "tensor_map.h"

namespace emulator {

// The image is the path of a library.
inline void* load_module(char const* image) { return dlopen(image, RTLD_NOW); }

inline Kernel const* find_kernel(void* module, std::string const& name) {
  return static_cast<Kernel const*>(dlsym(module, ("emulated_" + name).c_str()));
}

// A launch with its own copy of the argument.
inline std::function<void()> bind(Kernel const* kernel, Grid grid, void const* argument) {
  struct alignas(128) Chunk { char bytes[128]; };
  std::vector<Chunk> copy(kernel->argument_bytes / sizeof(Chunk) + 1);
  std::memcpy(copy.data(), argument, kernel->argument_bytes);
  return [=] { launch(*kernel, grid, copy.data()); };
}

// Fills what all tensor maps have. It is false where the real driver would refuse.
inline bool describe_tensor(TensorMap& map, int type, unsigned rank, char const* base, uint64_t const* sizes, uint64_t const* strides) {
  enum { UINT8 = 0, FLOAT32 = 7, TFLOAT32 = 11 };
  map = {base};
  map.rank = rank;
  map.element_bytes = type == UINT8 ? 1 : type == FLOAT32 || type == TFLOAT32 ? 4 : 2;
  map.rounds_to_tf32 = type == TFLOAT32;
  std::copy_n(sizes, rank, map.sizes);
  std::copy_n(strides, rank - 1, map.strides);
  bool const are_aligned = std::all_of(strides, strides + rank - 1, [](uint64_t stride) { return stride % 16 == 0 && stride >> 40 == 0; });
  return are_aligned && uintptr_t(base) % 16 == 0 && std::count(sizes, sizes + rank, 0) == 0;
}

inline bool describe_box(TensorMap& map, unsigned const* box) {
  std::copy_n(box, map.rank, map.box);
  return std::all_of(box, box + map.rank, [](unsigned size) { return size >= 1 && size <= 256; });
}

inline bool describe_im2col(TensorMap& map, int const* lower, int const* upper, unsigned channels, unsigned pixels, unsigned const* steps) {
  int const reach = map.rank == 4 ? 128 : 16;
  map.box[0] = channels;
  map.box[1] = pixels;
  bool fits = channels <= 256 && pixels <= 1024;
  for (int axis = 0; axis + 2 < map.rank; axis++) {
    map.lower[axis] = lower[axis];
    map.upper[axis] = upper[axis];
    map.steps[axis] = steps[axis + 1];
    fits &= std::min(lower[axis], upper[axis]) >= -reach && std::max(lower[axis], upper[axis]) < reach && steps[axis + 1] <= 8;
  }
  return fits;
}

}  // namespace emulator
