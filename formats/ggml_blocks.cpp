#include "formats/ggml_blocks.hpp"

#include <array>
#include <cmath>

#include "formats/draw.hpp"

namespace fmoe {
namespace {

using BlockNumbers = std::array<uint8_t, kMostBlockWeights>;

BlockNumbers unpack_bits(const BitRuns& runs, const uint8_t* block) {
  BlockNumbers numbers{};
  for (const BitRun run : runs) {
    const int mask = (1 << run.bits) - 1;
#pragma omp simd
    for (int i = 0; i < run.count; ++i)
      numbers[run.first + i] |= (block[run.byte + i] >> run.shift & mask) << run.place;
  }
  return numbers;
}

// The bits that it writes must be zero.
void pack_bits(const BitRuns& runs, const BlockNumbers& numbers, uint8_t* block) {
  for (const BitRun run : runs) {
    const int mask = (1 << run.bits) - 1;
#pragma omp simd
    for (int i = 0; i < run.count; ++i)
      block[run.byte + i] |= (numbers[run.first + i] >> run.place & mask) << run.shift;
  }
}

float spread_about(float centre, const std::vector<float>& values) {
  float squares = 0;
  for (const float value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / static_cast<float>(values.size()));
}

class GgmlBlockDrawer {
 public:
  GgmlBlockDrawer(const GgmlLayout& layout, const WeightDraw& draw)
      : m_layout(layout), m_values(layout.code_values), m_octaves(draw.octaves) {
    const auto size_of = [](float value) { return std::abs(value); };
    m_least = static_cast<uint8_t>(std::ranges::min_element(m_values, {}, size_of) - m_values.begin());
    const auto [lowest, highest] = std::ranges::minmax(m_values);
    m_centre = has_mins() ? highest / 2 : 0;
    m_scale = draw.typical / spread_about(m_centre, m_values) / spread_about(0, layout.group_scale_values);
    // A lowest code with no opposite would tilt the signs, so only one random byte gives it. ggml's
    // quantiser never writes Q8_0's, so none does.
    for (size_t byte = 0; byte < m_code_of_byte.size(); ++byte) {
      const size_t code = byte % m_values.size();
      const bool tilts = !has_mins() && m_values[code] == lowest && lowest != -highest;
      const bool is_kept = byte == code && m_values.size() < m_code_of_byte.size();
      m_code_of_byte.at(byte) = tilts && !is_kept ? m_least : static_cast<uint8_t>(code);
    }
  }

  void fill_dense(uint8_t* block, Random& random) const {
    BlockNumbers codes{};
    const std::span drawn = std::span(codes).first(m_layout.weights);
    random.fill(drawn);
    for (uint8_t& code : drawn) code = m_code_of_byte[code];
    pack_bits(m_layout.codes, codes, block);
    const float scale = write_scale(block, random);
    // The base nearly centres the block's codes, and is no fixed multiple of the scale.
    if (m_layout.base_at != 0)
      write_number(NumberCode::fp16, block + m_layout.base_at, 0,
                   -scale * m_centre * (0.96F + 0.08F * random.uniform()));
    if (m_layout.group_scales.empty()) return;

    BlockNumbers scales{};
    for (int group = 0; group < groups(); ++group) scales[group] = any_group_scale(random);
    pack_bits(m_layout.group_scales, scales, block);
    if (!has_mins()) return;
    // Each minimum centres its group's codes. The ratio keeps the minima apart from the scales.
    const float ratio = 0.6F + 0.4F * random.uniform();
    BlockNumbers mins{};
    for (int group = 0; group < groups(); ++group)
      mins[group] = static_cast<uint8_t>(std::lround(ratio * static_cast<float>(scales[group])));
    pack_bits(m_layout.group_mins, mins, block);
    write_number(NumberCode::fp16, block + m_layout.min_scale_at, 0, scale * m_centre / ratio);
  }

