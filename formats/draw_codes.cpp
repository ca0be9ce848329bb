#include <cmath>

#include "core/wide_loops.hpp"
#include "formats/draw.hpp"
#include "formats/row_reader.hpp"

namespace fmoe {
namespace {

constexpr uint8_t kE4m3Of448 = 0x7E;

bool is_integer(NumberCode code) {
  return code == NumberCode::uint4 || code == NumberCode::uint8 || code == NumberCode::int8;
}

// An engine that wants power-of-two scales quantises FP8 again from each block's largest weight. With 448 in
// the block it finds the scale and the codes that were there.
bool needs_448_in_each_block(Format format) {
  const FormatArray* scales = format->find(ArrayRole::scales);
  return format->codes().code == NumberCode::e4m3 && scales != nullptr && scales->powers_of_two;
}

FMOE_WIDE_LOOPS void replace_nans(uint8_t* e4m3, size_t count, bool fnuz) {
  const uint8_t mask = fnuz ? 0xFF : 0x7F;
  const uint8_t nan = fnuz ? 0x80 : 0x7F;
#pragma omp simd
  for (size_t i = 0; i < count; ++i) e4m3[i] ^= static_cast<uint8_t>((e4m3[i] & mask) == nan);
}

// A code whose mirror image about the zero would be out of range becomes the zero, so both signs are as
// likely.
inline uint8_t balanced(uint8_t code, uint8_t zero, uint8_t largest) {
  const uint8_t reach = std::min<uint8_t>(zero, largest - zero);
  return static_cast<uint8_t>(std::max(code, zero) - std::min(code, zero)) <= reach ? code : zero;
}

FMOE_WIDE_LOOPS void balance(NumberCode code, uint8_t* codes, const uint8_t* zeros, size_t count) {
  if (code == NumberCode::uint4) {
#pragma omp simd
    for (size_t i = 0; i < count; ++i)
      codes[i] = balanced(codes[i] & 15, zeros[i] & 15, 15) | balanced(codes[i] >> 4, zeros[i] >> 4, 15) << 4;
    return;
  }
  // Flipping the top bit turns a signed byte into an unsigned one of the same order.
  const uint8_t flip = code == NumberCode::int8 ? 0x80 : 0;
#pragma omp simd
  for (size_t i = 0; i < count; ++i) codes[i] = balanced(codes[i] ^ flip, zeros[i] ^ flip, 255) ^ flip;
}

class CodeDrawer {
 public:
  CodeDrawer(const MatrixShape& shape, const Matrix& drawn, std::span<uint8_t> codes, Random& random)
      : m_shape(shape), m_drawn(drawn), m_codes(codes), m_random(random) {}

  void fill_dense() {
    m_random.fill(m_codes);
    if (m_array.code == NumberCode::e4m3) replace_nans(m_codes.data(), m_codes.size(), m_shape.fnuz);
    if (needs_448_in_each_block(m_shape.format)) put_448_in_each_block();
    if (!is_integer(m_array.code)) return;
    for_lines([&](uint8_t* line, std::span<const uint8_t> zeros) {
      balance(m_array.code, line, zeros.data(), zeros.size());
    });
    // Balancing took out an end of the range, which real checkpoints use. Each row gets one end back.
    for (int64_t row = 0; row < m_shape.rows; ++row) {
      const int end = (m_array.code == NumberCode::int8 ? 0x80 : 0) - m_random.below(2);
      set(row, m_random.below(static_cast<int>(m_shape.depth)), static_cast<uint8_t>(end));
    }
  }

  void fill_selectors() {
    for_lines([](uint8_t* line, std::span<const uint8_t> zeros) { std::ranges::copy(zeros, line); });
    pick_selectors(m_shape, m_random, [&](int64_t row, int64_t input, uint8_t code) {
      if (m_array.code == NumberCode::e4m3) replace_nans(&code, 1, m_shape.fnuz);
      set(row, input, code);
    });
  }

 private:
  RowPlaces places(int64_t row) const { return m_array.places(m_shape.rows, m_shape.depth, row); }

  void write(uint8_t* bytes, int64_t place, uint8_t code) const {
    if (m_has_nibbles) return write_nibble(bytes, place, code);
    bytes[place] = code;
  }

