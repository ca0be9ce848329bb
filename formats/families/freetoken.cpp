// The layouts that FreeToken converts checkpoints to. Our own kernels read them too.

#include "formats/families/arrays.hpp"
#include "formats/q4_0.hpp"

namespace fmoe {

std::vector<FormatFamily> freetoken_families() {
  using enum ArrayRole;
  return {
      {"mxfp4",
       "MXFP4 with biases, transposed: FreeToken's layout for GPT-OSS",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {.arrays = {transposed(fp4_codes("codes")), transposed(mx_scales("scales")),
                            for_each_row(bias, "bias", DType::bfloat16)},
                 .same_values_as = "mxfp4"};
       }},
      {"ds_fp4",
       "MXFP4 that meets inputs quantised to FP8 in groups of 128: FreeToken's layout for DeepSeek V4",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {.arrays = {fp4_codes("codes"), mx_scales("scales")},
                 .size_unit = {1, 128},
                 .same_values_as = "ds_fp4"};
       }},
      {"q4_0",
       "GGUF's Q4_0: blocks of an fp16 scale and 32 four-bit codes",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {.arrays = {{.role = codes,
                             .name = "blocks",
                             .dtype = DType::uint8,
                             .block = {1, 32},
                             .elements = kQ4BlockBytes}},
                 .same_values_as = "q4_0",
                 .draw = draw_q4_0,
                 .decode_row = decode_q4_0};
       }},
      {"nvfp4",
       "NVFP4 with an fp16 global scale for each row: FreeToken's layout",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {.arrays = {fp4_codes("codes"), nvfp4_scales("scales"),
                            for_each_row(row_scale, "global_scales", DType::float16)},
                 .same_values_as = "nvfp4"};
       }},
      {"fp8_block",
       "FP8 with a bf16 scale for each 128 by 128: FreeToken's layout",
       {},
       [](const FormatOptions&) -> FormatDescriptor {
         return {
             .arrays = {fp8_codes(),
                        {.role = scales, .name = "scales", .dtype = DType::bfloat16, .block = {128, 128}}},
             .same_values_as = "fp8_block"};
       }},
  };
}

}  // namespace fmoe
