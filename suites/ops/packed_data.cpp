#include "suites/ops/packed_data.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "core/parallel.hpp"
#include "core/random.hpp"
#include "reference/bf16.hpp"

namespace fmoe {
namespace {

// The root mean square of uniformly drawn codes.
constexpr float kTypicalE2m1 = 2.9F;
constexpr float kTypicalNibble = 4.6F;
constexpr float kTypicalE4m3 = 100;

// For values in fp16's normal range.
uint16_t cut_to_fp16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - (112 << 10)));
}

void replace_nans(std::span<uint8_t> e4m3, bool fnuz) {
  const uint8_t mask = fnuz ? 0xFF : 0x7F;
  const uint8_t nan = fnuz ? 0x80 : 0x7F;
  uint8_t* codes = e4m3.data();
#pragma omp simd
  for (size_t i = 0; i < e4m3.size(); ++i) codes[i] ^= static_cast<uint8_t>((codes[i] & mask) == nan);
}

// Fills the arrays of one expert.
class ExpertDrawer {
 public:
  ExpertDrawer(const PackedDraw& draw, const Matrix& matrix, size_t expert, uint64_t seed)
      : m_draw(draw),
        m_shape(draw.shape),
        m_data(const_cast<uint8_t*>(matrix.data), m_shape.data_bytes()),
        m_scales(const_cast<uint8_t*>(matrix.scales), m_shape.scale_bytes()),
        m_terms(const_cast<uint16_t*>(matrix.row_terms), m_shape.row_terms()),
        m_random(Random(seed + expert).next()),
        m_octaves(draw.spread * (2 * static_cast<int>(expert) + 1 - draw.experts) /
                  std::max(draw.experts - 1, 1)) {}

  void fill() {
    m_draw.dense ? fill_codes() : fill_selectors();
    if (m_shape.format == Format::q4_0) return fill_q4_scales();
    if (m_shape.format == Format::fp8_block) return fill_fp8_scales();
    if (m_shape.format == Format::nvfp4) return fill_nvfp4_scales();
    const int middle =
        127 + static_cast<int>(std::lround(std::log2(m_draw.typical / kTypicalE2m1))) + m_octaves;
    for (uint8_t& scale : m_scales) scale = middle + m_random.between(-1, 1);
    for (uint16_t& bias : m_terms) bias = reference::encode_bf16(std::ldexp(m_random.bell(), m_octaves - 2));
  }

 private:
  float near(float size) { return size * (0.5F + m_random.uniform()); }

  void fill_codes() {
    m_random.fill(m_data);
    if (m_shape.format == Format::fp8_block) replace_nans(m_data, m_shape.fnuz);
  }

  // Successive rows take successive columns and codes.
  void fill_selectors() {
    std::ranges::fill(m_data, m_shape.format == Format::q4_0 ? 0x88 : 0);
    const int64_t first_column = m_random.below(static_cast<int>(m_shape.depth));
    const int first_code = m_random.below(256);
    for (int64_t row = 0; row < m_shape.rows; ++row) {
      // The extra steps keep gate and up apart, and bring each code into both nibbles.
      const int64_t column = (first_column + row + row / m_shape.depth * 7) % m_shape.depth;
      set_code(row, column, static_cast<uint8_t>(first_code + (row ^ (row >> 4 & 1)) * 37));
    }
  }

  void set_code(int64_t row, int64_t column, uint8_t code) {
    const int64_t index = row * m_shape.depth + column;
    const auto set_nibble = [&](int64_t byte, int64_t which) {
      m_data[byte] = which == 0 ? (m_data[byte] & 0xF0) | (code & 15) : (m_data[byte] & 15) | code << 4;
    };
    if (m_shape.format == Format::fp8_block) {
      m_data[index] = code;
      replace_nans(m_data.subspan(index, 1), m_shape.fnuz);
    } else if (m_shape.format == Format::q4_0) {
      set_nibble(index / 32 * kQ4BlockBytes + 2 + column % 16, column % 32 / 16);
    } else {
      set_nibble(m_shape.format == Format::mxfp4 ? column / 2 * m_shape.rows + row : index / 2, column % 2);
    }
  }

