#include "kernels/cpu/row_inputs.hpp"

#include <algorithm>
#include <span>

#include "core/integers.hpp"

namespace fmoe {
namespace {

// NaN if any value is, so that it reaches the output.
float largest_size(std::span<const float> block) {
  uint32_t largest = 0;
  for (const float value : block) largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

float binade_of(uint32_t bits) { return std::bit_cast<float>(bits & 0x7F800000); }

bool has_fp4_rows(RowFormat format) { return format == RowFormat::ds_fp4 || format == RowFormat::nvfp4; }

size_t in_chunks(size_t depth, bool needed) { return needed ? ceil_div(depth, size_t{kChunk}) * kChunk : 0; }

}  // namespace

PreparedInput::PreparedInput(RowFormat format, size_t depth)
    : m_format(format),
      m_halves(depth),
      m_values(depth),
      m_by_nibble(in_chunks(depth, has_fp4_rows(format))),
      m_codes(in_chunks(depth, format == RowFormat::q4_0)),
      m_scales(m_codes.size() / 8),
      m_offsets(m_codes.size() / 8) {}

void PreparedInput::prepare(size_t first, size_t end) {
  std::transform(m_halves.data() + first, m_halves.data() + end, m_values.data() + first, widen_bf16);
  for (size_t at = first; m_format == RowFormat::ds_fp4 && at < end; at += 128) round_trip_fp8(at);
  for (size_t at = first; m_format == RowFormat::q4_0 && at < end; at += 32) quantize_int8(at);
  if (has_fp4_rows(m_format)) order_by_nibble(first, end);
}

RowInput PreparedInput::view() const {
  return {m_values.data(), m_halves.data(), m_by_nibble.data(),
          m_codes.data(),  m_scales.data(), m_offsets.data()};
}

void PreparedInput::order_by_nibble(size_t first, size_t end) {
  for (size_t i = first; i < end; ++i) {
    const size_t column = i % kChunk;
    m_by_nibble[i - column + column % 8 * (kChunk / 8) + column / 8] = m_values[i];
  }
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
  std::ranges::fill(std::span(m_scales).subspan(first / 8, 4), scale);
  std::ranges::fill(std::span(m_offsets).subspan(first / 8, 4), 0);
  int8_t* codes = m_codes.data() + first - first % kChunk / 2;
  for (size_t i = 0; i < 32; ++i) {
    float& value = m_values[first + i];
    value = scale > 0 && std::isfinite(scale) ? std::round(std::clamp(value / scale, -127.0F, 127.0F)) : 0;
    codes[i / 16 * (kChunk / 2) + i % 16] = static_cast<int8_t>(value);
    m_offsets[first / 8 + i % 16 / 4] -= 8 * static_cast<int32_t>(value);
  }
}

}  // namespace fmoe
