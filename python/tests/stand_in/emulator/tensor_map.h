// The stand-in's CUtensorMap.
#pragma once

#include <cstdint>

namespace emulator {

struct TensorMap {
  char const* base;
  // The product clears a bit of the real second word.
  uint64_t unused;
  uint32_t sizes[5];
  // For im2col: the channels and the pixels.
  uint16_t box[5];
  // The corners and steps of im2col's window positions.
  int16_t lower[3];
  int16_t upper[3];
  uint8_t steps[3];
  uint8_t rank;
  uint8_t element_bytes;
  bool rounds_to_tf32;
  // In bytes, from the second axis on.
  uint64_t strides[4];
};
static_assert(sizeof(TensorMap) <= 128);

}  // namespace emulator
