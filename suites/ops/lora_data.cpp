#include "suites/ops/lora_data.hpp"

#include "core/random.hpp"
#include "reference/bf16.hpp"

namespace fmoe {
namespace {

Buffer draw_lora_matrix(size_t rows, size_t columns, LoraData data, float size, Random& random) {
  constexpr std::array kMixedSizes = {1.0F, 1.0F, 0x1p-20F, 0x1p17F, 0.0F};
  Buffer buffer(rows * columns * sizeof(uint16_t));
  uint16_t* value = buffer.as<uint16_t>().data();
  for (size_t row = 0; row < rows; ++row) {
    const float row_size = data == LoraData::mixed ? kMixedSizes.at(random.below(kMixedSizes.size())) : size;
    for (size_t i = 0; i < columns; ++i) {
      *value++ = reference::encode_bf16(data == LoraData::exact ? static_cast<float>(random.between(-2, 2))
                                                                : random.bell() * row_size);
    }
  }
  return buffer;
}

}  // namespace

std::vector<int32_t> draw_splits(int experts, int tokens, Splits pattern, uint64_t seed) {
  Random random(seed);
  const auto expert_of = [&](int row) {
    switch (pattern) {
      case Splits::even:
        return row % experts;
      case Splits::skewed:
        return random.below(1 + random.below(experts));
      case Splits::gaps:
        return random.below(experts / 2) * 2 + 1;
      case Splits::one:
        return experts - 1;
      default:
        return random.below(experts);
    }
  };
  std::vector<int32_t> splits(experts);
  for (int row = 0; row < tokens; ++row) ++splits[expert_of(row)];
  return splits;
}

Tensors draw_lora_inputs(const LoraShape& shape, LoraData data, uint64_t seed) {
  Random random(seed);
  const LoraData of_weights = data == LoraData::exact ? data : LoraData::dense;
  const size_t experts = shape.experts;
  return {draw_lora_matrix(shape.input_rows(), shape.inputs, data, 1, random),
          draw_lora_matrix(experts * shape.rank, shape.inputs, of_weights, 0.05F, random),
          draw_lora_matrix(experts * shape.outputs, shape.rank, of_weights, 0.05F, random),
          draw_lora_matrix(shape.output_rows(), shape.outputs, data, 1, random)};
}

}  // namespace fmoe
