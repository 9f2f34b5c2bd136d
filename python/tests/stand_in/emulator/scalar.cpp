// Conversions and arithmetic, as the PTX ISA defines them.

#include <immintrin.h>

#include <algorithm>
#include <cmath>

#include "machine.h"

namespace emulator {

float from_half(uint16_t bits) { return _cvtsh_ss(bits); }
float from_bf16(uint16_t bits) { return argument(uint32_t(bits) << 16).get<float>(); }

float from_e4m3(uint8_t code) {
  int const exponent = code >> 3 & 15;
  int const mantissa = code & 7;
  if (exponent == 15 && mantissa == 7) return NAN;
  float const size = exponent ? std::ldexp(8 + mantissa, exponent - 10) : std::ldexp(mantissa, -9);
  return code & 0x80 ? -size : size;
}

namespace {

uint32_t to_half(float x) { return _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT); }

uint32_t to_bf16(float x) {
  uint32_t const bits = argument(x).get<uint32_t>();
  return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The nearest finite code, and of two the even one.
uint32_t to_e4m3(float x) {
  constexpr uint32_t LARGEST = 0x7e;
  if (std::isnan(x)) return 0x7f;
  uint32_t code = 0;
  for (; code < LARGEST; code++) {
    float const middle = (from_e4m3(code) + from_e4m3(code + 1)) / 2;
    if (std::fabs(x) < middle || (std::fabs(x) == middle && code % 2 == 0)) break;
  }
  return code | std::signbit(x) << 7;
}

float greater(float a, float b) { return std::isnan(a) || std::isnan(b) ? NAN : std::fmax(a, b); }

// Rounds two floats into one register, the first into its upper half.
template <class Pair> Instruction packing(uint32_t (*round)(float)) {
  return [=](Operand const* o) { o[0].set(Pair(round(o[1].get<float>()) << 4 * sizeof(Pair) | round(o[2].get<float>()))); };
}

// `function` gets a way to read the same half of any operand.
template <class Function> Instruction on_halves(Function function) {
  return [=](Operand const* o) {
    uint32_t word = 0;
    for (int shift : {0, 16}) word |= function([&](int at) { return uint16_t(o[at].get<uint32_t>() >> shift); }) << shift;
    o[0].set(word);
  };
}

Instruction packing_bytes(int low) {
  return [=](Operand const* o) {
    uint32_t word = 0;
    for (int at = 0; at < 4; at++) word |= uint32_t(std::clamp(o[1 + at].get<int>(), low, low + 255) & 0xff) << 8 * at;
    o[0].set(word);
  };
}

}  // namespace

Instruction scalar_instruction(std::string const& text) {
  auto has = [&](char const* part) { return contains(text, part); };
  if (has("cvt.f32.f16")) {
    int const shift = has("%0, h;") ? 16 : 0;
    return [=](Operand const* o) { o[0].set(from_half(o[1].get<uint32_t>() >> shift)); };
  }
  if (has("cvt.rn.f16.f32")) return [](Operand const* o) { o[0].set(uint16_t(to_half(o[1].get<float>()))); };
  if (has("cvt.rn.f16x2.f32")) return packing<uint32_t>(to_half);
  if (has("cvt.rn.bf16x2.f32")) return packing<uint32_t>(to_bf16);
  if (has("cvt.rn.satfinite.e4m3x2.f32")) return packing<uint16_t>(to_e4m3);
  if (has("cvt.rn.f16x2.e4m3x2")) {
    return [](Operand const* o) { o[0].set(to_half(from_e4m3(o[1].bits >> 8)) << 16 | to_half(from_e4m3(o[1].bits))); };
  }
  if (has("cvt.pack.sat.")) return packing_bytes(has(".s8") ? -128 : 0);
  if (has("max.NaN.f32")) return [](Operand const* o) { o[0].set(greater(o[0].get<float>(), o[1].get<float>())); };
  if (has("min.NaN.f32")) return [](Operand const* o) { o[0].set(-greater(-o[0].get<float>(), -o[1].get<float>())); };
  if (has("max.u16x2")) return on_halves([](auto half) { return uint32_t(std::max(half(0), half(1))); });
  if (has("max.NaN.f16x2")) return on_halves([](auto half) { return to_half(greater(from_half(half(0)), from_half(half(1)))); });
  if (has("fma.rn.f16x2")) {
    return on_halves([](auto half) { return to_half(std::fma(from_half(half(1)), from_half(half(2)), from_half(half(3)))); });
  }
  if (has("lop3.b32") && has("0xea")) return [](Operand const* o) { o[0].set<uint32_t>((o[0].get<uint32_t>() & o[1].bits) | o[2].bits); };
  if (has("ex2.approx")) return [](Operand const* o) { o[0].set(std::exp2(o[0].get<float>())); };
  if (has("rcp.approx")) return [](Operand const* o) { o[0].set(1 / o[0].get<float>()); };
  return {};
}

}  // namespace emulator
