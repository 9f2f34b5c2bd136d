// ldmatrix, mma.sync and wgmma.
//
// In all of their fragments, lane 4r + q has part q of row r of a matrix of 8 rows by 16 bytes.

#include <array>
#include <regex>

#include "machine.h"

namespace emulator {
namespace {

constexpr int MOST_K = 32;
using Row = std::array<float, MOST_K>;

struct Element {
  int bytes;
  float (*value)(uint32_t bits);
};

Element element_named(std::string const& name) {
  if (name == "f16") return {2, [](uint32_t bits) { return from_half(bits); }};
  if (name == "bf16") return {2, [](uint32_t bits) { return from_bf16(bits); }};
  if (name == "tf32") return {4, [](uint32_t bits) { return argument(bits & ~0x1fffu).get<float>(); }};
  if (name == "e4m3") return {1, [](uint32_t bits) { return from_e4m3(bits); }};
  if (name == "s8") return {1, [](uint32_t bits) { return float(int8_t(bits)); }};
  if (name == "u8") return {1, [](uint32_t bits) { return float(uint8_t(bits)); }};
  fail("it does not know the type " + name);
}

// A warp's part of a product.
struct Product {
  int m;
  int n;
  int k;
  bool sums_integers;
  Element a;
  Element b;

  explicit Product(std::string const& text) {
    std::smatch found;
    require(std::regex_search(text, found, std::regex(R"(m(\d+)n(\d+)k(\d+)(?:\.row\.col)?\.(\w+)\.(\w+)\.(\w+))")), "a product has no shape");
    m = std::min(std::stoi(found[1]), 16);
    n = std::stoi(found[2]);
    k = std::stoi(found[3]);
    sums_integers = found[4] == "s32";
    a = element_named(found[5]);
    b = element_named(found[6]);
  }

  int sum_registers() const { return m * n / WARP_SIZE; }
  int registers(int rows) const { return rows * k * a.bytes / 4 / WARP_SIZE; }

  // The rows of a fragment whose registers start at operand `first`.
  void read_fragment(WarpOperands const& lanes, int first, int rows, Element element, Row* to) const {
    int const per_word = 4 / element.bytes;
    for (int row = 0; row < rows; row++) {
      for (int word = 0; word * per_word < k; word++) {
        uint32_t const bits = lanes[row % 8 * 4 + word % 4][first + word / 4 * (rows / 8) + row / 8].bits;
        for (int at = 0; at < per_word; at++) to[row][word * per_word + at] = element.value(bits >> at * 8 * element.bytes);
      }
    }
  }

  // The rows from `first_row` on of the matrix that a wgmma descriptor describes.
  void read_shared(uint64_t descriptor, bool is_transposed, int first_row, int rows, Element element, Row* to) const {
    auto field = [&](int shift) { return uint32_t(descriptor >> shift & 0x3fff) << 4; };
    uint32_t const own_block = shared_address(shared_memory()) >> RANK_SHIFT;
    uint32_t const start = field(0) | own_block << RANK_SHIFT;
    uint32_t const leading_pitch = field(16);
    uint32_t const group_pitch = field(32);
    uint32_t const row_bytes = 256 >> (descriptor >> 62);
    uint32_t const panel = row_bytes / element.bytes;
    for (int row = first_row; row < first_row + rows; row++) {
      for (int at = 0; at < k; at++) {
        int const line = is_transposed ? at : row;
        uint32_t const within = is_transposed ? row / panel * leading_pitch + row % panel * element.bytes : at * element.bytes;
        uint32_t const address = swizzled(start + line / 8 * group_pitch + line % 8 * row_bytes + within, row_bytes);
        // An element is the low bits of the word that starts at it.
        uint32_t bits;
        std::memcpy(&bits, shared_pointer(address), sizeof bits);
        to[row - first_row][at] = element.value(bits);
      }
    }
  }

  void multiply(WarpOperands const& lanes, Row const* rows, Row const* columns, bool adds) const {
    for (int row = 0; row < m; row++) {
      for (int column = 0; column < n; column++) {
        // Sums of 32 products of bytes are exact in a float.
        float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(8)
        for (int at = 0; at < k; at++) sum += rows[row][at] * columns[column][at];
        Operand const& place = lanes[row % 8 * 4 + column % 8 / 2][column / 8 * (m / 4) + row / 8 * 2 + column % 2];
        if (sums_integers) place.set(int(sum) + (adds ? place.get<int>() : 0));
        else place.set(sum + (adds ? place.get<float>() : 0));
      }
    }
  }
};

Instruction for_whole_warp(std::function<void(WarpOperands const&)> work) {
  return [=](Operand const* own) { as_warp(own, work); };
}

Instruction load_matrices(bool is_transposed) {
  return for_whole_warp([=](WarpOperands const& lanes) {
    for (unsigned at = 0; at < WARP_SIZE; at++) require(lanes[at][4].bits % 16 == 0, "ldmatrix is misaligned");
    for (int matrix = 0; matrix < 4; matrix++) {
      auto element = [&](int row, int column) {
        if (is_transposed) std::swap(row, column);
        return uint32_t(reinterpret_cast<uint16_t const*>(shared_pointer(lanes[8 * matrix + row][4].bits))[column]);
      };
      for (unsigned at = 0; at < WARP_SIZE; at++) lanes[at][matrix].set(element(at / 4, at % 4 * 2) | element(at / 4, at % 4 * 2 + 1) << 16);
    }
  });
}

Instruction mma(Product product) {
  return for_whole_warp([=](WarpOperands const& lanes) {
    Row rows[16];
    Row columns[8];
    product.read_fragment(lanes, product.sum_registers(), product.m, product.a, rows);
    product.read_fragment(lanes, product.sum_registers() + product.registers(product.m), product.n, product.b, columns);
    product.multiply(lanes, rows, columns, true);
  });
}

// After the sums, the operands are B's descriptor, A's descriptor or registers, and whether to add.
Instruction wgmma(std::string const& text) {
  Product const product(text);
  bool const has_registers = contains(text, "}, {");
  bool const is_transposed = contains(text, has_registers ? ", 1, 1, 1;" : ", 1, 1, 0, 1;");
  return for_whole_warp([=](WarpOperands const& lanes) {
    static Row rows[16];
    static Row columns[256];
    int const first = product.sum_registers();
    int const warp_in_group = threadIdx.x / WARP_SIZE % 4;
    product.read_shared(lanes[0][first].bits, is_transposed, 0, product.n, product.b, columns);
    if (has_registers) product.read_fragment(lanes, first + 1, 16, product.a, rows);
    else product.read_shared(lanes[0][first + 1].bits, false, 16 * warp_in_group, 16, product.a, rows);
    product.multiply(lanes, rows, columns, lanes[0][first + (has_registers ? 5 : 2)].bits);
  });
}

}  // namespace

Instruction matrix_instruction(std::string const& text) {
  if (contains(text, "ldmatrix")) return load_matrices(contains(text, ".trans"));
  if (contains(text, "wgmma.mma_async")) return wgmma(text);
  // A wgmma has ended when it is issued, which leaves its fences and waits nothing to do.
  if (contains(text, "wgmma.")) return [](Operand const*) {};
  if (contains(text, "mma.sync")) return mma(Product(text));
  return {};
}

}  // namespace emulator
