// What every format promises of its name, its drawn weights and its operation.

#include <cmath>
#include <numeric>
#include <set>

#include <gtest/gtest.h>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "formats/family.hpp"
#include "formats/weights.hpp"
#include "kernels/formats.hpp"
#include "reference/bf16.hpp"
#include "suites/catalog.hpp"
#include "suites/ops/experts_data.hpp"

namespace fmoe {
namespace {

std::vector<Format> example_formats() {
  std::vector<Format> formats;
  for (const FormatFamily& family : format_families()) {
    for (const std::string& name : family.examples()) formats.emplace_back(name);
  }
  return formats;
}

std::string_view bytes_in(const Buffer& buffer) { return {buffer.as<char>().data(), buffer.size()}; }

struct DrawnProjection {
  DrawnProjection(Format format, const WeightDraw& draw, int64_t rows = 128, int64_t depth = 256)
      : shape{format, false, rows, depth}, arrays(draw_projection(shape, draw)) {}

  std::vector<double> weights() const {
    std::span<const Buffer> rest = arrays;
    const Matrix matrix = take_matrix(shape, rest);
    std::vector<double> all(shape.rows * shape.depth);
    for (int64_t row = 0; row < shape.rows; ++row)
      decode_row(shape, matrix, row, std::span(all).subspan(row * shape.depth, shape.depth));
    return all;
  }

  // As they are stored. None where the format has no such array.
  std::vector<double> numbers(ArrayRole role) const {
    const FormatArray* array = shape.format->find(role);
    if (array == nullptr) return {};
    const std::span<uint8_t> bytes = arrays[array - shape.format->arrays.data()].as<uint8_t>();
    std::vector<double> all(8 * bytes.size() / code_bits(array->code));
    for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = read_number(array->code, bytes.data(), i);
    return all;
  }

