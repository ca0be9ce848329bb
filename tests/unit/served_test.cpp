#include "selection/served.hpp"

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/served_record.hpp"
#include "spec/serve_options.hpp"
#include "suites/layer/envelope.hpp"

namespace fmoe {
namespace {

ServeCommand serve_line(const std::string& line) {
  return read_serve_command(split(line, ' ')).value_or(ServeCommand{});
}

TEST(ServeCommands, AreReadInEachSpelling) {
  for (const char* line :
       {"vllm serve m -tp 4 -ep --moe-backend deep-gemm --max-num-batched-tokens 2K --enforce-eager",
        "nohup /env/bin/vllm serve --port 80 --trust-remote-code m --tensor_parallel_size=4 "
        "--enable-expert-parallel "
        "--moe-backend=deep_gemm --max-num-batched-tokens 2048 --enforce-eager --api-key a b",
        "python -m vllm.entrypoints.openai.api_server --served-model-name a b --model m -tp 2 -tp 4 -ep "
        "--moe-backend deep_gemm --max-num-batched-tokens=2048 --enforce-eager"}) {
    const ServeCommand command = serve_line(line);
    const Layout& layout = command.layout;
    EXPECT_EQ(std::tie(layout.engine, layout.model, layout.tp, layout.ep, command.backend, command.max_tokens,
                       command.eager),
              std::tuple("vllm", "m", 4, true, "deep_gemm", 2048, true))
        << line;
    EXPECT_TRUE(layout.arguments.empty()) << line;
  }
  EXPECT_FALSE(serve_line("vllm serve m --enforce-eager --no-enforce-eager").eager);
  EXPECT_FALSE(read_serve_command({"python", "serve.py"}));
  for (const char* line :
       {"vllm serve m -tp 0", "vllm serve m -tp", "vllm serve m -tp two", "vllm serve --config a.yaml"})
    EXPECT_THROW(serve_line(line), UsageError) << line;
}

TEST(ServeCommands, ACountOfExpertRanksAndAPairOfEagerSwitchesAreRead) {
  using Words = std::vector<std::string>;
  const auto read = [](const std::string& options) {
    const ServeCommand command = serve_line("python -m sglang.launch_server --model-path m " + options);
    return std::tuple(command.layout.ep, command.eager, command.layout.arguments);
  };
  EXPECT_EQ(read("--ep 4 --tp 4 --port 1 --api-key secret"), std::tuple(true, false, Words{}));
  EXPECT_EQ(read("--tp 4 --ep-size=1 --disable-cuda-graph"), std::tuple(false, true, Words{}));
  EXPECT_EQ(read("--tp 4 --ep 2"), std::tuple(false, false, Words{"--ep-size", "2"}));
  EXPECT_EQ(read("--disable-decode-cuda-graph --disable-decode-cuda-graph"),
            std::tuple(false, false, Words{"--disable-decode-cuda-graph"}));
  EXPECT_EQ(read(join(serve_options_of("sglang").arguments_for("", true), " ")),
            std::tuple(false, true, Words{}));
}

TEST(ServeCommands, ACountOfGraphsIsEagerOnlyAtZero) {
  using Words = std::vector<std::string>;
  const auto read = [](const std::string& options) {
    const ServeCommand command = serve_line("ft serve --model m " + options);
    return std::tuple(command.eager, command.layout.arguments);
  };
  for (const char* options : {"--cuda-graph-max-bs 0", "--cuda-graph-max-bs=0", "--graph 0"})
    EXPECT_EQ(read(options), std::tuple(true, Words{})) << options;
  EXPECT_FALSE(std::get<bool>(read("--cuda-graph-max-bs 8")));
  EXPECT_NE(std::get<Words>(read("--cuda-graph-max-bs 8")), Words{});
  EXPECT_FALSE(std::get<bool>(read("--cuda-graph-max-bs 0 --cuda-graph-max-bs 8")));
}

TEST(ServeCommands, AnUnknownOptionMakesAnotherLayout) {
  const auto name = [](const char* line) { return served_record_name("cuda", serve_line(line)); };
  EXPECT_EQ(name("vllm serve m"), name("vllm serve m --port 1 --moe-backend triton"));
  for (const char* line : {"vllm serve m -tp 2", "vllm serve m --dtype half", "vllm serve m --next-year"})
    EXPECT_NE(name("vllm serve m"), name(line)) << line;
}

TEST(LayerEnvelope, HasEveryCapturedAndTunedSizeAndItsIdsParse) {
  const Layout layout{.engine = "vllm", .model = "m", .tp = 4, .ep = true};
  const auto calls = plan_layer_calls(3, {3000, {1, 2, 700}, {96, 1536, 4096}, true}, Level::standard, 0);
  for (const LayerCall& wanted :
       {LayerCall{3, 700, Rows::padded, Mode::replay}, LayerCall{3, 1536}, LayerCall{3, 3000},
        LayerCall{3, 63}, LayerCall{3, 504}, LayerCall{3, 3000, Rows::uniform, Mode::eager, true}})
    EXPECT_TRUE(contains(calls, wanted)) << layer_parameters(layout, wanted);
  for (const LayerCall& call : calls) {
    EXPECT_LE(call.tokens, 3000);
    EXPECT_EQ(parse_layer_call({"layer", "vllm.triton", call.mode, layer_parameters(layout, call)}, layout),
              call);
  }
  EXPECT_THROW(
      parse_layer_call({"layer", "vllm.triton", Mode::eager, "model=m,rank=4,T=1,rows=uniform"}, layout),
      UsageError);
}

// Concludes one check of a layout on two GPUs, as `check` does, and keeps its record.
class LayoutHistory {
 public:
  struct Result {
    std::string device;
    std::string backend;
    Status status;
  };

