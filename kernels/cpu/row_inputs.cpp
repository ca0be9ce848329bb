#include "kernels/cpu/row_inputs.hpp"

#include <algorithm>
#include <span>

namespace fmoe {
namespace {

// NaN if any value is, so that it reaches the output.
float largest_size(std::span<const float> block) {
  uint32_t largest = 0;
  for (const float value : block) largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

float binade_of(uint32_t bits) { return std::bit_cast<float>(bits & 0x7F800000); }

}  // namespace

PreparedInput::PreparedInput(Format format, size_t depth)
    : m_format(format),
      m_halves(depth),
      m_values(depth),
      m_by_parity(format == Format::ds_fp4 || format == Format::nvfp4 ? depth : 0),
      m_codes(format == Format::q4_0 ? depth : 0),
      m_scales(m_codes.size() / 4),
      m_offsets(m_codes.size() / 4) {}

void PreparedInput::prepare(size_t first, size_t end) {
  std::transform(m_halves.data() + first, m_halves.data() + end, m_values.data() + first, widen_bf16);
  for (size_t at = first; m_format == Format::ds_fp4 && at < end; at += 128) round_trip_fp8(at);
  for (size_t at = first; m_format == Format::q4_0 && at < end; at += 32) quantize_int8(at);
  const size_t half = m_by_parity.size() / 2;
  for (size_t i = first / 2; i < std::min(half, end / 2); ++i) {
    m_by_parity[i] = m_values[2 * i];
    m_by_parity[half + i] = m_values[2 * i + 1];
  }
}

RowInput PreparedInput::view() const {
  return {m_values.data(), m_halves.data(), m_by_parity.data(), m_by_parity.data() + m_by_parity.size() / 2,
          m_codes.data(),  m_scales.data(), m_offsets.data()};
}

void PreparedInput::round_trip_fp8(size_t first) {
  const auto block = std::span(m_values).subspan(first, 128);
  const float scale =
      binade_of(std::bit_cast<uint32_t>(std::max(largest_size(block), 1e-4F) * (1.0F / 448)) + 0x7FFFFF);
  for (float& value : block) {
    const float code = std::clamp(value / scale, -448.0F, 448.0F);
    const float step = std::max(binade_of(std::bit_cast<uint32_t>(code)), 0x1p-6F) / 8;
    value = std::rint(code / step) * step * scale;
  }
}

// Leaves the codes in the values too.
void PreparedInput::quantize_int8(size_t first) {
  const float scale = largest_size(std::span(m_values).subspan(first, 32)) / 127;
  std::ranges::fill(std::span(m_scales).subspan(first / 4, 8), scale);
  std::ranges::fill(std::span(m_offsets).subspan(first / 4, 8), 0);
  for (size_t i = first; i < first + 32; ++i) {
    m_values[i] =
        scale > 0 && std::isfinite(scale) ? std::round(std::clamp(m_values[i] / scale, -127.0F, 127.0F)) : 0;
    m_codes[i] = static_cast<int8_t>(m_values[i]);
    m_offsets[i / 4] -= 8 * m_codes[i];
  }
}

}  // namespace fmoe
