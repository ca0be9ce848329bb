// MXFP4, MXFP8 and NVFP4, as each publisher stores them.

#include "formats/families/arrays.hpp"

namespace fmoe {
namespace {

// A checkpoint stacks each array over the experts, as `gate_up_proj_blocks` and so on. Gate and up are one
// projection, whose rows alternate.
FormatDescriptor mxfp4_gpt_oss(const FormatOptions&) {
  FormatArray blocks = fp4_codes("blocks");
  blocks.rank = ArrayRank::runs_of_16;
  return {.arrays = {blocks, mx_scales("scales"), for_each_row(ArrayRole::bias, "bias", DType::bfloat16)},
          .same_values_as = "mxfp4"};
}

FormatDescriptor nvfp4_modelopt(const FormatOptions& options) {
  const auto scalar = [](ArrayRole role, const char* name) {
    return one_number(role, name, DType::float32, ArrayRank::scalar);
  };
  FormatDescriptor format{.arrays = {fp4_codes("weight"), nvfp4_scales("weight_scale"),
                                     scalar(ArrayRole::global_scale, "weight_scale_2")},
                          .same_values_as = "nvfp4"};
  if (!options.weight_only) format.arrays.push_back(scalar(ArrayRole::input_scale, "input_scale"));
  return format;
}

FormatDescriptor nvfp4_compressed_tensors(const FormatOptions& options) {
  const auto divisor = [](ArrayRole role, const char* name) {
    FormatArray array = one_number(role, name, DType::float32, ArrayRank::vector);
    array.inverse = true;
    return array;
  };
  FormatDescriptor format{.arrays = {fp4_codes("weight_packed"), nvfp4_scales("weight_scale"),
                                     divisor(ArrayRole::global_scale, "weight_global_scale")},
                          .same_values_as = "nvfp4"};
  if (!options.weight_only) format.arrays.push_back(divisor(ArrayRole::input_scale, "input_global_scale"));
  return format;
}

}  // namespace

std::vector<FormatFamily> microscaled_families() {
  return {
      {"mxfp4_gpt_oss", "MXFP4 with biases, as in GPT-OSS", {}, mxfp4_gpt_oss},
      {"mxfp4_ct",
       "MXFP4 from compressed-tensors",
       {},
       [](const FormatOptions&) {
         return FormatDescriptor{{fp4_codes("weight_packed"), mx_scales("weight_scale")}};
       }},
      {"mxfp4_quark",
       "MXFP4 from AMD's Quark",
       {},
       [](const FormatOptions&) {
         return FormatDescriptor{{fp4_codes("weight"), mx_scales("weight_scale")}};
       }},
      {"mxfp4_deepseek",
       "MXFP4 as in DeepSeek V4",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {.arrays = {fp4_codes("weight", DType::int8), mx_scales("scale", DType::float8_e8m0fnu)},
                 .same_values_as = "ds_fp4"};
       }},
      {"mxfp8_ct",
       "MXFP8 from compressed-tensors",
       {},
       [](const FormatOptions&) {
         return FormatDescriptor{{fp8_codes(), mx_scales("weight_scale")}};
       }},
      {"mxfp8_modelopt",
       "MXFP8 from NVIDIA's ModelOpt",
       {},
       [](const FormatOptions&) {
         return FormatDescriptor{{fp8_codes(), mx_scales("weight_scale")}};
       }},
      {"mxfp8_minimax",
       "MXFP8 as in MiniMax M3: quant_method mxfp8",
       {},
       [](const FormatOptions&) {
         return FormatDescriptor{{fp8_codes(), mx_scales("weight_scale_inv")}};
       }},
      {"nvfp4_modelopt", "NVFP4 from NVIDIA's ModelOpt", {FormatOption::weight_only}, nvfp4_modelopt},
      {"nvfp4_ct",
       "NVFP4 from compressed-tensors, whose global scales divide",
       {FormatOption::weight_only},
       nvfp4_compressed_tensors},
  };
}

}  // namespace fmoe
