#include "kernels/formats.hpp"

namespace fmoe {

std::span<const OwnFormat> own_format_table() {
  static const OwnFormat table[] = {
      {.format = Format::bf16, .rows = RowFormat::bf16, .benchmark_model = "qwen3-30b-a3b", .packed = false},
      {.format = Format::mxfp4,
       .rows = RowFormat::mxfp4,
       .benchmark_model = "gpt-oss-20b",
       .activation = Activation::gpt_oss_swiglu,
       .takes_weight_on_input = false},
      {.format = Format::ds_fp4,
       .rows = RowFormat::ds_fp4,
       .benchmark_model = "deepseek-v4-flash",
       .activation = Activation::silu_clamp,
       .takes_weight_on_input = false,
       .inputs = InputType::fp8,
       .input_block = 128},
      {.format = Format::q4_0,
       .rows = RowFormat::q4_0,
       .benchmark_model = "gemma-4-26b-a4b-q4_0",
       .inputs = InputType::int8,
       .input_block = 32},
      {.format = Format::nvfp4, .rows = RowFormat::nvfp4, .benchmark_model = "qwen3.5-35b-a3b-nvfp4"},
      {.format = Format::fp8_block,
       .rows = RowFormat::fp8_block,
       .benchmark_model = "qwen3.5-35b-a3b-fp8",
       .takes_fnuz = true},
  };
  return table;
}

std::vector<Format> own_formats() {
  std::vector<Format> formats;
  for (const OwnFormat& own : own_format_table()) formats.push_back(own.format);
  return formats;
}

const OwnFormat* find_own_format(Format format) {
  const auto table = own_format_table();
  const auto found = std::ranges::find(table, format, &OwnFormat::format);
  return found == table.end() ? nullptr : &*found;
}

const OwnFormat& own_format(Format format) {
  if (const OwnFormat* own = find_own_format(format)) return *own;
  throw std::invalid_argument("we have no kernel for " + name_of(format) + " weights");
}

RowShape row_shape(const MatrixShape& shape) {
  return {own_format(shape.format).rows, shape.fnuz, shape.rows, shape.depth};
}

}  // namespace fmoe
