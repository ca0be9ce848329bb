#include "formats/families/arrays.hpp"

namespace fmoe {
namespace {

FormatDescriptor fp8_tensor(const FormatOptions& options) {
  FormatDescriptor format{.arrays = {fp8_codes(), one_number(ArrayRole::scales, "weight_scale",
                                                             DType::float32, ArrayRank::scalar)}};
  if (options.static_input)
    format.arrays.push_back(
        one_number(ArrayRole::input_scale, "input_scale", DType::float32, ArrayRank::scalar));
  return format;
}

// `weight_scale_inv` multiplies the codes, whatever its name suggests.
FormatDescriptor fp8_by_block(const FormatOptions& options, const char* scales, DType dtype,
                              bool powers_of_two) {
  return {.arrays = {fp8_codes(),
                     {.role = ArrayRole::scales,
                      .name = scales,
                      .dtype = dtype,
                      .block = options.block(),
                      .ragged = true,
                      .powers_of_two = powers_of_two}},
          .same_values_as = options.block() == WeightBlock{128, 128} ? "fp8_block" : ""};
}

}  // namespace

std::vector<FormatFamily> fp8_families() {
  using enum FormatOption;
  using enum DType;
  return {
      {"fp8_tensor",
       "FP8 with one scale for each tensor, from AutoFP8, ModelOpt or Quark",
       {static_input},
       fp8_tensor},
      {"fp8_tensor_ct",
       "FP8 with one scale for each tensor, from compressed-tensors",
       {static_input},
       [](const FormatOptions& o) {
         return compressed_bytes(float8_e4m3fn, kWholeProjection, o.static_input);
       }},
      {"fp8_channel",
       "FP8 with a scale for each output, from compressed-tensors",
       {static_input},
       [](const FormatOptions& o) { return compressed_bytes(float8_e4m3fn, kEachRow, o.static_input); }},
      {"fp8_block_fp32",
       "FP8 with an fp32 scale for each block, as in DeepSeek V3 and Qwen3",
       {block},
       [](const FormatOptions& o) { return fp8_by_block(o, "weight_scale_inv", float32, false); }},
      {"fp8_block_pow2",
       "FP8 with a power of two in fp32 for each block: scale_fmt ue8m0",
       {block},
       [](const FormatOptions& o) { return fp8_by_block(o, "weight_scale_inv", float32, true); }},
      {"fp8_block_e8m0",
       "FP8 with an E8M0 byte for each block, as in DeepSeek V4",
       {block},
       [](const FormatOptions& o) { return fp8_by_block(o, "scale", float8_e8m0fnu, true); }},
      {"fp8_block_ct",
       "FP8 with a scale for each block, from compressed-tensors",
       {block},
       [](const FormatOptions& o) { return fp8_by_block(o, "weight_scale", bfloat16, false); }},
  };
}

}  // namespace fmoe