  // The IQ4 types have no code for zero, so there the rest of that weight's group is only small.
  void fill_one_weight(uint8_t* block, int index, uint8_t byte, Random& random) const {
    BlockNumbers codes{};
    codes.fill(m_least);
    codes.at(index) = m_code_of_byte[byte];
    if (m_values[codes[index]] == 0) codes[index] = 1;
    pack_bits(m_layout.codes, codes, block);
    write_scale(block, random);
    if (m_layout.group_scales.empty()) return;
    const std::vector<float>& values = m_layout.group_scale_values;
    BlockNumbers scales{};
    scales.fill(static_cast<uint8_t>(std::ranges::find(values, 0.0F) - values.begin()));
    for (uint8_t& own = scales[index / m_layout.group]; values[own] == 0;) own = any_group_scale(random);
    pack_bits(m_layout.group_scales, scales, block);
  }

 private:
  bool has_mins() const { return !m_layout.group_mins.empty() || m_layout.base_at != 0; }
  int groups() const { return m_layout.weights / m_layout.group; }

  uint8_t any_group_scale(Random& random) const {
    return static_cast<uint8_t>(random.below(static_cast<int>(m_layout.group_scale_values.size())));
  }

  // Returns an fp16 scale as it was stored.
  float write_scale(uint8_t* block, Random& random) const {
    uint8_t* place = block + m_layout.scale_at;
    if (m_layout.scale_code == NumberCode::e8m0) {
      *place =
          static_cast<uint8_t>(127 + std::lround(std::log2(m_scale)) + m_octaves + random.between(-1, 1));
      return 0;
    }
    const float sign = has_mins() ? 1 : random.sign();
    write_number(NumberCode::fp16, place, 0, sign * near(m_scale, random));
    return static_cast<float>(read_number(NumberCode::fp16, place, 0));
  }

  const GgmlLayout& m_layout;
  const std::vector<float>& m_values;
  int m_octaves;
  uint8_t m_least = 0;  // The code that is nearest to zero.
  float m_centre = 0;
  float m_scale = 0;
  std::array<uint8_t, 256> m_code_of_byte{};
};

}  // namespace

BitRuns bit_plane(int count, int byte, int bits, int run, int place) {
  const int in_a_byte = 8 / bits;
  // Whole bytes follow one another whatever the run.
  if (in_a_byte == 1) return {{0, count, byte, 0, bits, place}};
  BitRuns runs;
  runs.reserve(count / run);
  for (int i = 0; i < count / run; ++i)
    runs.push_back({i * run, run, byte + i / in_a_byte * run, i % in_a_byte * bits, bits, place});
  return runs;
}

void draw_ggml_blocks(const GgmlLayout& layout, const MatrixShape& shape, const WeightDraw& draw,
                      std::span<uint8_t> blocks) {
  const GgmlBlockDrawer drawer(layout, draw);
  Random random = random_of_expert(draw.seed, draw.expert);
  std::ranges::fill(blocks, 0);
  if (draw.dense) {
    for (size_t at = 0; at < blocks.size(); at += layout.bytes) drawer.fill_dense(&blocks[at], random);
    return;
  }
  pick_selectors(shape, random, [&](int64_t row, int64_t input, uint8_t code) {
    drawer.fill_one_weight(&blocks[(row * shape.depth + input) / layout.weights * layout.bytes],
                           static_cast<int>(input % layout.weights), code, random);
  });
}

void decode_ggml_blocks(const GgmlLayout& layout, const uint8_t* blocks, std::span<double> values) {
  const float* code_values = layout.code_values.data();
  for (size_t first = 0; first < values.size(); first += layout.weights, blocks += layout.bytes) {
    const BlockNumbers codes = unpack_bits(layout.codes, blocks);
    const BlockNumbers scales = unpack_bits(layout.group_scales, blocks);
    const BlockNumbers mins = unpack_bits(layout.group_mins, blocks);
    const double scale = read_number(layout.scale_code, blocks + layout.scale_at, 0);
    const double min_scale =
        layout.group_mins.empty() ? 0 : read_number(NumberCode::fp16, blocks + layout.min_scale_at, 0);
    const double base = layout.base_at == 0 ? 0 : read_number(NumberCode::fp16, blocks + layout.base_at, 0);
    for (int group = 0, i = 0; i < layout.weights; ++group) {
      const double step = scale * layout.group_scale_values[scales[group]];
      const double offset = min_scale * mins[group] - base;
      for (const int end = i + layout.group; i < end; ++i)
        values[first + i] = step * code_values[codes[i]] - offset;
    }
  }
}

}  // namespace fmoe
