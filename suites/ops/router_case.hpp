#pragma once

// One case of `router`: its id, its inputs and its judge.

#include "suites/case.hpp"

namespace fmoe {

FMOE_DECLARE_JSON(RouterShape);

constexpr const char* kRouterOp = "router";
// The rows of a hash router's table, where its id gives none.
constexpr int kUsualVocabulary = 50;

struct RouterInputOptions {
  bool nonfinite = false;  // Some rows hold NaN or Inf, as the padding of a captured batch does.
  int calls = 0;
};

Case router_case(const RouterShape& shape, Level level, RouterInputOptions options = {});
Case parse_router(const std::string& parameters);

}  // namespace fmoe
