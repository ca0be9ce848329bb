#include "suites/shrink.hpp"

#include <gtest/gtest.h>

#include "core/random.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

CaseId with_tokens(int tokens) {
  return {"router", "tuned", Mode::replay, "kind=softmax,E=64,T=" + std::to_string(tokens) + ",k=8"};
}

TEST(Shrink, FindsBothEdgesOfAnyRangeAndShrinksToTheLower) {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    const int first = random.between(1, 2000);
    const int last = random.between(first, 2048);
    const FailsAlike fails = [&](const CaseId& id) {
      return tokens_of(id) >= first && tokens_of(id) <= last;
    };
    const CaseId id = with_tokens(random.between(first, last));
    const TokenRange range = find_token_range(id, 2048, fails).value_or(TokenRange{});
    EXPECT_EQ(std::tuple(range.first, range.last, range.right_below, range.right_above),
              std::tuple(first, last, first > 1, last < 2048));
    EXPECT_EQ(shrink_case(id, {range.first}, fails).text(),
              "router/tuned/eager/kind=softmax,E=4,T=" + std::to_string(first) + ",k=2");
  }
}

TEST(Shrink, ClaimsNothingOfASizeThatCouldNotRun) {
  const FailsAlike fails = [](const CaseId& id) {
    return tokens_of(id) > 1100 ? std::nullopt : std::optional(tokens_of(id) > 640);
  };
  EXPECT_EQ(
      find_token_range(with_tokens(1000), 8192, fails).value_or(TokenRange{}).text("wrong").substr(0, 31),
      "wrong from 641 to 1,063 tokens,");
  EXPECT_FALSE(find_token_range(with_tokens(1000), 8192, fails).value_or(TokenRange{}).right_above);
}

TEST(Shrink, FollowsAFaultThatGoesByTheRemainderInATile) {
  const FailsAlike fails = [](const CaseId& id) { return tokens_of(id).value_or(0) % 64 == 37; };
  EXPECT_EQ(tokens_of(shrink_case(with_tokens(4133), {}, fails)), 37);
}

TEST(RightAnswer, OfEveryKindOfRouterPassesTheChecksOwnJudge) {
  int judged = 0;
  for (const Case& test : all_cases()) {
    if (test.op != "router" || test.level != Level::quick) continue;
    const std::unique_ptr<Trial> trial = test.prepare(1, test.parameters);
    for (size_t set = 0; set < trial->input_sets.size(); ++set, ++judged) {
      const std::vector<NamedTensor> answer = trial->right_answer(set, {});
      const std::span bounds = answer[1].content.as<float>();
      std::vector<float> weights;
      for (size_t i = 0; i < bounds.size(); i += 2) weights.push_back((bounds[i] + bounds[i + 1]) / 2);
      EXPECT_EQ(trial->judge(set, {Buffer::of(weights), answer[0].content}, {}), std::nullopt)
          << test.parameters;
    }
  }
  EXPECT_GT(judged, 20);
}

}  // namespace
}  // namespace fmoe
