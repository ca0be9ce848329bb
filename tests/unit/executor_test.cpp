#include "kernels/executor/executor.hpp"

#include <sched.h>

#include <future>

#include <gtest/gtest.h>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "kernels/executor/capture_probe.hpp"
#include "runtime/backend.hpp"
#include "runtime/faulty_stream.hpp"

namespace fmoe {
namespace {

constexpr uint16_t kOne = 0x3F80;
constexpr uint16_t kSixtyFour = 0x4280;
constexpr uint16_t kPoison = 0xFFFF;

// One weight for each projection: the gate is wide open, so y = 64 x^2.
struct TinyHost {
  explicit TinyHost(KernelFault kernel = KernelFault::none, RuntimeFault runtime = RuntimeFault::none)
      : stream(plant_fault(device->create_stream(), runtime)), launcher(*device, *stream, kernel) {}

  ExecutorConfig config(HandshakeKind kind) const {
    const auto matrix = [&](size_t first) {
      return Matrix{reinterpret_cast<const uint8_t*>(&weights.at(first))};
    };
    return {.shape = {.top_k = 1, .experts = 1, .hidden = 1, .intermediate = 1},
            .layers = {{matrix(0), matrix(2)}},
            .batch_sizes = {1},
            .handshake = kind};
  }

  void step(Executor& executor) {
    executor.submit(0, {1, &x, &weight, &id});
    executor.collect(&y);
  }

  std::unique_ptr<Device> device = open_device({.backend = "cpu"});
  std::unique_ptr<Stream> stream;
  Launcher launcher;
  std::array<uint16_t, 3> weights = {kSixtyFour, kOne, kOne};
  uint16_t x = kOne;
  uint16_t y = 0;
  float weight = 1;
  int32_t id = 0;
};

class EveryHandshake : public testing::TestWithParam<HandshakeKind> {};

INSTANTIATE_TEST_SUITE_P(Executor, EveryHandshake,
                         testing::Values(HandshakeKind::stream_memops, HandshakeKind::graph_nodes,
                                         HandshakeKind::host_callback, HandshakeKind::eager,
                                         HandshakeKind::spin_kernel),
                         [](const auto& info) { return name_of(info.param); });

TEST_P(EveryHandshake, ADeadWorkerGivesAnErrorAndNoStaleAnswer) {
  TinyHost host;
  ExecutorConfig config = host.config(GetParam());
  config.provocation.before_cpu_task = [calls = std::make_shared<int>(0)](int) {
    if (++*calls == 2) throw std::runtime_error("out of luck");
  };
  Executor executor(host.launcher, config);
  for (const uint16_t expected : {kSixtyFour, kPoison, kPoison}) {
    host.y = 0;
    host.step(executor);
    host.stream->synchronize();
    EXPECT_EQ(host.y, expected);
  }
  EXPECT_EQ(executor.failure(), "the CPU worker died: out of luck");
}

TEST_P(EveryHandshake, AHungWorkerDoesNotHoldUpDestruction) {
  TinyHost host;
  std::promise<void> release;
  std::promise<void> freed;
  {
    ExecutorConfig config = host.config(GetParam());
    config.deadline = std::chrono::milliseconds(40);
    config.weights_owner = std::shared_ptr<void>(nullptr, [&](void*) { freed.set_value(); });
    config.provocation.before_cpu_task = [released = release.get_future().share()](int) { released.wait(); };
    Executor executor(host.launcher, config);
    host.step(executor);
    host.stream->synchronize();
    EXPECT_EQ(host.y, kPoison);
    EXPECT_TRUE(executor.failure());
  }
  release.set_value();
  freed.get_future().wait();
}

TEST(Executor, CaptureNeedsAProbeThatPassed) {
  TinyHost host;
  Executor executor(host.launcher, host.config(HandshakeKind::stream_memops));
  EXPECT_THROW(capture_graph(*host.stream, [&] { host.step(executor); }), std::logic_error);
  ASSERT_EQ(executor.enable_capture(), std::nullopt);
  capture_graph(*host.stream, [&] { host.step(executor); })->replay();
  EXPECT_EQ(host.y, kSixtyFour);
  EXPECT_TRUE(Executor(host.launcher, host.config(HandshakeKind::eager)).enable_capture());
}

TEST(Executor, ARuntimeThatLosesWorkLeavesEager) {
  TinyHost healthy;
  EXPECT_EQ(best_handshake(healthy.launcher).kind, HandshakeKind::stream_memops);
  TinyHost loses_nodes(KernelFault::none, RuntimeFault::replay_drops_node);
  EXPECT_EQ(best_handshake(loses_nodes.launcher).kind, HandshakeKind::eager);
  Executor executor(loses_nodes.launcher, loses_nodes.config(HandshakeKind::host_callback));
  EXPECT_EQ(executor.enable_capture(), "replay 1 gave 1 where the CPU's answer is 2");
  TinyHost records_nothing(KernelFault::none, RuntimeFault::replay_does_nothing);
  EXPECT_EQ(why_not_capturable(records_nothing.launcher, HandshakeKind::stream_memops),
            "this runtime does not capture stream writes and waits");
}

TEST(Executor, BadUseIsRefused) {
  TinyHost host;
  ExecutorConfig config = host.config(HandshakeKind::eager);
  Executor executor(host.launcher, config);
  EXPECT_THROW(executor.submit(0, {2}), std::invalid_argument);
  EXPECT_THROW(executor.submit(1, {1}), std::invalid_argument);
  EXPECT_THROW(executor.collect(&host.y), std::logic_error);
  config.shape.format = Format::q4_0;
  EXPECT_THROW(Executor(host.launcher, config), std::invalid_argument);
  EXPECT_THROW(Executor(host.launcher, {}), std::invalid_argument);
}

TEST(ThreadPool, RunsEachTaskOnce) {
  ThreadPool pool(0);
  EXPECT_EQ(pool.threads(), usable_cores());
  for (size_t count = 0; count < 300; ++count) {
    std::vector<int> runs(count);
    pool.run(count, [&](size_t index) { ++runs[index]; });
    EXPECT_EQ(runs, std::vector(count, 1));
  }
}

TEST(ThreadPool, StaysWithinTheAffinity) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(ThreadPool(8).threads(), 1);
  }).join();
}

}  // namespace
}  // namespace fmoe
