// What an engine may declare about itself. Nothing here starts Python.

#include <gtest/gtest.h>

#include "core/text.hpp"
#include "suites/arithmetic.hpp"
#include "suites/path_terms.hpp"

namespace fmoe {
namespace {

// What is wrong with a one-path engine once `patch` is merged into it, or into its path.
std::string description_error(const char* patch, bool of_path) {
  Json description = Json::parse(R"({"name": "mine", "paths": [{"op": "router", "name": "top"}]})");
  (of_path ? description["paths"][0] : description).merge_patch(Json::parse(patch));
  try {
    require_known_terms(parse_engine(description));
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

TEST(EngineDescription, TheBuiltInOnesUseOnlyKnownTerms) {
  ASSERT_GE(builtin_engines().size(), 6U);
  for (const Engine& engine : builtin_engines()) EXPECT_NO_THROW(require_known_terms(engine)) << engine.name;
}

TEST(EngineDescription, AnUnknownKeyOrValueIsNamed) {
  EXPECT_EQ(description_error("{}", false), "");
  for (const auto& [patch, of_path, pattern] :
       std::initializer_list<std::tuple<const char*, bool, const char*>>{
           {R"({"compile": true})", false, "'compile' is an unknown key*compiles*"},
           {R"({"compiles": "yes"})", false, "'compiles' cannot be \"yes\""},
           {R"({"name": null})", false, "'name' is missing"},
           {R"({"name": "My.Engine"})", false, "*lower-case*"},
           {R"({"runs_on": ["gpu", "tpu"]})", false, "*tpu*"},
           {R"({"packages": [{"nvcc": true}]})", false, "*'nvcc' is an unknown key*"},
           {R"({"op": "routing"})", true, "*unknown operation 'routing'*"},
           {R"({"role": "own"})", true, "path 1: 'role' must be*"},
           {R"({"role": "workaround"})", true, "*'replaces' must name*"},
           {R"({"variables": {"A": "1"}})", true, "*only a workaround*"},
           {R"({"uses": ["moe_align/none"]})", true, "*'uses' must name*"},
           {R"({"arithmetic": {"rounded_gates": true}})", true, "*'rounded_gates' is an unknown key*"},
           {R"({"arithmetic": {"products": "fp64"}})", true, "*'products'*fp64*"},
           {R"({"arithmetic": {"rounded_gate": 1}})", true, "*'rounded_gate' cannot be 1"},
           {R"({"takes": {"token": 1}})", true, "*'token' is not in a shape*"},
           {R"({"takes": {"kind": "sofmax"}})", true, "*'kind' cannot be \"sofmax\"*softmax*"},
           {R"({"takes": {"padded": "no"}})", true, "*'padded' cannot be*"},
           {R"({"takes": {"kind": {"at_most": 3}}})", true, "*'kind' is no number"},
           {R"({"takes": {"tokens": {"below": 3}}})", true, "*'below' is an unknown key*"}}) {
    const std::string error = description_error(patch, of_path);
    EXPECT_TRUE(glob_match(pattern, error)) << patch << ": " << error;
  }
}

TEST(EngineDescription, ConditionsChooseShapes) {
  const Json takes =
      Json::parse(R"({"kind": ["a", "b"], "tokens": {"not": 3, "at_least": 1, "at_most": 4}})");
  std::vector<int> taken;
  for (int tokens = 0; tokens < 6; ++tokens) {
    if (meets_conditions({{"kind", "b"}, {"tokens", tokens}}, takes)) taken.push_back(tokens);
  }
  EXPECT_EQ(taken, (std::vector{1, 2, 4}));
  EXPECT_FALSE(meets_conditions({{"kind", "c"}, {"tokens", 1}}, takes));
}

TEST(EngineDescription, EveryFieldOfTheArithmeticIsReadAndShown) {
  const Json declared = Json::parse(R"({"projections": "kept", "activations": "rounded", "quantizer": "fp8",
      "products": "bf16", "route_factors": true, "approximate_tanh": true, "partial_sums": true,
      "rounded_gate": true, "bf16_route_sum": true, "unbiased_scores": true, "dialect": "vllm"})");
  for (const auto& [key, value] : declared.items()) {
    const std::string word = value.is_string() ? key + "=" + value.get<std::string>() : key;
    EXPECT_EQ(liberties_of(with_declared({}, {{key, value}})), std::vector{word});
  }
}

}  // namespace
}  // namespace fmoe