  void fill_q4_scales() {
    for (size_t at = 0; at < m_data.size(); at += kQ4BlockBytes) {
      const float sign = m_random.sign();
      const uint16_t scale = cut_to_fp16(sign * near(m_draw.typical / kTypicalNibble));
      std::memcpy(&m_data[at], &scale, sizeof scale);
    }
  }

  void fill_fp8_scales() {
    for (size_t at = 0; at < m_scales.size(); at += 2) {
      const uint16_t scale =
          reference::encode_bf16(near(m_draw.typical / kTypicalE4m3) * (m_shape.fnuz ? 2 : 1));
      std::memcpy(&m_scales[at], &scale, sizeof scale);
    }
  }

  void fill_nvfp4_scales() {
    // From 1/4 to 4. A row with one weight can take any, subnormals too, without drowning its neighbours.
    const bool any = !m_draw.dense && m_draw.parts == 1;
    for (uint8_t& scale : m_scales) scale = any ? m_random.between(0, 0x7E) : m_random.between(0x28, 0x48);
    const size_t rows = m_terms.size() / m_draw.parts;
    for (int part = 0; part < m_draw.parts; ++part) {
      std::ranges::fill(m_terms.subspan(part * rows, rows),
                        cut_to_fp16(near(m_draw.typical / kTypicalE2m1 / 1.7F)));
    }
  }

  const PackedDraw& m_draw;
  MatrixShape m_shape;
  std::span<uint8_t> m_data;
  std::span<uint8_t> m_scales;
  std::span<uint16_t> m_terms;
  Random m_random;
  int m_octaves;
};

}  // namespace

Tensors draw_packed(const PackedDraw& draw, uint64_t seed) {
  Tensors tensors;
  for (const TensorSpec& spec : matrix_specs("", draw.shape, draw.experts, false))
    tensors.emplace_back(spec.bytes());
  std::span<const Buffer> rest = tensors;
  const Matrix all = take_matrix(draw.shape, rest);
  parallel_for(draw.experts, threads_for(tensors[0].size()), [&](size_t expert) {
    ExpertDrawer(draw, draw.shape.of_expert(all, static_cast<int64_t>(expert)), expert, seed).fill();
  });
  return tensors;
}

std::vector<TensorSpec> matrix_specs(const std::string& name, const MatrixShape& shape, int experts,
                                     bool pinned) {
  const int64_t rows = shape.rows;
  const int64_t row_bytes = shape.data_bytes() / rows;
  const int64_t row_scales = shape.scale_bytes() / rows;
  const auto data = [&](DType dtype, int64_t outer, int64_t inner) {
    return TensorSpec{name, dtype, {experts, outer, inner}, pinned};
  };
  const auto scales = [&](DType dtype, int64_t outer, int64_t inner) {
    return TensorSpec{name + "_scales", dtype, {experts, outer, inner}, pinned};
  };
  const auto terms = [&](DType dtype) { return TensorSpec{name + "_terms", dtype, {experts, rows}, pinned}; };
  using enum DType;
  switch (shape.format) {
    case Format::bf16:
      return {data(bfloat16, rows, shape.depth)};
    case Format::mxfp4:
      return {data(uint8, row_bytes, rows), scales(uint8, row_scales, rows), terms(bfloat16)};
    case Format::ds_fp4:
      return {data(uint8, rows, row_bytes), scales(uint8, rows, row_scales)};
    case Format::q4_0:
      return {data(uint8, rows, row_bytes)};
    case Format::nvfp4:
      return {data(uint8, rows, row_bytes), scales(uint8, rows, row_scales), terms(float16)};
    case Format::fp8_block:
      return {data(uint8, rows, row_bytes), scales(bfloat16, rows / 128, shape.depth / 128)};
  }
  return {};
}

Matrix take_matrix(const MatrixShape& shape, std::span<const Buffer>& tensors) {
  const auto take = [&](bool present) {
    return present ? std::exchange(tensors, tensors.subspan(1)).front().data() : nullptr;
  };
  return {reinterpret_cast<const uint8_t*>(take(true)),
          reinterpret_cast<const uint8_t*>(take(shape.scale_bytes() > 0)),
          reinterpret_cast<const uint16_t*>(take(shape.row_terms() > 0))};
}

}  // namespace fmoe
