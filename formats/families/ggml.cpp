// The block types of GGUF files. Q4_0 is among FreeToken's layouts, and F16 and BF16 are plain matrices.

#include "formats/family.hpp"
#include "formats/ggml_blocks.hpp"

namespace fmoe {
namespace {

BitRuns both_planes(BitRuns low, const BitRuns& high) {
  low.insert(low.end(), high.begin(), high.end());
  return low;
}

std::vector<float> integers_from(int first, int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>(first + i);
  return values;
}

std::vector<float> values_of_code(NumberCode code) {
  const double* table = code_table(code);
  return {table, table + (1 << code_bits(code))};
}

std::vector<float> iq4_values() {
  return {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
}

GgmlLayout q4_1_layout() {
  return {.bytes = 20, .codes = bit_plane(32, 4, 4, 16), .code_values = integers_from(0, 16), .base_at = 2};
}

GgmlLayout q5_0_layout() {
  return {.bytes = 22,
          .codes = both_planes(bit_plane(32, 6, 4, 16), bit_plane(32, 2, 1, 1, 4)),
          .code_values = integers_from(-16, 32)};
}

GgmlLayout q5_1_layout() {
  return {.bytes = 24,
          .codes = both_planes(bit_plane(32, 8, 4, 16), bit_plane(32, 4, 1, 1, 4)),
          .code_values = integers_from(0, 32),
          .base_at = 2};
}

GgmlLayout q8_0_layout() {
  return {.bytes = 34, .codes = bit_plane(32, 2, 8, 1), .code_values = values_of_code(NumberCode::int8)};
}

GgmlLayout q2_k_layout() {
  return {.weights = 256,
          .bytes = 84,
          .scale_at = 80,
          .codes = bit_plane(256, 16, 2, 32),
          .code_values = integers_from(0, 4),
          .group = 16,
          .group_scales = {{.first = 0, .count = 16, .byte = 0, .shift = 0, .bits = 4}},
          .group_scale_values = integers_from(0, 16),
          .min_scale_at = 82,
          .group_mins = {{.first = 0, .count = 16, .byte = 0, .shift = 4, .bits = 4}}};
}

GgmlLayout q3_k_layout() {
  return {.weights = 256,
          .bytes = 110,
          .scale_at = 108,
          .codes = both_planes(bit_plane(256, 32, 2, 32), bit_plane(256, 0, 1, 32, 2)),
          .code_values = integers_from(-4, 8),
          .group = 16,
          .group_scales = both_planes(bit_plane(16, 96, 4, 8), bit_plane(16, 104, 2, 4, 4)),
          .group_scale_values = integers_from(-32, 64)};
}

// Eight numbers of six bits. The first four have a byte each, whose top bits are the last four's.
BitRuns six_bit_numbers(int byte, int nibble_shift) {
  return {{.first = 0, .count = 4, .byte = byte, .shift = 0, .bits = 6},
          {.first = 4, .count = 4, .byte = 12, .shift = nibble_shift, .bits = 4},
          {.first = 4, .count = 4, .byte = byte, .shift = 6, .bits = 2, .place = 4}};
}

GgmlLayout q4_k_layout() {
  return {.weights = 256,
          .bytes = 144,
          .codes = bit_plane(256, 16, 4, 32),
          .code_values = integers_from(0, 16),
          .group_scales = six_bit_numbers(4, 0),
          .group_scale_values = integers_from(0, 64),
          .min_scale_at = 2,
          .group_mins = six_bit_numbers(8, 4)};
}

GgmlLayout q5_k_layout() {
  GgmlLayout layout = q4_k_layout();
  layout.bytes = 176;
  layout.codes = both_planes(bit_plane(256, 48, 4, 32), bit_plane(256, 16, 1, 32, 4));
  layout.code_values = integers_from(0, 32);
  return layout;
}

GgmlLayout q6_k_layout() {
  return {.weights = 256,
          .bytes = 210,
          .scale_at = 208,
          .codes = both_planes(bit_plane(256, 0, 4, 64), bit_plane(256, 128, 2, 32, 4)),
          .code_values = integers_from(-32, 64),
          .group = 16,
          .group_scales = bit_plane(16, 192, 8, 1),
          .group_scale_values = values_of_code(NumberCode::int8)};
}

GgmlLayout iq4_nl_layout() {
  return {.bytes = 18, .codes = bit_plane(32, 2, 4, 16), .code_values = iq4_values()};
}

GgmlLayout iq4_xs_layout() {
  return {.weights = 256,
          .bytes = 136,
          .codes = bit_plane(256, 8, 4, 16),
          .code_values = iq4_values(),
          .group_scales = both_planes(bit_plane(8, 4, 4, 1), bit_plane(8, 2, 2, 1, 4)),
          .group_scale_values = integers_from(-32, 64)};
}

GgmlLayout mxfp4_layout() {
  return {.bytes = 17,
          .scale_code = NumberCode::e8m0,
          .codes = bit_plane(32, 1, 4, 16),
          .code_values = values_of_code(NumberCode::e2m1)};
}

template <GgmlLayout (*make_layout)()>
FormatDescriptor in_ggml_blocks(const FormatOptions& /*options*/) {
  static const GgmlLayout layout = make_layout();
  return {.arrays = {{.role = ArrayRole::codes,
                      .name = "blocks",
                      .dtype = DType::uint8,
                      .block = {1, layout.weights},
                      .elements = layout.bytes}},
          .draw = [](const MatrixShape& shape, const WeightDraw& draw,
                     ArrayBytes arrays) { draw_ggml_blocks(layout, shape, draw, arrays.front()); },
          .decode_row =
              [](const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values) {
                decode_ggml_blocks(layout, expert.data + row * shape.depth / layout.weights * layout.bytes,
                                   values.first(shape.depth));
              }};
}

}  // namespace

std::vector<FormatFamily> ggml_families() {
  return {
      {"q4_1",
       "GGUF's Q4_1: blocks of an fp16 scale and minimum, and 32 four-bit codes",
       {},
       in_ggml_blocks<q4_1_layout>},
      {"q5_0", "GGUF's Q5_0: blocks of an fp16 scale and 32 five-bit codes", {}, in_ggml_blocks<q5_0_layout>},
      {"q5_1",
       "GGUF's Q5_1: blocks of an fp16 scale and minimum, and 32 five-bit codes",
       {},
       in_ggml_blocks<q5_1_layout>},
      {"q8_0", "GGUF's Q8_0: blocks of an fp16 scale and 32 int8 codes", {}, in_ggml_blocks<q8_0_layout>},
      {"q2_k",
       "GGUF's Q2_K: two-bit codes, with a scale and a minimum for each 16",
       {},
       in_ggml_blocks<q2_k_layout>},
      {"q3_k", "GGUF's Q3_K: three-bit codes, with a scale for each 16", {}, in_ggml_blocks<q3_k_layout>},
      {"q4_k",
       "GGUF's Q4_K: four-bit codes, with a scale and a minimum for each 32",
       {},
       in_ggml_blocks<q4_k_layout>},
      {"q5_k",
       "GGUF's Q5_K: five-bit codes, with a scale and a minimum for each 32",
       {},
       in_ggml_blocks<q5_k_layout>},
      {"q6_k", "GGUF's Q6_K: six-bit codes, with a scale for each 16", {}, in_ggml_blocks<q6_k_layout>},
      {"iq4_nl",
       "GGUF's IQ4_NL: blocks of an fp16 scale and 32 codes of a table",
       {},
       in_ggml_blocks<iq4_nl_layout>},
      {"iq4_xs",
       "GGUF's IQ4_XS: IQ4_NL's codes, with a six-bit scale for each 32",
       {},
       in_ggml_blocks<iq4_xs_layout>},
      {"mxfp4_gguf",
       "GGUF's MXFP4: blocks of an E8M0 scale and 32 E2M1 codes",
       {},
       in_ggml_blocks<mxfp4_layout>},
  };
}

}  // namespace fmoe
