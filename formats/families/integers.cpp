#include "formats/families/arrays.hpp"

namespace fmoe {
namespace {

FormatArray in_words(ArrayRole role, const char* name, NumberCode code, WeightBlock block,
                     CodePacking packing) {
  return {
      .role = role, .name = name, .dtype = DType::int32, .code = code, .block = block, .packing = packing};
}

FormatArray group_scales(const char* name, DType dtype, const FormatOptions& options) {
  return {.role = ArrayRole::scales, .name = name, .dtype = dtype, .block = options.block()};
}

FormatArray group_of_each_input(const char* name) {
  return {.role = ArrayRole::groups,
          .name = name,
          .dtype = DType::int32,
          .block = kEachInput,
          .rank = ArrayRank::vector};
}

// Symmetric checkpoints store their zeros too, and every checkpoint its groups.
template <NumberCode kCode>
FormatDescriptor gptq(const FormatOptions& options) {
  return {.arrays = {transposed(in_words(ArrayRole::codes, "qweight", kCode, {}, CodePacking::along_depth)),
                     transposed(group_scales("scales", DType::float16, options)),
                     transposed(in_words(ArrayRole::zeros, "qzeros", kCode, options.block(),
                                         CodePacking::along_rows)),
                     group_of_each_input("g_idx")},
          .zero_offset = 1,
          .zeros_vary = options.asymmetric};
}

FormatDescriptor awq(const FormatOptions& options) {
  return {
      .arrays = {transposed(in_words(ArrayRole::codes, "qweight", NumberCode::uint4, {}, CodePacking::awq)),
                 transposed(group_scales("scales", DType::float16, options)),
                 transposed(in_words(ArrayRole::zeros, "qzeros", NumberCode::uint4, options.block(),
                                     CodePacking::awq))},
      .zeros_vary = true};
}

template <NumberCode kCode>
FormatDescriptor pack_quantized(const FormatOptions& options) {
  FormatDescriptor format{
      .arrays = {in_words(ArrayRole::codes, "weight_packed", kCode, {}, CodePacking::along_depth),
                 group_scales("weight_scale", DType::bfloat16, options),
                 {.role = ArrayRole::shape,
                  .name = "weight_shape",
                  .dtype = DType::int64,
                  .block = kWholeProjection,
                  .rank = ArrayRank::vector,
                  .elements = 2}},
      .zeros_vary = options.asymmetric};
  if (options.asymmetric) {
    format.arrays.push_back(
        in_words(ArrayRole::zeros, "weight_zero_point", kCode, options.block(), CodePacking::along_rows));
  }
  if (options.act_order) format.arrays.push_back(group_of_each_input("weight_g_idx"));
  return format;
}

}  // namespace

std::vector<FormatFamily> integer_families() {
  using enum FormatOption;
  return {
      {"int8_channel",
       "int8 with a scale for each output, from compressed-tensors: W8A8",
       {static_input},
       [](const FormatOptions& o) { return compressed_bytes(DType::int8, kEachRow, o.static_input); }},
      {"int8_tensor",
       "int8 with one scale for each tensor, from compressed-tensors: W8A8",
       {static_input},
       [](const FormatOptions& o) {
         return compressed_bytes(DType::int8, kWholeProjection, o.static_input);
       }},
      {"gptq_int4", "GPTQ with 4 bits", {group, asymmetric, act_order}, gptq<NumberCode::uint4>},
      {"gptq_int8", "GPTQ with 8 bits", {group, asymmetric, act_order}, gptq<NumberCode::uint8>},
      {"awq_int4", "AWQ with 4 bits and zero points, in its GEMM layout", {group}, awq},
      {"packed_int4",
       "compressed-tensors' pack-quantized int4: W4A16, as in Kimi K2",
       {group, asymmetric, act_order},
       pack_quantized<NumberCode::uint4>},
      {"packed_int8",
       "compressed-tensors' pack-quantized int8: W8A16",
       {group, asymmetric, act_order},
       pack_quantized<NumberCode::uint8>},
  };
}

}  // namespace fmoe
