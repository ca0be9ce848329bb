#include <future>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "core/text.hpp"
#include "doctor/setup.hpp"
#include "harness/gpu_turns.hpp"
#include "harness/schedule.hpp"
#include "harness/trial_pool.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

Target gpu(bool exclusive = false) {
  return {{.id = "cuda:0", .evidence = "hardware"}, {.backend = "cuda"}, exclusive};
}

std::multiset<std::string> planned_ids(const std::vector<Track>& tracks) {
  std::multiset<std::string> ids;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) {
        for (const Job& job : lane.jobs) ids.insert(job.test->id(job.implementation.name, job.mode));
      }
    }
  }
  return ids;
}

TEST(Plan, EveryJobRunsOnceAndEachFreshReplayEightTimes) {
  const std::multiset<std::string> ids = planned_ids(plan_run({gpu()}, {}));
  const std::vector<Job> jobs = plan_jobs(own_implementations(), {}, false);
  EXPECT_GE(jobs.size(), 5000U);
  for (const Job& job : jobs) {
    const std::string id = job.test->id(job.implementation.name, job.mode);
    EXPECT_EQ(ids.count(id), job.test->fresh_processes && job.mode == Mode::replay ? 8U : 1U) << id;
  }
}

TEST(Plan, AnExclusiveGpuHasTheSameJobsInOneWorkerAtATime) {
  const RunOptions options{.python = "python3", .engines = {"freetoken"}};
  const std::vector<Track> tracks = plan_run({gpu(true)}, options);
  EXPECT_EQ(planned_ids(tracks), planned_ids(plan_run({gpu()}, options)));
  ASSERT_EQ(tracks.size(), 1U);
  for (const Phase& phase : tracks.front()) EXPECT_EQ(phase.size(), 1U);
}

TEST(Plan, AnEnginesWorkersFitTheCoresAndBothMemories) {
  constexpr size_t kGiB = size_t{1} << 30;
  const auto workers = [](Target target, size_t cores, size_t host, size_t device) {
    target.memory_bytes = device * kGiB;
    return compiling_workers(target, cores, host * kGiB, 1);
  };
  EXPECT_EQ(workers(gpu(), 192, 1024, 80), 8U);
  EXPECT_EQ(workers(gpu(), 6, 1024, 80), 3U);
  EXPECT_EQ(workers(gpu(), 192, 16, 80), 4U);
  EXPECT_EQ(workers(gpu(), 192, 1024, 8), 2U);
  EXPECT_EQ(workers(gpu(), 1, 2, 2), 1U);
  EXPECT_EQ(workers(gpu(true), 192, 1024, 80), 1U);
  EXPECT_EQ(workers({{.id = "cpu", .evidence = "simulation"}, {.backend = "cpu"}}, 8, 64, 0), 4U);
}

TEST(Plan, EnginesThatCompileShareOneBudget) {
  Target target = gpu();
  target.memory_bytes = size_t{12} << 30;
  const RunOptions options{.python = "python3", .engines = {"freetoken", "vllm", "sglang"}};
  std::map<std::string, int> workers;
  for (const Track& track : plan_run({target}, options, 256)) {
    for (const Lane& lane : track.front()) {
      const auto is_bf16 = [](const Job& job) { return job.test->op == "experts_bf16"; };
      if (!lane.engine.empty() && std::ranges::any_of(lane.jobs, is_bf16)) ++workers[lane.engine];
    }
  }
  EXPECT_EQ(workers, (std::map<std::string, int>{{"freetoken", 1}, {"sglang", 1}, {"vllm", 1}}));
}

constexpr size_t kH100Context = size_t{530} << 20;

size_t most_device_bytes(const Lane& lane) {
  size_t most = 0;
  for (const Job& job : lane.jobs) {
    const Signature& signature = job.test->signature;
    size_t bytes = 0;
    for (const auto* specs : {&signature.fixed, &signature.inputs, &signature.outputs}) {
      for (const TensorSpec& spec : *specs) bytes += spec.pinned ? 0 : spec.bytes();
    }
    most = std::max(most, bytes);
  }
  return kH100Context + most;
}

