#include "spec/error_map.hpp"

#include <gtest/gtest.h>

#include "reference/align.hpp"
#include "reference/experts.hpp"
#include "reference/router.hpp"

namespace fmoe {
namespace {

using Picture = std::vector<std::string>;

Picture picture_of(size_t columns, const std::vector<bool>& wrong) {
  return draw_errors({.columns = columns}, wrong).cells;
}

TEST(ErrorMap, OneWrongValueStillShowsInALargeTensor) {
  std::vector<bool> wrong(1000 * 999);
  EXPECT_EQ(picture_of(999, wrong), Picture{});
  wrong.back() = true;
  Picture expected(16, std::string(64, '.'));
  expected.back().back() = '1';
  EXPECT_EQ(picture_of(999, wrong), expected);
  wrong.assign(wrong.size(), true);
  EXPECT_EQ(picture_of(999, wrong), Picture(16, std::string(64, '9')));
}

TEST(ErrorMap, TheJudgesMarkEveryWrongPlace) {
  std::vector<bool> wrong;
  const AlignShape shape{.tokens = 3, .top_k = 2, .experts = 3, .block = 4};
  const reference::Alignment right = reference::align(shape, std::vector{2, 0, -1, 2, 3, 0});
  reference::Alignment got = right;
  got.sorted_ids[1] = 0;
  got.expert_ids[2] = 0;
  reference::judge_alignment(shape, right, got.sorted_ids, got.expert_ids, 12, &wrong);
  EXPECT_EQ(picture_of(4, wrong), (Picture{".9..", "....", "9999"}));

  const std::vector<reference::Allowed> zeros(4, {0, 0});
  reference::judge_experts({.tokens = 2, .hidden = 2}, zeros, std::vector<uint16_t>{0, 0x7FC0, 0x3F80, 0},
                           &wrong);
  EXPECT_EQ(picture_of(2, wrong), (Picture{".9", "9."}));

  const std::vector<float> logits(6);
  reference::judge_routing({.tokens = 3, .top_k = 1, .experts = 2}, {.logits = logits}, std::vector<float>(3),
                           std::vector{0, -1, 1}, {}, &wrong);
  EXPECT_EQ(picture_of(1, wrong), (Picture{"9", ".", "9"}));
}

}  // namespace
}  // namespace fmoe
