#include "harness/soak.hpp"

#include <gtest/gtest.h>

namespace fmoe {
namespace {

TEST(Soak, OnlyALastingRiseIsGrowth) {
  using Samples = std::vector<int64_t>;
  EXPECT_TRUE(has_grown(Samples{1, 2, 3, 4, 5, 6, 7, 8}, 0));
  EXPECT_FALSE(has_grown(Samples{1, 2, 3, 4, 5, 6, 7, 8}, 3));
  EXPECT_FALSE(has_grown(Samples{1, 5, 9, 9, 9, 9, 9, 9}, 0)) << "a warm-up";
  EXPECT_FALSE(has_grown(Samples{4, 4, 4, 4, 4, 4, 4, 9}, 0)) << "a spike";
}

}  // namespace
}  // namespace fmoe