TEST(Plan, AStandardChecksContextsAndTensorsFitIn4GiBHoweverItsTracksOverlap) {
  size_t total = 0;
  for (const Track& track : plan_run({gpu()}, {}, 256)) {
    size_t most = 0;
    for (const Phase& phase : track) {
      size_t bytes = 0;
      for (const Lane& lane : phase) bytes += most_device_bytes(lane);
      most = std::max(most, bytes);
    }
    total += most;
  }
  EXPECT_LT(total >> 20, 4096U);
}

// Beside a server, one worker holds one case at a time, and the whole check may take 512 MiB.
TEST(Plan, NoQuickCaseHasTensorsThatWouldCrowdAServer) {
  const std::vector<Job> jobs = plan_jobs(builtin_implementations(), {.level = Level::quick}, false);
  ASSERT_FALSE(jobs.empty());
  for (const Job& job : jobs)
    EXPECT_LT(job.test->signature.bytes(), size_t{64} << 20)
        << job.test->id(job.implementation.name, job.mode);
}

TEST(Plan, WhatNeedsTheHandshakeComesAfterAllOfItsCases) {
  const std::vector<Track> tracks = plan_run({gpu()}, {});
  bool chosen = false;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) {
        const std::string& op = lane.jobs.front().test->op;
        EXPECT_EQ(lane.needs_handshake, matches_any({"cpu_experts_*", "hybrid"}, op));
        chosen = chosen || lane.needs_handshake;
        EXPECT_FALSE(chosen && op == "handshake");
        EXPECT_TRUE(&track == &tracks.front() || (op != "handshake" && !lane.needs_handshake));
      }
    }
  }
  EXPECT_TRUE(chosen);
}

Target idle_gpu(size_t free_gib) {
  Target target = gpu();
  target.may_share = true;
  target.memory_bytes = target.free_bytes = free_gib << 30;
  return target;
}

std::vector<Track> plan_on_large_host(const Target& target, const RunOptions& options) {
  return plan_run({target}, options, 256, size_t{1} << 40);
}

std::vector<const Lane*> lanes_of(const std::vector<Track>& tracks) {
  std::vector<const Lane*> lanes;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) lanes.push_back(&lane);
    }
  }
  return lanes;
}

TEST(SharedPlan, HasTheSameJobsAndEachRepeatInAnotherProcess) {
  for (const Level level : {Level::standard, Level::deep}) {
    const std::vector<Track> tracks = plan_on_large_host(idle_gpu(80), {.level = level});
    const std::multiset<std::string> ids = planned_ids(tracks);
    EXPECT_EQ(ids, planned_ids(plan_run({gpu()}, {.level = level})));
    std::set<std::pair<std::string, const void*>> runs;
    for (const Lane* lane : lanes_of(tracks)) {
      EXPECT_TRUE(lane->process || level == Level::deep);
      for (const Job& job : lane->jobs) {
        runs.emplace(job.test->id(job.implementation.name, job.mode), lane->process.get());
        EXPECT_EQ(lane->needs_handshake, matches_any({"cpu_experts_*", "hybrid"}, job.test->op));
      }
    }
    EXPECT_EQ(runs.size(), ids.size());
  }
}

TEST(SharedPlan, ContextsAndTensorsFitInAQuarterOfTheFreeMemory) {
  for (const size_t free_gib : {16, 32, 48, 80}) {
    size_t total = 0;
    for (const Track& track : plan_on_large_host(idle_gpu(free_gib), {})) {
      size_t most = 0;
      for (const Phase& phase : track) {
        std::set<const void*> processes;
        size_t bytes = 0;
        for (const Lane& lane : phase)
          bytes += most_device_bytes(lane) - (processes.insert(lane.process.get()).second ? 0 : kH100Context);
        most = std::max(most, bytes);
      }
      total += most;
    }
    EXPECT_LT(total >> 20, (free_gib << 10) / 4) << free_gib;
  }
}

TEST(SharedPlan, IsNotForLittleMemoryPlugInsOrSanitizers) {
  const auto shares = [](const std::vector<Track>& tracks) {
    return std::ranges::any_of(lanes_of(tracks), [](const Lane* lane) { return lane->process != nullptr; });
  };
  RunOptions options{.level = Level::quick};
  EXPECT_TRUE(shares(plan_on_large_host(idle_gpu(16), options)));
  EXPECT_FALSE(shares(plan_on_large_host(idle_gpu(15), options)));
  EXPECT_FALSE(shares(plan_run({idle_gpu(80)}, options, 256, size_t{8} << 30)));
  EXPECT_FALSE(shares(plan_on_large_host(idle_gpu(80), {.level = Level::quick, .guard_bands = false})));
  options.plugins = {{"mine.so", {{.op = "moe_align", .name = "plugin.mine", .role = Role::plugin}}}};
  options.only = {"*/plugin.mine/*"};
  const std::vector<Track> of_plugin = plan_on_large_host(idle_gpu(80), options);
  EXPECT_FALSE(of_plugin.empty() || shares(of_plugin));
}

