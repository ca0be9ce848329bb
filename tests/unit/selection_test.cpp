#include <gtest/gtest.h>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "harness/plan.hpp"
#include "scratch.hpp"
#include "selection/outcomes.hpp"
#include "selection/record_store.hpp"
#include "selection/select.hpp"

namespace fmoe {
namespace {

Outcome outcome(const std::string& key, int passed, size_t failed) {
  const std::vector<Implementation> known = known_implementations({});
  return {*std::ranges::find(known, key, &Implementation::key), passed, 1, std::vector<CaseResult>(failed)};
}

Decision decide_on(const std::vector<Outcome>& outcomes, const Variables& variables = {}) {
  return decide({.id = "cuda:0"}, outcomes, read_overrides(variables, known_implementations({})));
}

TEST(Select, NeverChoosesWhatFailedOrDidNotRun) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    std::vector<Outcome> outcomes;
    for (const Implementation& known : known_implementations({})) {
      outcomes.push_back({known, random.below(8), 1, std::vector<CaseResult>(random.below(8) == 0 ? 1 : 0)});
    }
    const Decision decision = decide_on(outcomes);
    for (const Outcome& candidate : outcomes) {
      if (!candidate.failures.empty()) {
        EXPECT_NE(decision.judgement.verdict, Verdict::safe) << "seed " << seed;
      }
      for (const Choice& choice : decision.choices) {
        EXPECT_EQ(choice.impl.has_value(), choice.verdict <= Verdict::degraded);
        if (choice.op != candidate.implementation.op || choice.impl != candidate.implementation.name)
          continue;
        EXPECT_TRUE(candidate.passed > 0 && candidate.failures.empty()) << "seed " << seed;
      }
    }
  }
}

TEST(Select, ACallerFallsWithItsCallee) {
  const Decision decision =
      decide_on({outcome("moe_align/tuned", 9, 1), outcome("moe_align/portable", 10, 0),
                 outcome("experts_bf16/tuned", 10, 0), outcome("experts_bf16/portable", 10, 0)});
  EXPECT_EQ(decision.choices.at(1).impl, "portable");
  EXPECT_EQ(decision.judgement.verdict, Verdict::degraded);
}

TEST(Select, AnUnsupportedTunedPathIsNoFault) {
  const Decision decision =
      decide_on({outcome("experts_bf16/tuned", 0, 0), outcome("experts_bf16/portable", 10, 0)});
  EXPECT_EQ(decision.choices.at(0).impl, "portable");
  EXPECT_EQ(decision.judgement.verdict, Verdict::safe);
}

TEST(Select, AForcedPathThatDidNotRunIsUnverified) {
  EXPECT_EQ(decide_on({outcome("router/tuned", 5, 0)}, {{"FMOE_ROUTER_IMPL", "portable"}}).judgement.verdict,
            Verdict::unverified);
}

TEST(Select, AWedgedDeviceHasNoSafePath) {
  const Decision decision = decide({.id = "cuda:0", .wedged = true}, {outcome("router/tuned", 5, 0)}, {});
  EXPECT_EQ(decision.judgement.verdict, Verdict::unsafe);
  EXPECT_EQ(decision.choices.at(0).impl, std::nullopt);
}

TEST(Select, FindingsWeighAsTheTableSays) {
  using enum Verdict;
  for (const auto& [before, severity, after] : {std::tuple{safe, Severity::warning, safe},
                                                {degraded, Severity::error, unsafe},
                                                {unverified, Severity::error, unverified}}) {
    Judgement judgement{before};
    weigh_findings(judgement, {{.severity = severity}});
    EXPECT_EQ(judgement.verdict, after);
  }
}

TEST(Select, OneChoiceMustSuitEveryDevice) {
  const std::vector healthy = {outcome("router/tuned", 5, 0), outcome("router/portable", 5, 0)};
  const std::vector no_tuned = {outcome("router/tuned", 4, 1), outcome("router/portable", 5, 0)};
  const std::vector no_portable = {outcome("router/tuned", 5, 0), outcome("router/portable", 4, 1)};
  EXPECT_EQ(decide_on(common_outcomes({healthy, no_tuned})).choices.at(0).impl, "portable");
  EXPECT_EQ(decide_on(common_outcomes({no_portable, no_tuned})).judgement.verdict, Verdict::unsafe);
}

