#include "reference/lora.hpp"

#include <gtest/gtest.h>

#include "suites/ops/lora_data.hpp"

namespace fmoe::reference {
namespace {

class Lora : public testing::TestWithParam<PaddedSide> {
 protected:
  std::span<uint16_t> input(size_t index) const { return m_tensors[index].as<uint16_t>(); }

  LoraBuffers buffers() const {
    return {GetParam() == PaddedSide::none ? m_real.data() : m_padded.data(),
            m_real.data(),
            input(0).data(),
            input(1).data(),
            input(2).data(),
            input(3).data()};
  }

  LoraOutputs<Interval> unrounded() const {
    return lora_intervals(shape, buffers(), {.activations = Point::kept});
  }

  // The function whose gradients dx, da and db are.
  double loss() const {
    const std::vector<Interval> y = unrounded()[0];
    double sum = 0;
    for (size_t i = 0; i < y.size(); ++i) sum += y[i].centre() * decode_bf16(input(3)[i]);
    return sum;
  }

  const LoraShape shape{.experts = 3,
                        .rank = 2,
                        .inputs = 5,
                        .outputs = 3,
                        .tokens = 5,
                        .padded_rows = GetParam() == PaddedSide::none ? 5 : 8,
                        .scale = 0.3F,
                        .padded = GetParam()};

 private:
  std::array<int32_t, 3> m_real = {3, 0, 2};
  std::array<int32_t, 3> m_padded = {4, 0, 4};
  Tensors m_tensors = draw_lora_inputs(shape, LoraData::dense, 1);
};

TEST_P(Lora, GradientsMatchFiniteDifferences) {
  const LoraOutputs<Interval> outputs = unrounded();
  for (const size_t tensor : {0, 1, 2}) {
    ASSERT_EQ(outputs[tensor + 1].size(), input(tensor).size());
    for (size_t i = 0; i < input(tensor).size(); ++i) {
      const uint16_t bits = input(tensor)[i];
      const auto loss_at = [&](double value) {
        input(tensor)[i] = encode_bf16(value);
        return loss();
      };
      // The loss is linear in any one value, so a wide step is exact.
      const double slope = loss_at(0.5) - loss_at(-0.5);
      input(tensor)[i] = bits;
      EXPECT_NEAR(outputs[tensor + 1][i].centre(), slope, 1e-9) << "input " << tensor << ", value " << i;
    }
  }
}

TEST_P(Lora, EachValueIsJudgedAlone) {
  const LoraOutputs<Allowed> allowed = allowed_lora(shape, buffers(), {.activations = Point::rounded});
  LoraOutputs<uint16_t> values;
  for (size_t output = 0; output < values.size(); ++output) {
    for (const Allowed& bounds : allowed[output]) values[output].push_back(encode_bf16(bounds.low));
  }
  LoraBuffers all = buffers();
  std::tie(all.y, all.dx, all.da, all.db) =
      std::tuple(values[0].data(), values[1].data(), values[2].data(), values[3].data());
  ASSERT_EQ(judge_lora(shape, allowed, all), std::nullopt);
  for (size_t output = 0; output < values.size(); ++output) {
    for (size_t i = 0; i < values[output].size(); ++i) {
      const float high = allowed[output][i].high;
      const uint16_t right =
          std::exchange(values[output][i], encode_bf16(high + std::abs(high) / 64 + 1e-30));
      EXPECT_NE(judge_lora(shape, allowed, all), std::nullopt) << "output " << output << ", value " << i;
      values[output][i] = right;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Padded, Lora,
                         testing::Values(PaddedSide::none, PaddedSide::output, PaddedSide::input));

TEST(LoraExample, IsFixedToTheBit) {
  const auto encoded = [](std::initializer_list<double> values) {
    std::vector<uint16_t> bits;
    for (const double value : values) bits.push_back(encode_bf16(value));
    return bits;
  };
  const LoraShape shape{
      .experts = 1, .rank = 1, .inputs = 2, .outputs = 2, .tokens = 1, .padded_rows = 1, .scale = 2};
  const auto x = encoded({1, 2});
  const auto a = encoded({3, -1});
  const auto b = encoded({4, 5});
  const auto dy = encoded({1, -2});
  const int32_t split = 1;
  const LoraOutputs<Allowed> allowed = allowed_lora(
      shape, {&split, nullptr, x.data(), a.data(), b.data(), dy.data()}, {.activations = Point::rounded});
  // H = 1, G = [2, -4] and dH = -12.
  const LoraOutputs<float> expected = {{{8, 10}, {-36, 12}, {-12, -24}, {2, -4}}};
  for (size_t output = 0; output < expected.size(); ++output) {
    for (const size_t i : {0, 1})
      EXPECT_EQ(std::pair(allowed[output][i].low, allowed[output][i].high),
                std::pair(expected[output][i], expected[output][i]));
  }
}

}  // namespace
}  // namespace fmoe::reference