TEST(SharedPlan, AnEnginesShardsForkAndItsRepeatsDoNot) {
  const RunOptions options{.only = {"*/freetoken.*"}, .python = "python3", .engines = {"freetoken"}};
  const std::vector<Track> tracks = plan_on_large_host(idle_gpu(80), options);
  std::map<const void*, int> lanes_of_server;
  for (const Lane* lane : lanes_of(tracks)) ++lanes_of_server[lane->fork_server.get()];
  EXPECT_EQ(lanes_of_server.size(), 2U);
  EXPECT_EQ(lanes_of_server[nullptr], 7);
}

TEST(SharedPlan, AnEnginesExecutorHasLanesOfItsOwn) {
  const RunOptions options{
      .only = {"*/freetoken.*", "*/torch.*"}, .python = "python3", .engines = {"freetoken", "torch"}};
  const std::vector<Track> tracks = plan_on_large_host(idle_gpu(80), options);
  EXPECT_EQ(planned_ids(tracks), planned_ids(plan_run({gpu()}, options)));
  const auto uses_executor = [](const Job& job) {
    return matches_any({"handshake", "cpu_experts_*", "hybrid"}, job.test->op);
  };
  int of_torch = 0;
  for (const Lane* lane : lanes_of(tracks)) {
    EXPECT_EQ(std::ranges::any_of(lane->jobs, uses_executor), std::ranges::all_of(lane->jobs, uses_executor));
    of_torch += lane->engine == "torch" ? 1 : 0;
  }
  EXPECT_EQ(of_torch, 2);
}

TEST(LiveTrials, ShareATrialAndItsWeightsOnlyWhileTheyAreHeld) {
  const auto hybrid = [](int tokens) {
    return suite_of("hybrid").parse(
        fmt::format("format=bf16,split=cpu,E=4,T={},k=2,H=64,I=32,act=silu,ids=uniform", tokens));
  };
  const std::array cases = {hybrid(1), hybrid(2)};
  LiveTrials trials(0);
  std::shared_ptr<Trial> first = trials.find_or_prepare(cases[0]);
  EXPECT_EQ(trials.find_or_prepare(cases[0]), first);
  EXPECT_EQ(trials.find_or_prepare(cases[1])->fixed.at(0).data(), first->fixed.at(0).data());
  EXPECT_NE(LiveTrials(1).find_or_prepare(cases[0])->fixed.at(0).data(), first->fixed.at(0).data());
  const std::weak_ptr<Trial> watched = std::exchange(first, nullptr);
  EXPECT_TRUE(watched.expired());
}

constexpr GpuTurns::Party kOthers = GpuTurns::kAllButHandshakes;

TEST(GpuTurns, EachPartySharesAndWaitsForTheOthers) {
  using namespace std::chrono_literals;
  for (const auto& [first, second] : {std::pair(kOthers, 1), std::pair(1, 2), std::pair(1, kOthers)}) {
    GpuTurns turns(1h);
    std::optional<GpuTurns::Turn> running(std::in_place, turns, first);
    { const GpuTurns::Turn beside(turns, first); }
    std::future<void> next =
        std::async(std::launch::async, [&turns, party = second] { const GpuTurns::Turn turn(turns, party); });
    EXPECT_EQ(next.wait_for(20ms), std::future_status::timeout);
    running.reset();
    next.get();
  }
}

TEST(GpuTurns, AHungWorkerHoldsNobodyUp) {
  using namespace std::chrono_literals;
  GpuTurns turns(1ms);
  const GpuTurns::Turn hung(turns, 1);
  const std::future<void> next =
      std::async(std::launch::async, [&] { const GpuTurns::Turn turn(turns, kOthers); });
  EXPECT_EQ(next.wait_for(1min), std::future_status::ready);
}

}  // namespace
}  // namespace fmoe