  void set(int64_t row, int64_t input, uint8_t code) { write(m_codes.data(), places(row)[input], code); }

  void put_448_in_each_block() {
    const WeightBlock block = m_shape.format->find(ArrayRole::scales)->block_in(m_shape.rows, m_shape.depth);
    const auto within = [&](int64_t first, int64_t size, int length) {
      return first + m_random.below(static_cast<int>(std::min<int64_t>(length, size - first)));
    };
    for (int64_t first_row = 0; first_row < m_shape.rows; first_row += block.rows) {
      const RowPlaces row = places(within(first_row, m_shape.rows, block.rows));
      for (int64_t first = 0; first < m_shape.depth; first += block.depth) {
        uint8_t& code = m_codes[row[within(first, m_shape.depth, block.depth)]];
        code = (code & 0x80) | kE4m3Of448;
      }
    }
  }

  // Calls `visit` with each line of the array, which is one index of its outer dimension, and with the bytes
  // that would make all the line's weights zero.
  template <typename Visit>
  void for_lines(Visit visit) {
    const int64_t lines = m_array.shape(m_shape.rows, m_shape.depth).front();
    const int usual = RowGroups::usual_zero(m_array.code);
    std::vector<uint8_t> zeros(m_codes.size() / lines, m_has_nibbles ? usual * 0x11 : usual);
    const bool zeros_vary = m_shape.format->zeros_vary;
    for (int64_t line = 0; line < lines; ++line) {
      if (zeros_vary) update_zeros(line, lines, zeros);
      visit(m_codes.data() + line * zeros.size(), zeros);
    }
  }

  // `zeros` holds those of the line before.
  void update_zeros(int64_t line, int64_t lines, std::span<uint8_t> zeros) const {
    const int64_t rows = m_array.transposed ? m_shape.rows : m_shape.rows / lines;
    const int64_t inputs = m_array.transposed ? m_shape.depth / lines : m_shape.depth;
    const int64_t first_row = m_array.transposed ? 0 : line * rows;
    const int64_t first_input = m_array.transposed ? line * inputs : 0;
    if (!m_shape.format->options.act_order && first_input % RowGroups::group_size(m_shape) != 0) return;
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const RowGroups groups(m_shape, m_drawn, row);
      const RowPlaces at = places(row);
      const int64_t run = groups.scattered() ? 1 : std::min(groups.size(), inputs);
      for (int64_t first = first_input; first < first_input + inputs; first += run) {
        const auto zero = static_cast<uint8_t>(groups.zero(groups.of_input(first)));
        for (int64_t i = first; i < first + run; ++i) write(zeros.data(), at[i] - line * rows * inputs, zero);
      }
    }
  }

  const MatrixShape& m_shape;
  const Matrix& m_drawn;
  std::span<uint8_t> m_codes;
  Random& m_random;
  const FormatArray& m_array = m_shape.format->codes();
  bool m_has_nibbles = code_bits(m_array.code) == 4;
};

}  // namespace

// Successive rows take successive inputs and codes.
void pick_selectors(const MatrixShape& shape, Random& random,
                    const std::function<void(int64_t, int64_t, uint8_t)>& set) {
  const int64_t first_input = random.below(static_cast<int>(shape.depth));
  const int first_code = random.below(256);
  for (int64_t row = 0; row < shape.rows; ++row) {
    // The extra steps keep gate and up apart, and bring each code into both nibbles.
    set(row, (first_input + row + row / shape.depth * 7) % shape.depth,
        static_cast<uint8_t>(first_code + (row ^ (row >> 4 & 1)) * 37));
  }
}

void draw_codes(const MatrixShape& shape, const WeightDraw& draw, const Matrix& drawn,
                std::span<uint8_t> codes, Random& random) {
  CodeDrawer drawer(shape, drawn, codes, random);
  draw.dense ? drawer.fill_dense() : drawer.fill_selectors();
}

float typical_code(Format format) {
  const NumberCode code = format->codes().code;
  if (is_integer(code)) return (code == NumberCode::uint4 ? 4.2F : 73.0F) * (format->zeros_vary ? 0.8F : 1);
  return code == NumberCode::e2m1 ? 2.9F : 100;
}

}  // namespace fmoe