  Report check(const std::vector<Result>& results, uint64_t seed = 0) {
    Report report{.devices = {{.id = "cuda:0", .uuid = "a"}, {.id = "cuda:1", .uuid = "b"}}};
    std::vector<Served> served;
    for (const auto& [device, backend, status] : results) {
      served.push_back({.device = device,
                        .engine = "vllm",
                        .backend = backend,
                        .is_default = backend == "triton",
                        .status = status == Status::pass ? ServedStatus::pass : ServedStatus::fail,
                        .arguments = {"--moe-backend", backend},
                        .covers_default_tokens = true});
      report.cases.push_back({.id = "layer/vllm." + backend + "/eager/T=1",
                              .device = device,
                              .op = "layer",
                              .impl = "vllm." + backend,
                              .status = status,
                              .seed = seed});
    }
    for (const DeviceRecord& known :
         conclude_served(report, serve_line("vllm serve m"), served, m_record).devices)
      m_record.devices[known.device.uuid] = known;
    return report;
  }

 private:
  Record m_record;
};

TEST(ServedVerdict, TheWayRoundMustPassOnEveryDevice) {
  using enum Status;
  LayoutHistory history;
  EXPECT_EQ(
      history.check({{"cuda:0", "triton", pass}, {"cuda:1", "triton", fail}, {"cuda:1", "marlin", pass}})
          .verdict,
      Verdict::unsafe);
  const Report report = history.check({{"cuda:0", "marlin", pass}});
  EXPECT_EQ(report.verdict, Verdict::degraded);
  EXPECT_EQ(report.selection.at(1).arguments, (std::vector<std::string>{"--moe-backend", "marlin"}));
}

TEST(ServedVerdict, AFailureStandsUntilItsOwnTrialPasses) {
  using enum Status;
  LayoutHistory history;
  const std::vector<LayoutHistory::Result> right = {{"cuda:0", "triton", pass}, {"cuda:1", "triton", pass}};
  EXPECT_EQ(history.check({{"cuda:0", "triton", fail}, {"cuda:1", "triton", pass}}, 1).verdict,
            Verdict::unsafe);
  EXPECT_EQ(history.check(right, 2).verdict, Verdict::unsafe);
  EXPECT_EQ(history.check(right, 1).verdict, Verdict::safe);
}

}  // namespace
}  // namespace fmoe
