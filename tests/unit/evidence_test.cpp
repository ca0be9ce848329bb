// Random histories of checks, against a model of what `status` and `run` may say after each step.

#include <sys/resource.h>

#include <csignal>
#include <set>

#include "cli/commands.hpp"
#include "core/random.hpp"
#include "staged_check.hpp"

namespace fmoe {
namespace {

// While it lives, no file can grow, as on a full disk.
class FullDisk {
 public:
  FullDisk() {
    getrlimit(RLIMIT_FSIZE, &m_limit);
    const rlimit none{0, m_limit.rlim_max};
    setrlimit(RLIMIT_FSIZE, &none);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &m_limit);
    std::signal(SIGXFSZ, m_handler);
  }

 private:
  rlimit m_limit{};
  sighandler_t m_handler = std::signal(SIGXFSZ, SIG_IGN);
};

// All that the model knows of one GPU on one stack.
struct Belief {
  bool vouched_for = false;
  bool has_error = false;
  std::set<uint64_t> failing_seeds;

  Verdict verdict() const {
    if (has_error || !failing_seeds.empty()) return Verdict::unsafe;
    return vouched_for ? Verdict::safe : Verdict::unverified;
  }
};

class History : public WithRecords, public testing::WithParamInterface<int> {
 protected:
  enum class Ending { saved, crash, full_throughout, full_at_the_end };

  void change_stack() {
    m_stack = m_random.below(4);
    (m_stack & 1) != 0 ? setenv("CUDA_LAUNCH_BLOCKING", "1", 1) : unsetenv("CUDA_LAUNCH_BLOCKING");
    m_installed.add("kernel.py", (m_stack & 2) != 0 ? "one" : "two");
  }

  void change_mask() {
    m_mask = m_random.below(3);
    setenv("CUDA_VISIBLE_DEVICES", std::array{"0,1", "1", "1,0"}.at(m_mask), 1);
  }

  std::vector<int> visible() const {
    return std::array<std::vector<int>, 3>{{{0, 1}, {1}, {1, 0}}}.at(m_mask);
  }

  // Adds results for the device at `index`, and returns what will be known of it once they are saved.
  Belief stage_results(int index, StagedCheck& check) {
    Belief after = m_beliefs[{m_stack, visible()[index]}];
    const std::string device = "cuda:" + std::to_string(index);
    const uint64_t seed = m_random.below(2);
    const bool fails = m_random.below(6) == 0;
    check.cases.push_back({.id = "router/tuned/eager/x",
                           .device = device,
                           .op = "router",
                           .impl = "tuned",
                           .status = fails ? Status::fail : Status::pass,
                           .seed = seed});
    if (fails) after.failing_seeds.insert(seed);
    if (!fails) after.failing_seeds.erase(seed);
    after.has_error = m_random.below(6) == 0;
    if (after.has_error) check.findings.push_back({"worn", Severity::error, device + " is worn"});
    after.vouched_for = true;
    return after;
  }

  // The first check of a stack is saved, so that every record knows which file it rests on.
  void check() {
    const bool is_first = m_checked_stacks.insert(m_stack).second;
    const auto ending = static_cast<Ending>(is_first ? 0 : std::max(m_random.below(9) - 5, 0));
    StagedCheck check{.visible = {}, .chosen = {}, .footprint = {.files = {m_installed.root / "kernel.py"}}};
    // A small record keeps the test quick.
    check.evidence.implementations = {{.op = "router", .name = "tuned"}};
    std::map<int, Belief> results;
    for (const int gpu : visible()) {
      const int index = static_cast<int>(check.visible.size());
      check.visible.push_back("GPU-" + std::to_string(gpu));
      if (index > 0 && m_random.below(3) == 0) continue;
      check.chosen.push_back(index);
      if (m_random.below(4) == 0) check.busy.push_back(index);
      if (!contains(check.busy, index)) results[gpu] = stage_results(index, check);
    }
    std::optional<FullDisk> full;
    if (ending == Ending::full_throughout) full.emplace();
    check.run([&] {
      if (ending == Ending::full_at_the_end) full.emplace();
      return ending != Ending::crash;
    });
    for (const int gpu : {0, 1}) {
      Belief& belief = m_beliefs[{m_stack, gpu}];
      if (ending == Ending::saved && results.contains(gpu)) belief = results[gpu];
      if (full || (ending == Ending::crash && results.contains(gpu))) belief.vouched_for = false;
    }
    if (ending != Ending::full_throughout) m_views.insert({m_stack, m_mask});
  }

  Verdict expected(const std::vector<int>& gpus) {
    Verdict worst = Verdict::safe;
    for (const int gpu : gpus) worst = std::max(worst, m_beliefs[{m_stack, gpu}].verdict());
    return m_views.contains({m_stack, m_mask}) ? worst : Verdict::unverified;
  }

