// What timings lead to. No test here asserts a speed.

#include "harness/bench.hpp"

#include <gtest/gtest.h>

#include "engine_fixture.hpp"
#include "selection/advice.hpp"
#include "selection/outcomes.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

Outcome timed(const std::string& key, double microseconds, size_t failures = 0) {
  const std::vector<Implementation> known = known_implementations({});
  Outcome outcome{*std::ranges::find(known, key, &Implementation::key), 1, 0,
                  std::vector<CaseResult>(failures)};
  outcome.microseconds = {{"T=1", microseconds}};
  return outcome;
}

Choice first_choice(const std::vector<Outcome>& outcomes, const Variables& variables = {}) {
  return decide({.id = "cuda:0"}, outcomes, read_overrides(variables, known_implementations({})))
      .choices.at(0);
}

TEST(SelectBySpeed, TakesOnlyAClearWinnerThatPassed) {
  const Outcome tuned = timed("router/tuned", 10);
  const Choice faster = first_choice({tuned, timed("router/portable", 5)});
  EXPECT_EQ(faster.impl, "portable");
  EXPECT_TRUE(faster.by_speed);
  EXPECT_EQ(faster.verdict, Verdict::safe);
  EXPECT_EQ(first_choice({tuned, timed("router/portable", 9.5)}).impl, "tuned");
  EXPECT_EQ(first_choice({tuned, timed("router/portable", 5, 1)}).impl, "tuned");
  EXPECT_EQ(first_choice({tuned, timed("router/portable", 5)}, {{"FMOE_ROUTER_IMPL", "tuned"}}).impl,
            "tuned");
}

TEST(BenchmarkFailure, StandsUntilThatBenchmarkIsTimed) {
  std::vector<Outcome> outcomes = {timed("router/tuned", 10), timed("router/portable", 20)};
  const auto add = [&](const char* parameters, const char* not_timed, bool failed) {
    add_timings({{.op = "router",
                  .impl = "tuned",
                  .parameters = parameters,
                  .microseconds = failed ? 0.0 : 7.0,
                  .not_timed = not_timed,
                  .failed = failed}},
                "fmoe-doctor bench", outcomes);
    return first_choice(outcomes);
  };
  const Choice fallback = add("T=4", "the worker died", true);
  EXPECT_EQ(fallback.impl, "portable");
  EXPECT_EQ(fallback.verdict, Verdict::degraded);
  EXPECT_EQ(first_choice(without_benchmark_failures(outcomes)).impl, "tuned");
  EXPECT_EQ(first_choice(without_benchmark_failures({timed("router/tuned", 10, 1)})).verdict,
            Verdict::unsafe);

  std::vector<CaseResult> later_check;
  add_standing_failures("cuda:0", outcomes, later_check);
  ASSERT_EQ(later_check.size(), 1U);
  EXPECT_EQ(later_check[0].id, "router/tuned/bench/T=4");
  EXPECT_EQ(later_check[0].reproduce, "fmoe-doctor bench");

  EXPECT_EQ(add("T=1", "", false).impl, "portable");
  EXPECT_EQ(add("T=4", "out of memory", false).impl, "portable");
  EXPECT_EQ(add("T=4", "", false).verdict, Verdict::safe);
}

TEST(Hopeless, KeepsAPathThatCouldStillWin) {
  const auto at = [](int tokens, double fast, double slow, const std::string& engine = "freetoken") {
    return is_hopeless(
        {.op = "op", .impl = "slow", .engine = "freetoken", .tokens = tokens},
        {{"", "op", "fast", engine, "T=16", 16, fast}, {"", "op", "slow", "freetoken", "T=16", 16, slow}});
  };
  EXPECT_TRUE(at(128, 198, 1600));
  EXPECT_FALSE(at(1024, 198, 1600));
  // FreeToken's NVFP4 decode and prefill.
  EXPECT_FALSE(at(128, 198, 923));
  EXPECT_FALSE(at(16, 198, 700));
  EXPECT_FALSE(at(128, 10, 400));
  EXPECT_FALSE(at(128, 198, 1600, ""));
}

