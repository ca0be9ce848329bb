// A flag is offered only after the engine's parser took it. tests/engines has the real parsers.

#include "harness/eager_arguments.hpp"

#include "engine_fixture.hpp"

namespace fmoe {
namespace {

RunResults after_sglang_failed(bool in_graph, const char* behaviours) {
  setenv("PYTHONDONTWRITEBYTECODE", "1", 1);
  setenv("PYTHONPATH", STAND_INS "/engines", 1);
  setenv("STAND_IN", behaviours, 1);
  RunResults results{.cases = {{.impl = "sglang.align", .status = Status::fail, .in_graph = in_graph}},
                     .implementations = engine_named("sglang").implementations};
  confirm_eager_arguments({.python = TEST_PYTHON, .engines = {"sglang"}}, results);
  return results;
}

TEST(EagerArguments, FollowTheInstalledParser) {
  EXPECT_EQ(join(after_sglang_failed(true, "old").implementations[0].eager_arguments, " "),
            "--disable-cuda-graph");
}

TEST(EagerArguments, AreNotOfferedWhenTheParserTakesNone) {
  // It would take --disable-cuda-graph as short for --disable-cuda-graph-padding.
  const RunResults results = after_sglang_failed(true, "no-graph-flags");
  EXPECT_TRUE(results.implementations[0].eager_arguments.empty());
  EXPECT_EQ(results.findings.at(0).id, "engine-flags-unknown");
}

TEST(EagerArguments, AreNotOfferedUnasked) {
  const RunResults results = after_sglang_failed(false, "");
  EXPECT_TRUE(results.implementations[0].eager_arguments.empty());
  EXPECT_TRUE(results.findings.empty());
}

}  // namespace
}  // namespace fmoe
