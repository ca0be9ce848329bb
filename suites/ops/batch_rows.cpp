#include "suites/ops/batch_rows.hpp"

#include <bit>
#include <cstring>

namespace fmoe {
namespace {

// A bf16 value is the upper half of its fp32.
template <typename Value, typename Bits>
void fill_nonfinite(std::span<Value> row, Random& random) {
  const auto value = [](uint32_t bits) {
    return std::bit_cast<Value>(static_cast<Bits>(bits >> (32 - 8 * sizeof(Bits))));
  };
  const auto anywhere = [&]() -> Value& { return row[random.below(static_cast<int>(row.size()))]; };
  switch (random.below(4)) {
    case 0:
      std::ranges::fill(row, value(0x7FC00000));
      break;
    case 1:
      // The NaN that memory full of 0xFF holds.
      std::ranges::fill(row, value(0xFFFFFFFF));
      break;
    case 2:
      anywhere() = value(0x7FC00000);
      break;
    default:
      anywhere() = value(0xFF800000);
      anywhere() = value(0x7F800000);
  }
}

}  // namespace

std::vector<int> draw_pool_order(int tokens, int pool, Random& random) {
  std::vector<int> order(tokens);
  for (int token = 0; token < tokens; ++token) order[token] = token % pool;
  if (pool < tokens) random.shuffle(std::span(order));
  return order;
}

Buffer repeat_rows(const Buffer& pool, size_t row_bytes, std::span<const int> order) {
  Buffer batch(order.size() * row_bytes);
  for (size_t row = 0; row < order.size(); ++row)
    std::memcpy(&batch.as<uint8_t>()[row * row_bytes], &pool.as<uint8_t>()[order[row] * row_bytes],
                row_bytes);
  return batch;
}

void sign_and_enlarge(std::span<float> weights, int top_k, Random& random) {
  constexpr std::array kFactors = {1.0F, 4.0F, 32.0F, 0x1p10F, 0x1p17F};
  for (size_t first = 0; first < weights.size(); first += top_k) {
    const float factor = kFactors.at(random.below(kFactors.size()));
    for (float& weight : weights.subspan(first, top_k)) weight *= factor * random.sign();
  }
}

std::vector<int> draw_nonfinite_tokens(int tokens, size_t set, Random& random) {
  std::vector<int> chosen;
  for (int token = 0; token < tokens; ++token) {
    if (random.below(4) == 0 || (set == 0 && token == tokens - 1) || (set == 1 && token == 0))
      chosen.push_back(token);
  }
  return chosen;
}

void make_nonfinite(std::span<float> row, Random& random) { fill_nonfinite<float, uint32_t>(row, random); }

void make_nonfinite(std::span<uint16_t> bf16_row, Random& random) {
  fill_nonfinite<uint16_t, uint16_t>(bf16_row, random);
}

}  // namespace fmoe
