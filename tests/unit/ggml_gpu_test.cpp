#include <cmath>

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "harness/ggml/api.hpp"
#include "harness/ggml/settings.hpp"
#include "reference/block_activation.hpp"
#include "reference/block_judge.hpp"
#include "spec/ggml_backends.hpp"

namespace fmoe {
namespace {

ggml::Settings llama_settings(const std::string& options) { return ggml::read_settings(split(options, ' ')); }

TEST(GgmlPlacements, AreThoseThatTheCommandCanLeadTo) {
  using enum OnCpu;
  const std::vector<std::pair<std::string, std::vector<OnCpu>>> expected = {
      {"", {nothing, experts, block}},
      {"-ngl auto", {nothing, experts, block}},
      {"-ngl 99", {nothing}},
      {"-ngl 0 --gpu-layers all", {nothing}},
      {"-ngl 47", {nothing, block}},
      {"-ngl 0", {block}},
      {"-ngl 99 --cpu-moe", {experts}},
      {"-cmoe", {experts, block}},
      {"-ngl 99 -ncmoe 10", {nothing, experts}},
      {"-ngl 99 -ncmoe 0", {nothing}},
      {"-ngl 99 -ot blk.1.*=CUDA0,exps=CPU", {nothing, experts, block}}};
  for (const auto& [options, placements] : expected)
    EXPECT_EQ(ggml::placements(llama_settings(options), 47), placements) << options;
  for (const char* wrong : {"-ngl many", "-ncmoe", "-ot exps=RPC0", "-t 99999999999"})
    EXPECT_THROW(llama_settings(wrong), ggml::Undrivable) << wrong;
}

TEST(GgmlGpus, AreChosenAsLlamaCppChoosesThem) {
  const std::vector<GgmlGpu> gpus = {{.name = "CUDA0", .pci = "0000:01:00.0"},
                                     {.name = "Vulkan0", .pci = "0000:0c:00.0", .integrated = true},
                                     {.name = "Vulkan1", .pci = "0000:01:00.0"},
                                     {.name = "Vulkan2", .pci = "0000:02:00.0"}};
  const auto used = [&](const char* options) { return ggml::gpus_in_use(llama_settings(options), gpus); };
  EXPECT_EQ(used(""), std::vector({0, 3}));
  EXPECT_EQ(used("-dev vulkan1,Vulkan0"), std::vector({2, 1}));
  EXPECT_EQ(used("-sm none -mg 1"), std::vector({3}));
  EXPECT_EQ(used("-mg 1"), std::vector({0, 3}));
  EXPECT_TRUE(used("--device none").empty());
  EXPECT_TRUE(used("-sm none -mg -1").empty());
  EXPECT_THROW(used("-sm none -mg 2"), ggml::Undrivable);
  EXPECT_EQ(ggml::gpus_in_use({}, {gpus[1]}), std::vector({0}));
}

TEST(GgmlBackends, KeepTheSwitchesThatTheCommandSets) {
  ServeCommand command{.layout = {.ggml = GgmlInstallation{}}};
  EXPECT_EQ(backend_on_device(command, "cpu_no_repack", "cuda:0"), "");
  command.switches = ggml_switches_among({{"GGML_CUDA_DISABLE_FUSION", "1"}, {"PATH", "/bin"}});
  EXPECT_EQ(backend_on_device(command, "", "hip:1"), "hip_no_fusion");
  EXPECT_EQ(backend_on_device(command, "cuda_no_graphs", "cuda:0"), "cuda_no_graphs_no_fusion");
  EXPECT_EQ(backend_on_device(command, "", "vulkan:0"), "");
  EXPECT_EQ(backend_on_device(command, "cpu_no_repack", "cpu:0"), "cpu_no_repack");
  EXPECT_EQ(ggml_switches_for("cuda_no_graphs_no_fusion").size(), 2U);
}

TEST(GgmlBackends, RefuseAValueThatTurnsFusionOffInSomeReleasesAlone) {
  for (const char* value : {"", "0", "true"}) {
    EXPECT_THROW(ggml_switches_among({{"GGML_CUDA_DISABLE_FUSION", value}}), UsageError) << value;
    EXPECT_EQ(ggml_switches_among({{"GGML_CUDA_DISABLE_GRAPHS", value}}).size(), 1U) << value;
  }
}

// One expert with codes from 0 to 15 about an offset, and two of the ways in which a GPU multiplies by them.
class OffsetExpert {
 public:
  enum class Kernel { int8_with_exact_sums, fp16_sums };
  static constexpr int kWidth = 256;
  static constexpr double kOffset = 7.5;
  static constexpr double kScale = 1.0 / 64;

