#include "runtime/cpu/emulator.hpp"

#include <set>

#include <gtest/gtest.h>

#include "core/text.hpp"
#include "runtime/cpu/cpu_device.hpp"
#include "runtime/cpu/intrinsics.hpp"

namespace fmoe::cpu {
namespace {

using Log = std::vector<int>;

Log& log_of(const void* arguments) { return **static_cast<Log* const*>(arguments); }

Log run(Emulator& emulator, const HostKernel& kernel, int threads, size_t shared_bytes = 0) {
  Log log;
  Log* const pointer = &log;
  emulator.run(kernel, {nullptr, 1, threads, shared_bytes, std::as_bytes(std::span(&pointer, 1))}, 0);
  return log;
}

constexpr HostKernel kLogThread{"log_thread",
                                [](const void* arguments) { log_of(arguments).push_back(position.thread); }};

TEST(Emulator, VariesTheOrderOfThreads) {
  Emulator emulator(32);
  const std::set<Log> orders = {run(emulator, kLogThread, 64), run(emulator, kLogThread, 64),
                                run(emulator, kLogThread, 64)};
  EXPECT_EQ(orders.size(), 3U);
}

TEST(Emulator, ReportsBarriersOnDifferentLinesAndRecovers) {
  Emulator emulator(64);
  try {
    run(emulator, {"split", [](const void*) { sync_block(position.thread < 10 ? 1 : 2); }}, 64);
    FAIL() << "the launch succeeded";
  } catch (const DeviceError& error) {
    EXPECT_TRUE(glob_match("divergent barrier in split*10 threads at the barrier on line 1*", error.what()))
        << error.what();
  }
  EXPECT_EQ(run(emulator, kLogThread, 64).size(), 64U);
}

TEST(Emulator, AHalfWaveShuffleIsRightAt32AndDivergentAt64) {
  constexpr HostKernel kKernel{"half", [](const void*) {
                                 if (position.thread < 32)
                                   wave_collective(
                                       nullptr, [](void* const*) {}, 1);
                               }};
  Emulator narrow(32);
  Emulator wide(64);
  EXPECT_NO_THROW(run(narrow, kKernel, 64));
  EXPECT_THROW(run(wide, kKernel, 64), DeviceError);
}

TEST(Emulator, AnAsynchronousCopyLandsOnlyAtItsWait) {
  constexpr HostKernel kKernel{"copy", [](const void* arguments) {
                                 alignas(16) static constexpr std::array kSource = {5, 5, 5, 5};
                                 if (position.thread != 0) return;
                                 copy_async(position.shared, kSource.data(), 16, 16);
                                 commit_copies();
                                 for (const int pending : {1, 0}) {
                                   wait_for_copies(pending);
                                   log_of(arguments).push_back(*reinterpret_cast<int*>(position.shared));
                                 }
                               }};
  Emulator emulator(32);
  EXPECT_EQ(run(emulator, kKernel, 32, 16), (Log{-1, 5}));
}

TEST(Emulator, ACopyZeroesWhatIsAbsentAndAMisalignedOneNeverLands) {
  constexpr HostKernel kKernel{"copy", [](const void* arguments) {
                                 alignas(16) static constexpr std::array kSource = {5, 6, 7, 8, 9};
                                 if (position.thread != 0) return;
                                 copy_async(position.shared, kSource.data(), 16, 8);
                                 copy_async(position.shared + 16, kSource.data() + 1, 16, 16);
                                 commit_copies();
                                 wait_for_copies(0);
                                 const auto* landed = reinterpret_cast<int*>(position.shared);
                                 log_of(arguments).assign(landed, landed + 5);
                               }};
  Emulator emulator(32);
  EXPECT_EQ(run(emulator, kKernel, 32, 32), (Log{5, 6, 0, 0, -1}));
}

TEST(Emulator, AThreadWaitsForAWordAndIsReportedIfNoneChangesIt) {
  constexpr HostKernel kKernel{"relay", [](const void* arguments) {
                                 // Shared memory starts as all ones. Each thread waits for the next one's
                                 // word, and thread 31 for none.
                                 auto* words = reinterpret_cast<uint32_t*>(position.shared);
                                 if (position.thread != 31)
                                   wait_while_equal(words[position.thread + 1], UINT32_MAX, 1);
                                 if (position.thread < 3) log_of(arguments).push_back(position.thread);
                                 words[position.thread] = 0;
                               }};
  Emulator emulator(32);
  EXPECT_EQ(run(emulator, kKernel, 32, 512), (Log{2, 1, 0}));
  EXPECT_THROW(run(emulator, kKernel, 64, 512), DeviceError);
}

TEST(Emulator, RefusesWhatAGpuWould) {
  Emulator emulator(32);
  EXPECT_THROW(run(emulator, kLogThread, 2048), DeviceError);
  EXPECT_THROW(run(emulator, kLogThread, 32, size_t{1} << 20), DeviceError);
}

TEST(CpuDevice, ACaptureRunsNothingUntilItIsReplayed) {
  const auto device = open_device("");
  const auto module = device->load({.wave32 = {&kLogThread, 1}}, 0);
  const auto stream = device->create_stream();
  Log log;
  Log* const pointer = &log;
  stream->begin_capture();
  stream->launch({module->kernel("log_thread"), 1, 32, 0, std::as_bytes(std::span(&pointer, 1))});
  EXPECT_THROW(stream->synchronize(), DeviceError);
  const auto graph = stream->end_capture();
  stream->synchronize();
  EXPECT_TRUE(log.empty());
  graph->replay();
  graph->replay();
  stream->synchronize();
  EXPECT_EQ(log.size(), 64U);
}

}  // namespace
}  // namespace fmoe::cpu