class Advice : public testing::Test {
 protected:
  // Eight experts of a layer take 1000 us to upload.
  std::vector<Estimate> on(double gpu_share, double host_share, double cpu_microseconds) const {
    const auto expert_bytes = static_cast<double>(model.experts.expert_bytes());
    const double all_bytes = expert_bytes * model.experts.experts * model.layers;
    const Limits limits{.upload = expert_bytes * model.experts.top_k * 1000,
                        .device_memory = static_cast<size_t>(gpu_share * all_bytes / 0.8),
                        .host_memory = static_cast<size_t>(host_share * all_bytes)};
    return advise(model, limits,
                  {{.op = "experts_bf16", .tokens = 1, .microseconds = 30},
                   {.op = "experts_bf16", .tokens = 4, .microseconds = 1},
                   {.op = "handshake", .tokens = 1, .microseconds = 20},
                   {.op = "cpu_experts_bf16", .tokens = 1, .microseconds = cpu_microseconds}});
  }

  Model model = benchmark_model(std::nullopt);
};

TEST_F(Advice, EachPlacementWinsSomewhere) {
  EXPECT_EQ(on(2, 2, 1020).front().placement, Placement::gpu);
  EXPECT_EQ(on(0.99, 2, 1020).front().placement, Placement::offload);
  EXPECT_EQ(on(0.01, 2, 100).front().placement, Placement::cpu);
  const Estimate split = on(0.5, 2, 1020).front();
  EXPECT_EQ(split.placement, Placement::hybrid);
  EXPECT_NEAR(split.microseconds, model.layers * (30 + 20 + 250), 1);
}

TEST_F(Advice, SaysWhyNothingFits) {
  for (const Estimate& estimate : on(0.5, 0.5, 1000)) {
    EXPECT_EQ(estimate.microseconds, 0);
    EXPECT_NE(estimate.reason.find("the experts take"), std::string::npos);
  }
}

class Bench : public EngineFixture {
 protected:
  // Asserts that nothing failed.
  std::map<std::string, std::set<std::string>> engines_timed(const char* behaviours,
                                                             const std::vector<std::string>& only) {
    setenv("PYTHONPATH", STAND_INS, 1);
    setenv("STAND_IN", behaviours, 1);
    Model model = benchmark_model(std::nullopt);
    model.experts = {.top_k = 2, .experts = 4, .hidden = 32, .intermediate = 16};
    model.router = {.top_k = 2, .experts = 4};
    std::vector<Benchmark> benchmarks = all_benchmarks(model, false);
    std::erase_if(benchmarks, [](const Benchmark& one) { return one.tokens > 1; });
    const RunOptions options{.only = only, .python = TEST_PYTHON, .engines = {"freetoken"}};
    std::vector<Implementation> implementations = known_implementations(options);
    std::erase_if(implementations, [](const Implementation& one) {
      return one.role == Role::own ? !matches_any({"tuned", "scalar", "stream_memops"}, one.name)
                                   : one.role != Role::entry || one.engine != "freetoken";
    });
    std::map<std::string, std::set<std::string>> engines_of;
    for (const Timing& timing : run_benchmarks(target, benchmarks, implementations, "", options).timings) {
      EXPECT_FALSE(timing.failed) << timing.op << "/" << timing.impl << ": " << timing.not_timed;
      if (timing.microseconds > 0) engines_of[timing.op].insert(timing.engine);
    }
    return engines_of;
  }

  const std::set<std::string> both = {"", "freetoken"};
};

TEST_F(Bench, TimesOursAndAnEnginesOnTheSameBenchmarks) {
  auto engines_of = engines_timed("", {});
  for (const char* op : {"moe_align", "router", "experts_bf16", "cpu_experts_bf16", "handshake"})
    EXPECT_EQ(engines_of[op], both) << op;
}

TEST_F(Bench, AWorkerThatDiesBetweenBenchmarksCostsNoOtherItsTiming) {
  auto engines_of = engines_timed("dies-on-release", {"moe_align/*", "router/*"});
  EXPECT_EQ(engines_of["moe_align"], both);
  EXPECT_EQ(engines_of["router"], both);
}

}  // namespace
}  // namespace fmoe