  explicit OffsetExpert(Random& random) : m_codes(size_t{3} * kWidth * kWidth) {
    for (uint8_t& code : m_codes) code = random.below(16);
  }

  reference::ExpertArithmetic arithmetic(bool on_gpu) const {
    const auto reader = [this](int matrix) {
      return [this, matrix](int64_t row, std::span<double> weights) {
        for (int i = 0; i < kWidth; ++i) weights[i] = kScale * (code(matrix, row, i) - kOffset);
        return 0.0;
      };
    };
    const reference::Int8Blocks blocks{32, on_gpu ? 32U : 0};
    return {.intermediate = kWidth,
            .input_blocks = blocks,
            .activation_blocks = blocks,
            .sums_in_fp16 = on_gpu,
            .gate = reader(0),
            .up = reader(1),
            .down = reader(2)};
  }

  std::vector<float> output(std::span<const float> x, Kernel kernel) const {
    std::vector<float> activations = product(0, x, kernel);
    const std::vector<float> up = product(1, x, kernel);
    for (int i = 0; i < kWidth; ++i)
      activations[i] = static_cast<float>(reference::activation_value({}, activations[i], up[i]));
    return product(2, activations, kernel);
  }

 private:
  double code(int matrix, int64_t row, int i) const {
    return m_codes[(matrix * int64_t{kWidth} + row) * kWidth + i];
  }

  static double in_fp16(double value) {
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    return std::ldexp(std::round(std::ldexp(fraction, 11)), exponent - 11);
  }

  std::vector<float> product(int matrix, std::span<const float> x, Kernel kernel) const {
    std::vector<double> quantised(kWidth);
    for (int i = 0; i < kWidth; ++i) {
      double step = 0;
      for (const float value : x.subspan(i - i % 32, 32)) step = std::max(step, std::abs(value) / 127.0);
      quantised[i] = step * std::round(x[i] / step);
    }
    std::vector<float> sums(kWidth);
    for (int row = 0; row < kWidth; ++row) {
      double sum = 0;
      for (int i = 0; i < kWidth; ++i) {
        const double factor = code(matrix, row, i);
        sum = kernel == Kernel::fp16_sums ? in_fp16(sum + kScale * (factor - kOffset) * x[i])
                                          : sum + kScale * (factor * quantised[i] - kOffset * x[i]);
      }
      sums[row] = static_cast<float>(sum);
    }
    return sums;
  }

  std::vector<uint8_t> m_codes;
};

TEST(GgmlGpuBound, TakesTheErrorOfOffsetsThatTheCpusBoundRefusesAndStillSeesALostBlock) {
  Random random(1);
  const OffsetExpert expert(random);
  MoeLayer layer;
  layer.storage.quantized = true;
  int refused_on_cpu = 0;
  for (int token = 0; token < 60; ++token) {
    std::vector<float> x(OffsetExpert::kWidth);
    for (float& value : x) value = random.bell();
    const std::array inputs = {reference::ExpertInput{x}};
    const auto on_gpu = reference::bound_expert(expert.arithmetic(true), inputs);
    const auto on_cpu = reference::bound_expert(expert.arithmetic(false), inputs);
    const reference::RowJudge judge(layer, on_gpu, InputType::int8);
    const std::vector<float> y = expert.output(x, OffsetExpert::Kernel::int8_with_exact_sums);
    EXPECT_EQ(judge(y), std::nullopt);
    refused_on_cpu += reference::RowJudge(layer, on_cpu, InputType::int8)(y) ? 1 : 0;
    const std::vector<float> summed = expert.output(x, OffsetExpert::Kernel::fp16_sums);
    EXPECT_EQ(reference::RowJudge(layer, on_gpu, InputType::none)(summed), std::nullopt);
    std::fill_n(x.begin(), 31, 0);
    EXPECT_NE(judge(expert.output(x, OffsetExpert::Kernel::int8_with_exact_sums)), std::nullopt);
  }
  EXPECT_GT(refused_on_cpu, 0);
}

}  // namespace
}  // namespace fmoe
