// `env` and `run` on a record whose engine is right only without graphs.

#include <gtest/gtest.h>

#include "cli/commands.hpp"
#include "doctor/setup.hpp"
#include "scratch.hpp"
#include "selection/record_store.hpp"

namespace fmoe {
namespace {

class EngineArguments : public testing::Test {
 protected:
  void SetUp() override {
    setenv("FMOE_STATE_DIR", m_state.root.c_str(), 1);
    const std::vector<Implementation> known = builtin_implementations();
    const Outcome stale{*std::ranges::find(known, "handshake/freetoken.executor", &Implementation::key),
                        3,
                        0,
                        {{.status = Status::fail, .in_graph = true}}};
    const RecordStore store(m_state.root, host_name());
    fs::create_directories(store.directory());
    store.update("cpu", "", [&](Record& record) {
      record = {current_fingerprint(probe_host({})),
                PythonEnvironment{},
                {},
                {{view_key(device_masks()), {{"cpu"}}}}};
      record.devices["cpu"] = {.complete = true, .outcomes = {stale}};
    });
    store.save_last_run({"cpu", "none"});
  }
  void TearDown() override { unsetenv("FMOE_STATE_DIR"); }

  static int run(std::vector<std::string> command) {
    command.insert(command.begin(), {"fmoe-doctor", "run", "--"});
    return run_command_line(command);
  }

 private:
  Scratch m_state;
};

TEST_F(EngineArguments, EnvExportsThem) {
  testing::internal::CaptureStdout();
  EXPECT_EQ(run_command_line({"fmoe-doctor", "env"}), 0);
  EXPECT_NE(testing::internal::GetCapturedStdout().find("export FMOE_FREETOKEN_ARGS='--cuda-graph-max-bs 0'"),
            std::string::npos);
}

// A command that is let through fails to start, which is exit 2.
TEST_F(EngineArguments, RunRefusesACommandWithoutThem) {
  EXPECT_EQ(run({"/no/such"}), 1);
  EXPECT_EQ(run({"/no/such", "--cuda-graph-max-bs", "4"}), 1);
  EXPECT_EQ(run({"/no/such", "--cuda-graph-max-bs", "0", "--cuda-graph-max-bs=8"}), 1);
  EXPECT_EQ(run({"/no/such", "--cuda-graph-max-bs=0"}), 2);
  EXPECT_EQ(run({"/no/such", "-c", "serve --cuda-graph-max-bs 0"}), 2);
  unsetenv("FMOE_FREETOKEN_ARGS");
}

}  // namespace
}  // namespace fmoe
