// The worked examples of docs/formats.md.

#include "reference/formats.hpp"

#include <set>

#include <gtest/gtest.h>

#include "reference/quantize.hpp"
#include "suites/ops/experts_data.hpp"

namespace fmoe::reference {
namespace {

using Bytes = std::vector<uint8_t>;
using Values = std::vector<double>;

Values row_of(MatrixShape shape, Bytes data, Bytes scales, size_t count, uint16_t term = 0) {
  data.resize(shape.data_bytes(), shape.format == Format::q4_0 ? 0x88 : 0);
  scales.resize(shape.scale_bytes());
  Values values(shape.depth);
  decode_row(shape, {data.data(), scales.data(), &term}, 0, values);
  values.resize(count);
  return values;
}

const Bytes kQ4Block = {0x00, 0x38, 0xF0, 0x6B};

TEST(Formats, RowsDecodeAsDocumented) {
  EXPECT_EQ(row_of({Format::bf16, false, 1, 2}, {0xC0, 0x3F, 0x49, 0xC0}, {}, 2), (Values{1.5, -3.140625}));
  EXPECT_EQ(row_of({Format::mxfp4, false, 2, 32}, {0x21, 0xFF, 0xF7, 0xFF, 0x9C}, {0x7D}, 6),
            (Values{0.125, 0.25, 1.5, -1.5, -0.5, -0.125}));
  EXPECT_EQ(row_of({Format::ds_fp4, false, 1, 128}, {0x53, 0x0E}, {0x80}, 4), (Values{3, 6, -8, 0}));
  EXPECT_EQ(row_of({Format::nvfp4, false, 1, 16}, {0x72, 0xB9}, {0x3C}, 4, 0x3400),
            (Values{0.375, 2.25, -0.1875, -0.5625}));
  const Bytes fp8 = {0x38, 0xC4, 0x7E, 0x01};
  EXPECT_EQ(row_of({Format::fp8_block, false, 128, 128}, fp8, {0x00, 0x3D}, 4),
            (Values{0.03125, -0.09375, 14, 0x1p-14}));
  EXPECT_EQ(row_of({Format::fp8_block, true, 128, 128}, fp8, {0x80, 0x3F}, 4),
            (Values{0.5, -1.5, 224, 0x1p-10}));
  const Values q4 = row_of({Format::q4_0, false, 1, 32}, kQ4Block, {}, 32);
  EXPECT_EQ((Values{q4[0], q4[1], q4[2], q4[16], q4[17]}), (Values{-4, 1.5, 0, 3.5, -1}));
}

std::vector<Interval> quantized(Quantizer quantizer, Values values, size_t size) {
  values.resize(size);
  std::vector<Interval> points;
  for (const double value : values) points.push_back(Interval::around(value));
  return quantize(quantizer, points);
}

TEST(Formats, TheFp8RoundTripBreaksTiesToEven) {
  const Values expected = {3, 1, 1.25, -0.1015625, 0};
  const auto result =
      quantized(Quantizer::fp8_power_of_two, {3, 1.0625, 1.1875, round_to_bf16(-0.1), 0x1p-18}, 128);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_EQ((Values{result[i].low, result[i].high}), Values(2, expected[i]));
}

TEST(Formats, Q4HasOneAnswerOnTheCpuAndAnotherInGgufKernels) {
  Values x(32);
  std::tie(x[0], x[1], x[16], x[17]) = std::tuple(1, 0.25, -0.75, 0.125);
  Values weights = row_of({Format::q4_0, false, 1, 32}, kQ4Block, {}, 32);
  weights.push_back(8 * 0.5);
  for (const auto& [quantizer, expected] :
       {std::pair(Quantizer::int8_32, -6.366142), std::pair(Quantizer::q8_1, -6.346222)}) {
    Interval dot;
    const std::vector<Interval> inputs = quantized(quantizer, x, 32);
    for (size_t i = 0; i < inputs.size(); ++i) dot = dot + inputs[i] * Interval::around(weights[i]);
    EXPECT_NEAR(dot.low, expected, 2e-5);
    EXPECT_NEAR(dot.high, expected, 2e-5);
  }
}

TEST(Formats, AValueOnABoundaryMayTakeEitherCode) {
  const Interval half_way = quantized(Quantizer::int8_32, {127, 2.5}, 32)[1];
  EXPECT_NEAR(half_way.low, 2, 1e-5);
  EXPECT_NEAR(half_way.high, 3, 1e-5);
}

// Each selector is seen by itself in the output, so this is what tests a kernel's decoder on every code.
TEST(Formats, SelectorsShowEveryCode) {
  for (const bool fnuz : {false, true}) {
    const Tensors drawn = draw_down(
        {.experts = 3, .hidden = 256, .intermediate = 128, .format = Format::fp8_block, .fnuz = fnuz},
        ExpertsData::exact, 0);
    const auto codes = drawn[0].as<uint8_t>().first(256 * 128);
    EXPECT_EQ(std::set(codes.begin(), codes.end()).size(), fnuz ? 255U : 254U);
  }
  for (const Format format : {Format::mxfp4, Format::ds_fp4, Format::nvfp4}) {
    const Tensors drawn = draw_down({.experts = 1, .hidden = 256, .intermediate = 128, .format = format},
                                    ExpertsData::exact, 0);
    const auto bytes = drawn[0].as<uint8_t>();
    EXPECT_EQ(std::set(bytes.begin(), bytes.end()).size(), 31U) << "15 codes in each nibble, and zero";
  }
}

}  // namespace
}  // namespace fmoe::reference