bool failure_stands(bool intermittent, std::vector<CaseResult> now) {
  const CaseResult failure{.id = "deep", .status = Status::fail, .seed = 1, .intermittent = intermittent};
  add_standing_failures("d", {{.failures = {failure}}}, now);
  return std::ranges::any_of(now, &CaseResult::failed);
}

Outcome replayed(const std::string& key, int replays, std::vector<CaseResult> failures = {}) {
  Outcome result = outcome(key, 4 + replays, 0);
  result.replayed = replays;
  result.failures = std::move(failures);
  if (replays == 0) result.why_skipped[1] = "no memory";
  return result;
}

TEST(Select, AGraphHandshakeNeedsAReplayThatPassed) {
  const std::vector<Outcome> outcomes = {replayed("handshake/stream_memops", 0),
                                         replayed("handshake/eager", 0),
                                         replayed("handshake/spin_kernel", 4)};
  const Choice choice = decide_on(outcomes).choices.at(0);
  EXPECT_EQ(choice.impl, "eager");
  EXPECT_NE(choice.reason.find("none replayed: no memory"), std::string::npos);
  EXPECT_EQ(decide_on(outcomes, {{"FMOE_HANDSHAKE_IMPL", "spin_kernel"}}).choices.at(0).impl, "spin_kernel");
  EXPECT_EQ(decide_on({outcomes[2]}).judgement.verdict, Verdict::unverified);
}

TEST(Select, AnEngineThatFailsOnlyInGraphsIsStartedWithoutThem) {
  const CaseResult in_graph{.in_graph = true};
  const Decision decision = decide_on({replayed("handshake/freetoken.executor", 1, {in_graph}),
                                       replayed("cpu_experts_bf16/freetoken.executor", 4)});
  for (const Choice& choice : decision.choices) {
    EXPECT_EQ(choice.verdict, Verdict::degraded);
    EXPECT_EQ(choice.arguments, (std::vector<std::string>{"--cuda-graph-max-bs", "0"}));
    EXPECT_FALSE(choice.plain_start_safe);
  }
  EXPECT_EQ(decide_on({replayed("handshake/freetoken.executor", 1, {in_graph, {}})}).judgement.verdict,
            Verdict::unsafe);
  Outcome never_eager = replayed("handshake/freetoken.executor", 1, {in_graph});
  never_eager.passed = 1;
  EXPECT_EQ(decide_on({never_eager}).judgement.verdict, Verdict::unsafe);
}

TEST(Standing, OnlyTheSameCaseAndSeedClearsAFailure) {
  const CaseResult passed{.id = "deep", .device = "d", .status = Status::pass, .seed = 1};
  EXPECT_FALSE(failure_stands(false, {passed}));
  EXPECT_TRUE(failure_stands(true, {passed}));
  EXPECT_TRUE(failure_stands(false, {{.id = "quick", .device = "d", .status = Status::pass, .seed = 1}}));
  EXPECT_TRUE(failure_stands(false, {{.id = "deep", .device = "d", .status = Status::pass, .seed = 2}}));
  EXPECT_TRUE(failure_stands(false, {{.id = "deep", .device = "d", .status = Status::skip, .seed = 1}}));
}

TEST(RecordStore, ConcurrentUpdatesLoseNothing) {
  const Scratch state;
  const RecordStore store(state.root, "host");
  ASSERT_EQ(prepare_directory(store.directory()), std::nullopt);
  parallel_for(16, 4, [&](size_t i) {
    store.update("cuda", "",
                 [&](Record& record) { record.devices[std::to_string(i)].device.name = "not UTF-8: \xff"; });
  });
  EXPECT_EQ(store.load("cuda", "").record.value_or(Record{}).devices.size(), 16U);
  EXPECT_FALSE(store.load("cpu", "").record);
  EXPECT_FALSE(RecordStore(state.root, "other-host").load("cuda", "").record);
}

}  // namespace
}  // namespace fmoe
