#include "suites/sweep.hpp"

#include <set>

#include <gtest/gtest.h>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "reference/router.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

std::vector<Json> standard_shapes(const std::string& op) {
  std::vector<Json> shapes;
  for (const Case& test : all_cases()) {
    if (test.op == op && test.level != Level::deep && test.models.empty()) shapes.push_back(test.shape);
  }
  return shapes;
}

TEST(Sweep, EveryAllowedPairOfBandsMeetsInFewPoints) {
  const Axis axis = {{0}, {1}, {2}, {3}};
  const auto cost = [](const SweepPoint& p) {
    return p[0] == 3 && p[1] == 3 ? std::nullopt : std::optional(1.0);
  };
  const std::vector<SweepPoint> points = cover_pairs({axis, axis, axis, axis}, cost);
  std::set<std::array<int, 4>> met;
  for (const SweepPoint& point : points) {
    for (int a = 0; a < 4; ++a) {
      for (int b = a + 1; b < 4; ++b) met.insert({a, point[a], b, point[b]});
    }
  }
  EXPECT_EQ(met.size(), 6 * 16 - 1U);
  EXPECT_FALSE(met.contains({0, 3, 1, 3}));
  EXPECT_LT(points.size(), 32U);
}

TEST(Sweep, EachRangeOfTokensMeetsEachRangeOfExpertsAndOfRoutes) {
  for (const char* op : {"moe_align", "experts_bf16"}) {
    const std::vector<Json> shapes = standard_shapes(op);
    for (const auto& [name, axis] : {std::pair("experts", expert_axis()), std::pair("top_k", top_k_axis())}) {
      for (const Band& tokens : token_axis()) {
        for (const Band& band : axis) {
          bool met = false;
          for (const Json& shape : shapes)
            met = met ||
                  (contains(tokens, shape["tokens"].get<int>()) && contains(band, shape[name].get<int>()));
          EXPECT_TRUE(met) << op << ": T near " << tokens[0] << " with " << name << " near " << band[0];
        }
      }
    }
  }
}

TEST(Sweep, EveryTopKTo32AndALongBatchAreChecked) {
  for (const char* op : {"moe_align", "router", "experts_bf16"}) {
    std::set<int> top_ks;
    int most_tokens = 0;
    for (const Json& shape : standard_shapes(op)) {
      top_ks.insert(shape["top_k"].get<int>());
      most_tokens = std::max<int>(most_tokens, shape["tokens"]);
    }
    for (int top_k = 1; top_k <= 32; ++top_k) EXPECT_TRUE(top_ks.contains(top_k)) << op << ": k=" << top_k;
    EXPECT_GT(most_tokens, 65536) << op;
  }
}

// A baseline that has an id which is no longer listed fails its gate. Add a sweep, and leave these alone.
TEST(Sweep, GeneratesWhatBaselinesHold) {
  const auto any = [](const SweepPoint& point) { return std::optional<double>(point[0]); };
  const Json points = cover_pairs({expert_axis(), token_axis(), top_k_axis()}, any);
  EXPECT_EQ(derive_seed(0, points.dump()), 7992972041508012807U);
}

TEST(NonfiniteRows, NeedDistinctIdsInRangeAndLeaveTheRealRowsJudged) {
  const std::vector<float> logits = {NAN, 0, 0, 1, 1, 0};
  const auto is_right = [&](const std::vector<int32_t>& ids, float weight = 0.5F, bool repeats = false) {
    return !reference::judge_routing(
        {.tokens = 2, .top_k = 2, .experts = 3}, {.logits = logits, .real_tokens = 2},
        std::vector{NAN, NAN, weight, 0.5F}, ids, {.nonfinite_repeats = repeats});
  };
  EXPECT_TRUE(is_right({2, 0, 0, 1}));
  EXPECT_TRUE(is_right({-1, -1, 0, 1}));
  EXPECT_FALSE(is_right({0, 0, 0, 1}));
  EXPECT_TRUE(is_right({0, 0, 0, 1}, 0.5F, true));
  EXPECT_FALSE(is_right({0, 3, 0, 1}, 0.5F, true));
  EXPECT_FALSE(is_right({2, 0, 0, 1}, NAN));
}

}  // namespace
}  // namespace fmoe