  MatrixShape shape;
  std::vector<Buffer> arrays;
};

TEST(FormatNames, EachParsesBackAndNeedsNoQuoting) {
  std::set<std::string> names;
  for (const Format format : example_formats()) {
    EXPECT_TRUE(names.insert(name_of(format)).second);
    EXPECT_EQ(Json(format).get<Format>(), format);
    EXPECT_EQ(shell_quote(name_of(format)), name_of(format));
    EXPECT_EQ(kernel_layout(format) == format, find_own_format(format) != nullptr) << name_of(format);
  }
  EXPECT_EQ(Format("bf16"), Format::bf16);
  EXPECT_EQ(name_of(Format("gptq_int4_actorder_asym_g256")), "gptq_int4_g256_asym_actorder");
  EXPECT_EQ(Format("fp8_block_fp32_b128x128"), Format("fp8_block_fp32"));
  EXPECT_EQ(kernel_layout(Format("fp8_block_fp32")), Format::fp8_block);
  EXPECT_EQ(kernel_layout(Format("fp8_block_fp32_b64x64")), std::nullopt);
  EXPECT_EQ(kernel_layout(Format("nvfp4_modelopt")), Format::nvfp4);
}

TEST(FormatNames, ABadOneIsRefusedWithWhatWasMeant) {
  for (const char* name : {"",
                           "_",
                           "awq",
                           "awq_int4",
                           "awq_int4_",
                           "awq_int4_g",
                           "awq_int4_g0",
                           "awq_int4_g-128",
                           "awq_int4_g100",
                           "awq_int4_g4294967424",
                           "awq_int4_g128x",
                           "awq_int4_g128_g128",
                           "awq_int4_g128_channel",
                           "awq_int4_g128_asym",
                           "awq_int4_b32x32",
                           "bf16_g128",
                           "BF16",
                           "fp8_block_b64x64",
                           "fp8_block_ct_bx",
                           "fp8_block_ct_b0x128"})
    EXPECT_EQ(find_format(name), std::nullopt) << name;
  try {
    FAIL() << name_of(Format("awq"));
  } catch (const std::invalid_argument& error) {
    EXPECT_STREQ(
        error.what(),
        "unknown format 'awq', which is none of: awq_int4_{gN,channel} (N is a multiple of 16, up to 1024)");
  }
}

TEST(FormatDraws, ASizeThatTheFormatCannotHoldIsRefused) {
  EXPECT_EQ(why_unfit(Format("gptq_int4_g128"), 64, 704),
            "gptq_int4_g128 needs a projection's inputs to be a multiple of 128, not 704");
  EXPECT_THROW(DrawnProjection(Format("awq_int4_g32"), {}, 12, 64), std::invalid_argument);
  EXPECT_EQ(why_unfit(Format("fp8_block_fp32"), 200, 704), std::nullopt);
}

// A baseline or a report names a case and a seed, and so depends on these bytes.
TEST(FormatDraws, TheFirstReleasesFormatsDrawTheSameBytes) {
  const std::map<std::string, std::string> released = {
      {"bf16", "1c29ecae975aba640deecd98251c0cd0"},   {"mxfp4", "9257ea2311932bb8df6ccdcdfb84639d"},
      {"ds_fp4", "c8024da2bdf34fce8bfbc87a792f0c70"}, {"q4_0", "df96826773d146be28a727eb6cbe9ebc"},
      {"nvfp4", "58dc9a78d99bad12b2a211f37cea83a0"},  {"fp8_block", "6ae5ae8d89c0293014884ecdb3a7a7cc"},
  };
  for (const auto& [name, expected] : released) {
    std::string bytes;
    for (const ExpertsData data : {ExpertsData::dense, ExpertsData::exact}) {
      for (const bool fnuz : {false, name == "fp8_block"}) {
        const ExpertsShape shape{
            .experts = 3, .hidden = 256, .intermediate = 128, .format = Format(name), .fnuz = fnuz};
        for (const Buffer& tensor : draw_gate_up(shape, data, 11)) bytes += bytes_in(tensor);
        for (const Buffer& tensor : draw_down(shape, data, 22, 70)) bytes += bytes_in(tensor);
      }
    }
    EXPECT_EQ(digest(bytes), expected) << name;
  }
}

TEST(FormatDraws, AnExpertAloneIsTheSameAsAmongOthersAndUnlikeThem) {
  for (const Format format : example_formats()) {
    const DrawnProjection alone(format, {.seed = 5, .expert = 1}, 128,
                                std::max(128, format->size_unit.depth));
    const std::vector<Buffer> all = draw_experts(alone.shape, {.seed = 5}, 3);
    for (size_t i = 0; i < all.size(); ++i) {
      const std::string_view own = bytes_in(alone.arrays[i]);
      EXPECT_TRUE(bytes_in(all[i]).substr(own.size(), own.size()) == own) << name_of(format) << i;
    }
    EXPECT_EQ(bytes_in(all[0]).find(bytes_in(alone.arrays[0]).substr(0, 64)), alone.arrays[0].size());
  }
}

TEST(FormatDraws, DenseWeightsHaveTheWantedSizeAndFairIndependentSigns) {
  for (const Format format : example_formats()) {
    SCOPED_TRACE(name_of(format));
    // Small enough for int8's fp16 scales to be subnormal.
    const DrawnProjection drawn(format, {.seed = 1, .typical = 0.004F});
    const std::vector<double> weights = drawn.weights();
    const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
    EXPECT_NEAR(std::log2(std::sqrt(squares / static_cast<double>(weights.size())) / 0.004), 0, 1.5);
    // With such signs, the square of a sum averages the sum of the squares, within a scale's group or
    // overall.
    double group_sums = 0;
    for (auto group = weights.begin(); group != weights.end(); group += 32)
      group_sums += std::pow(std::accumulate(group, group + 32, 0.0), 2);
    // A Q4_0 block's codes average -1/2 and their squares 21.5, as they always have. Its scale's sign is
    // fair.
    EXPECT_NEAR(group_sums / squares, format == Format::q4_0 ? 1 + 31 * 0.25 / 21.5 : 1, 0.25);
    EXPECT_NEAR(std::accumulate(weights.begin(), weights.end(), 0.0) / std::sqrt(squares), 0, 4.5);
  }
}

TEST(FormatDraws, EveryIntegerCodeOccursThoughSignsAreFair) {
  for (const char* name : {"gptq_int4_g128", "awq_int4_g32", "packed_int8_channel", "int8_channel"}) {
    const std::vector<double> codes = DrawnProjection(Format(name), {}).numbers(ArrayRole::codes);
    EXPECT_EQ(std::set(codes.begin(), codes.end()).size(), 1U << code_bits(Format(name)->codes().code))
        << name;
  }
}

TEST(FormatDraws, SelectorsLeaveAtMostOneWeightInEachRow) {
  for (const Format format : example_formats()) {
    const std::vector<double> weights = DrawnProjection(format, {.dense = false}).weights();
    // IQ4 has no code for zero, so a whole group is left.
    const int left = name_of(format).starts_with("iq4") ? 32 : 1;
    for (auto row = weights.begin(); row != weights.end(); row += 256)
      ASSERT_GE(std::count(row, row + 256, 0.0), 256 - left) << name_of(format);
    EXPECT_LT(std::ranges::count(weights, 0.0), std::ssize(weights) - 96) << name_of(format);
  }
}

TEST(FormatDraws, ScalesSurviveConversionToBf16) {
  for (const Format format : example_formats()) {
    const DrawnProjection drawn(format, {.typical = 0.004F});
    for (const ArrayRole role : {ArrayRole::scales, ArrayRole::global_scale, ArrayRole::input_scale}) {
      for (const double scale : drawn.numbers(role))
        ASSERT_TRUE(scale > 0 && scale == reference::round_to_bf16(scale))
            << name_of(format) << ": " << scale;
    }
  }
}

TEST(FormatDraws, GateAndUpCanShareAScaleThatOtherExpertsDoNot) {
  for (const auto& [name, role] :
       {std::pair("fp8_tensor", ArrayRole::scales), std::pair("int8_tensor", ArrayRole::scales),
        std::pair("nvfp4_modelopt", ArrayRole::global_scale),
        std::pair("nvfp4_ct", ArrayRole::global_scale)}) {
    const DrawnProjection gate(Format(name), {.seed = 100, .tensor_scale_seed = 9});
    const DrawnProjection up(Format(name), {.seed = 200, .tensor_scale_seed = 9});
    const DrawnProjection next(Format(name), {.seed = 100, .expert = 1, .tensor_scale_seed = 9});
    EXPECT_EQ(gate.numbers(role), up.numbers(role)) << name;
    EXPECT_NE(gate.numbers(role), next.numbers(role)) << name;
    EXPECT_TRUE(gate.weights() != up.weights()) << name;
  }
}

TEST(FormatDraws, APowerOfTwoScaleIsWhatItsBlockWouldBeQuantisedWith) {
  for (const char* name : {"fp8_block_pow2", "fp8_block_e8m0_b32x64", "mxfp8_ct"}) {
    const DrawnProjection drawn(Format(name), {}, 130, 160);
    const WeightBlock block = drawn.shape.format->find(ArrayRole::scales)->block;
    const std::vector<double> weights = drawn.weights();
    const std::vector<double> scales = drawn.numbers(ArrayRole::scales);
    std::vector<double> found(scales.size());
    for (int i = 0; i < std::ssize(weights); ++i) {
      double& scale = found.at(i / 160 / block.rows * ceil_div(160, block.depth) + i % 160 / block.depth);
      scale = std::max(scale, std::abs(weights[i]) / 448);
    }
    EXPECT_EQ(found, scales) << name;
    for (const double scale : scales) EXPECT_EQ(scale, std::exp2(std::ilogb(scale))) << name;
  }
}

TEST(FormatDraws, SymmetricZerosAndInputScalesAreWhatLoadersExpect) {
  const auto stored = [](const char* name, ArrayRole role, float largest_input = 0) {
    const std::vector<double> all =
        DrawnProjection(Format(name), {.largest_input = largest_input}).numbers(role);
    return std::set(all.begin(), all.end());
  };
  EXPECT_EQ(stored("gptq_int4_g64", ArrayRole::zeros), std::set{7.0});
  EXPECT_EQ(stored("gptq_int8_g64", ArrayRole::zeros), std::set{127.0});
  EXPECT_EQ(stored("awq_int4_g64", ArrayRole::zeros).size(), 6U);
  EXPECT_EQ(stored("fp8_tensor_static", ArrayRole::input_scale, 7), std::set{1.0 / 64});
  EXPECT_EQ(stored("int8_channel_static", ArrayRole::input_scale, 127), std::set{1.0});
  EXPECT_EQ(stored("nvfp4_modelopt", ArrayRole::input_scale, 21), std::set{1.0 / 128});
  EXPECT_EQ(stored("nvfp4_ct", ArrayRole::input_scale, 21), std::set{128.0});
}

TEST(FormatOperations, EachHasCasesThatParseBackAndChangesNoDefaultCheck) {
  const size_t usual_cases = all_cases().size();
  std::vector<std::string> names = {"awq_int4_g48", "gptq_int4_g1024", "packed_int4_g64",
                                    "fp8_block_ct_b24x40"};
  for (const FormatFamily& family : format_families()) names.push_back(family.examples().back());
  for (const std::string& name : names) {
    if (find_own_format(Format(name)) != nullptr) continue;
    const Suite& suite = suite_of("experts_" + name);
    EXPECT_TRUE(suite.paths.empty());
    std::set<std::string> seen;
    for (const Case& test : suite.cases({})) {
      EXPECT_TRUE(seen.insert(test.parameters).second) << name << "/" << test.parameters;
      EXPECT_EQ(suite.parse(test.parameters).shape, test.shape) << name;
    }
    EXPECT_GT(seen.size(), 20U);
  }
  EXPECT_EQ(all_cases().size(), usual_cases);
  EXPECT_EQ(find_suite("cpu_experts_awq_int4_g128"), nullptr);
  EXPECT_EQ(find_suite("experts_fp8_block_fp32_b128x128"), nullptr);
}

TEST(FormatOperations, AModelsShapeIsCheckedInTheFormatThatItIsStoredIn) {
  const auto cases_for_kimi = [](const char* op) {
    std::vector<Case> all = suite_of(op).cases({find_model("kimi-k2.5")});
    std::erase_if(all, [](const Case& test) { return test.models.empty(); });
    return all;
  };
  const std::vector<Case> own = cases_for_kimi("experts_packed_int4_g32");
  ASSERT_FALSE(own.empty());
  EXPECT_EQ(own.front().shape["format"], "packed_int4_g32");
  EXPECT_EQ(own.front().shape["hidden"], 7168);
  EXPECT_TRUE(cases_for_kimi("experts_packed_int4_g128").empty());
}

}  // namespace
}  // namespace fmoe
