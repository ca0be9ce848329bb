#include <set>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "harness/hunt_log.hpp"
#include "selection/finds.hpp"
#include "suites/catalog.hpp"
#include "suites/hunt/episodes.hpp"
#include "suites/hunt/layer_calls.hpp"
#include "suites/hunt/sizes.hpp"

namespace fmoe {
namespace {

TEST(HuntDraws, EveryCaseIsWithinItsContractAndIsPrintedAsItsSuiteWould) {
  std::vector<std::string> ops = {"experts_fp16", "experts_mxfp4_quark"};
  for (const Suite& suite : suites()) ops.push_back(suite.op);
  Random random(1);
  for (const std::string& op : ops) {
    for (int episode = 0; episode < 200; ++episode) {
      for (const std::string& parameters : draw_episode(op, static_cast<Pace>(episode % 4), random)) {
        const Case test = suite_of(op).parse(parameters);
        ASSERT_EQ(test.parameters, parameters) << op;
        ASSERT_LT(test.signature.bytes(), size_t{1} << 30) << op << "/" << parameters;
      }
    }
  }
}

TEST(HuntDraws, BlockFormatsOftenGetWidthsThatEveryEngineTakes) {
  Random random(5);
  int wide = 0;
  for (int episode = 0; episode < 100; ++episode) {
    const Json shape =
        suite_of("experts_ds_fp4").parse(draw_episode("experts_ds_fp4", Pace::gpu, random).front()).shape;
    wide += shape.value("hidden", 1) % 256 == 0 && shape.value("intermediate", 1) % 256 == 0 ? 1 : 0;
  }
  EXPECT_GT(wide, 35);
  EXPECT_LT(wide, 75);
}

TEST(HuntDraws, SizesFavourEdgesAndLeaveNoneOut) {
  Random random(2);
  std::map<int, int> counts;
  for (int draw = 0; draw < 100'000; ++draw) ++counts[draw_size(1, 1000, random)];
  EXPECT_EQ(counts.size(), 1000U);
  EXPECT_EQ(counts.begin()->first, 1);
  EXPECT_EQ(counts.rbegin()->first, 1000);
  for (const int edge : {255, 256, 257, 383, 384, 385, 1000})
    EXPECT_GT(counts[edge], 4 * counts[300]) << edge;
}

TEST(HuntDraws, ALayerIsReplayedOnlyAtTheSizesThatItsEngineCaptures) {
  Random random(3);
  std::set<int> replayed;
  for (const LayerCall& call : draw_layer_calls(1, {300, {1, 8, 24, 512}, {1, 4096}}, 2000, random)) {
    ASSERT_TRUE(call.rank == 1 && call.tokens >= 1 && call.tokens <= 300 && call.rows != Rows::pool);
    if (call.mode == Mode::replay) replayed.insert(call.tokens);
  }
  EXPECT_EQ(replayed, (std::set{1, 8, 24}));
}

CaseResult hunted(const std::string& parameters, Status status) {
  return {.id = "moe_align/mine/eager/" + parameters, .op = "moe_align", .impl = "mine", .status = status};
}

std::vector<Find> finds_of(int episodes, const std::function<bool(int experts, int tokens)>& fails) {
  Random random(4);
  std::vector<CaseResult> cases;
  for (int episode = 0; episode < episodes; ++episode) {
    for (const std::string& text : draw_episode("moe_align", Pace::native, random)) {
      const Json shape = suite_of("moe_align").parse(text).shape;
      cases.push_back(hunted(text, fails(shape["experts"], shape["tokens"]) ? Status::fail : Status::pass));
    }
  }
  return group_by_cause(cases);
}

std::multiset<std::string> places_of(const std::vector<Find>& finds) {
  std::multiset<std::string> places;
  for (const Find& find : finds) places.insert(find.where);
  return places;
}

TEST(HuntFinds, TwoFaultsWithOneSymptomAreToldApartByTheirShapes) {
  const auto fails = [](int experts, int tokens) { return (tokens >= 30 && tokens <= 33) || experts == 17; };
  EXPECT_EQ(places_of(finds_of(1000, fails)), (std::multiset<std::string>{"E is 17", "T is 30 to 33"}));
}

TEST(HuntFinds, ARemainderIsOneCause) {
  EXPECT_EQ(places_of(finds_of(300, [](int, int tokens) { return tokens % 64 == 63; })),
            std::multiset<std::string>{"T mod 64 is 63"});
}

TEST(HuntFinds, FailuresAtRandomOrEverywhereGetNoInventedCause) {
  Random random(5);
  for (const int one_in : {1, 3, 30, 300}) {
    const auto fails = [&](int, int) { return random.below(one_in) == 0; };
    EXPECT_EQ(places_of(finds_of(300, fails)), std::multiset<std::string>{""}) << one_in;
  }
}

TEST(HuntLog, ALongHuntKeepsEveryFailureAndThePassesThatRefuteOne) {
  RunOptions options;
  options.earlier_failures = {hunted("T=900", Status::fail)};
  HuntLog log(options, {}, 2000);
  for (int tokens = 0; tokens < 1000; ++tokens)
    log.add(hunted(fmt::format("T={}", tokens), tokens == 800 ? Status::fail : Status::pass));
  log.add(hunted("T=800", Status::pass));
  ASSERT_EQ(log.cases.size(), 12U);
  EXPECT_EQ(log.unlisted_passes, 988U);
  EXPECT_TRUE(log.cases[10].failed() && log.cases[10].intermittent);
  EXPECT_EQ(log.cases[10].came_after.back(), "moe_align/mine/eager/T=799");
  EXPECT_EQ(log.cases[11].id, options.earlier_failures[0].id);
}

}  // namespace
}  // namespace fmoe