  Random m_random{static_cast<uint64_t>(GetParam())};

 private:
  Scratch m_installed;
  int m_stack = 0;
  int m_mask = 0;
  std::set<int> m_checked_stacks;
  std::set<std::pair<int, int>> m_views;            // The masks that a check of each stack has run under.
  std::map<std::pair<int, int>, Belief> m_beliefs;  // By stack and GPU.
};

TEST_P(History, EvidenceOnlyAccumulates) {
  change_stack();
  change_mask();
  for (int step = 0; step < 60; ++step) {
    const int kind = m_random.below(6);
    if (kind == 0) change_stack();
    if (kind == 1) change_mask();
    if (kind > 1) check();
    const Report whole = status().report;
    ASSERT_EQ(name_of(whole.verdict), name_of(expected(visible())))
        << "step " << step << ": " << whole.reason;
    ASSERT_EQ(name_of(status({0}).report.verdict), name_of(expected({visible()[0]}))) << "step " << step;
    if (step % 10 != 9) continue;
    // A command that is let through fails to start, which is exit 2.
    testing::internal::CaptureStderr();
    const int code =
        run_command_line({"fmoe-doctor", "run", "--backend=cuda", "--python=none", "--", "/no/such"});
    testing::internal::GetCapturedStderr();
    unsetenv("FMOE_ROUTER_IMPL");
    ASSERT_EQ(code, whole.verdict == Verdict::safe ? 2 : exit_code(whole.verdict, false)) << "step " << step;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, History, testing::Range(0, 4));

using Records = WithRecords;

StagedCheck one_case(Status status) {
  return {.cases = {{.id = "router/tuned/eager/x",
                     .device = "cuda:0",
                     .op = "router",
                     .impl = "tuned",
                     .status = status}}};
}

TEST_F(Records, PassesOnOtherStacksNeverPushAFailureOut) {
  one_case(Status::fail).run();
  for (size_t stack = 0; stack < RecordStore::kMostPassed + 3; ++stack) {
    setenv("GPU_MAX_HW_QUEUES", std::to_string(stack).c_str(), 1);
    one_case(Status::pass).run();
  }
  unsetenv("GPU_MAX_HW_QUEUES");
  EXPECT_EQ(status().report.verdict, Verdict::unsafe);
  EXPECT_EQ(list_directory(m_state.root / ("host-" + host_name()), "*.passed").size(),
            RecordStore::kMostPassed);
}

TEST_F(Records, AFailureStandsForEachSeedThatShowedIt) {
  const auto verdict_after = [](Status result, uint64_t seed) {
    StagedCheck check = one_case(result);
    check.cases[0].seed = seed;
    const Report report = check.run().value_or(Report{});
    EXPECT_EQ(report.cases.size(), 1U);
    return report.verdict;
  };
  for (const uint64_t seed : {1, 2, 3}) verdict_after(Status::fail, seed);
  EXPECT_EQ(verdict_after(Status::pass, 3), Verdict::unsafe);
  EXPECT_EQ(verdict_after(Status::pass, 1), Verdict::unsafe);
  EXPECT_EQ(verdict_after(Status::pass, 2), Verdict::safe);
}

TEST_F(Records, ACheckOnTheCpuDoesNotHideTheGpus) {
  one_case(Status::fail).run();
  RecordStore(m_state.root, host_name()).save_last_run({"cpu", "none"});
  EXPECT_EQ(RecordChoice("", "", nullptr).backend, "cuda");
  setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
  EXPECT_EQ(RecordChoice("", "", nullptr).backend, "cpu");
}

TEST_F(Records, AFaultBetweenTwoGpusStandsUntilBothAreChecked) {
  StagedCheck both = one_case(Status::pass);
  both.visible = {"GPU-0", "GPU-1"};
  const StagedCheck first = both;
  both.chosen = {0, 1};
  both.cases.push_back(both.cases.front());
  both.cases.back().device = "cuda:1";
  both.findings = {{"peer-writes-lost", Severity::error, "A write from cuda:0 to cuda:1 did not arrive."}};
  both.run();
  EXPECT_EQ(first.run().value_or(Report{}).verdict, Verdict::unsafe);
  both.findings.clear();
  both.run();
  EXPECT_EQ(status().report.verdict, Verdict::safe);
}

TEST_F(Records, AHostLimitLeavesTheDeviceUnverifiedAfterwardsToo) {
  StagedCheck check = one_case(Status::pass);
  check.evidence.unrun = {{"cuda:0", "", "router", "portable", "no memory", true}};
  check.run();
  const Report report = status().report;
  EXPECT_EQ(report.verdict, Verdict::unverified);
  EXPECT_TRUE(
      contains(report.not_checked, NotChecked{"router/portable", "no memory", Omission::cases, "cuda:0"}));
}

}  // namespace
}  // namespace fmoe
