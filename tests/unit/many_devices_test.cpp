// A host with eight GPUs, for which the cpu back end stands in, pays for each reference and compilation once.

#include "core/parallel.hpp"
#include "engine_fixture.hpp"
#include "harness/layer_worker.hpp"
#include "harness/schedule.hpp"
#include "scratch.hpp"

namespace fmoe {
namespace {

class EightDevices : public EngineFixture {
 protected:
  EightDevices() {
    for (size_t index = 0; index < targets.size(); ++index) {
      targets[index].report.id = "cpu:" + std::to_string(index);
      targets[index].may_share = true;
    }
    setenv("STAND_IN_CACHE", log.parent_path().c_str(), 1);
  }
  ~EightDevices() override { unsetenv("STAND_IN_CACHE"); }

  std::multiset<std::string> compilations() const {
    const std::vector<std::string> lines = split(trim(read_file(log)), '\n');
    return {lines.begin(), lines.end()};
  }

  std::vector<Target> targets = std::vector<Target>(8, target);
  Scratch scratch;
  fs::path log = scratch.add("log");
};

// A phase's pool prepares each of its cases once.
size_t count_references(const std::vector<Track>& tracks) {
  std::set<std::pair<const Phase*, size_t>> prepared;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) {
        for (const Job& job : lane.jobs) prepared.emplace(&phase, job.case_index);
      }
    }
  }
  return prepared.size();
}

TEST_F(EightDevices, NeedNoMoreReferencesThanOne) {
  constexpr size_t kHostBytesEach = size_t{128} << 30;
  const RunOptions options{.python = "python3", .engines = {"freetoken"}};
  for (const bool may_share : {true, false}) {
    for (Target& one : targets) {
      one.report.evidence = "hardware";
      one.may_share = may_share;
      one.memory_bytes = one.free_bytes = size_t{80} << 30;
    }
    EXPECT_EQ(count_references(plan_run(targets, options, 128, 8 * kHostBytesEach)),
              count_references(plan_run({targets[0]}, options, 16, kHostBytesEach)));
  }
}

TEST_F(EightDevices, AreGivenTheSameTrialOfACase) {
  const RunOptions options{.level = Level::quick, .only = {"router/tuned/*"}};
  const Phase phase = plan_run(targets, options).at(0).at(0);
  LiveTrials trials(0);
  TrialPool pool(phase, trials);
  const size_t first = phase[0].jobs[0].case_index;
  std::map<std::string, std::shared_ptr<Trial>> of_device;
  for (size_t lane = 0; lane < phase.size(); ++lane) {
    if (phase[lane].jobs[0].case_index != first) continue;
    pool.advance(lane, first);
    of_device[phase[lane].device] = pool.acquire(first);
  }
  EXPECT_EQ(of_device.size(), targets.size());
  for (const auto& [device, trial] : of_device) EXPECT_EQ(trial, of_device.at("cpu:0")) << device;
}

TEST_F(EightDevices, CompileEachOfAnEnginesKernelsOnce) {
  setenv("PYTHONPATH", STAND_INS, 1);
  setenv("STAND_IN", "", 1);
  const RunOptions options{.level = Level::quick,
                           .only = {"router/freetoken.topk/*"},
                           .python = TEST_PYTHON,
                           .engines = {"freetoken"}};
  std::set<std::string> passed_on;
  for (const CaseResult& result : run_cases(targets, options).cases) {
    EXPECT_FALSE(result.failed()) << result.detail;
    if (result.status == Status::pass) passed_on.insert(result.device);
  }
  EXPECT_EQ(passed_on.size(), targets.size());
  const std::multiset<std::string> compiled = compilations();
  EXPECT_GT(compiled.size(), 1U);
  for (const std::string& kernel : compiled) EXPECT_EQ(compiled.count(kernel), 1U) << kernel;
}

TEST_F(EightDevices, CompileEachOfALayersKernelsOnce) {
  const fs::path python =
      scratch.add("python", "#!/bin/sh\nexec " TEST_PYTHON " " STAND_INS "/freetoken/compiling.py\n");
  fs::permissions(python, fs::perms::owner_all);
  FirstRuns first_runs;
  parallel_for(targets.size(), targets.size(), [&](size_t index) {
    LayerWorker worker(targets[index], python, "vllm");
    worker.share_compiles(first_runs);
    worker.start_early();
    EXPECT_EQ(worker.load({{"rank", 0}}, Buffer()).status, Status::pass);
    for (const int tokens : {1, 2})
      EXPECT_EQ(worker.call({.tokens = tokens}, std::vector<int32_t>(tokens), kStartSeconds).status,
                Status::pass);
  });
  EXPECT_EQ(compilations(), (std::multiset<std::string>{"load-0", "forward-4", "forward-8"}));
}

}  // namespace
}  // namespace fmoe
