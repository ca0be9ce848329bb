#include "core/process.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>

#include <gtest/gtest.h>

#include "core/parallel.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

WorkerLost lose_worker(const Command& command, double seconds = 60) {
  try {
    WorkerProcess(command).request({Json::object()}, deadline_in(seconds));
  } catch (const WorkerLost& lost) {
    return lost;
  }
  throw std::logic_error("the worker answered");
}

Command shell_worker(const std::string& script) { return {{"/bin/sh", "-c", script}}; }

// The request is {"blobs":[]} after its four-byte length.
Command worker_that_reads_then(const std::string& script) {
  return shell_worker("head -c 16 <&3 >/dev/null; " + script);
}

TEST(WorkerProcess, ADeathCarriesItsStatusAndLastWords) {
  const WorkerLost lost =
      lose_worker(worker_that_reads_then("yes | head -c 1000000; echo last words; exit 5"));
  EXPECT_TRUE(lost.started);
  EXPECT_FALSE(lost.timed_out);
  EXPECT_TRUE(glob_match("*status 5*last words", lost.what())) << lost.what();
}

TEST(WorkerProcess, OnlyASignalThatWasNotOursIsReported) {
  EXPECT_EQ(lose_worker(worker_that_reads_then("kill -KILL $$")).signal, SIGKILL);
  EXPECT_EQ(lose_worker(shell_worker("sleep 600"), 0.05).signal, 0);
}

TEST(WorkerProcess, ADeathIsSeenWhileAChildHoldsTheSocket) {
  EXPECT_FALSE(lose_worker(worker_that_reads_then("sleep 600 & exit 1")).timed_out);
}

TEST(WorkerProcess, SilenceMeetsTheDeadline) {
  EXPECT_TRUE(lose_worker(shell_worker("sleep 600"), 0.05).timed_out);
}

TEST(WorkerProcess, TimeThatACompilerTakesIsNotCounted) {
  const auto busy_as = [](const std::string& name) {
    const std::string spin = "printf " + name + " >/proc/self/comm; while :; do :; done";
    return lose_worker(shell_worker("timeout 3 sh -c '" + spin + "'; exit 3"), 1.5);
  };
  EXPECT_FALSE(busy_as("ptxas").timed_out);
  EXPECT_TRUE(busy_as("kernel").timed_out);
}

TEST(WorkerProcess, TimeBetweenACompilersRunsDoesNotAddUp) {
  const std::string ptxas = "timeout 1.4 sh -c 'printf ptxas >/proc/self/comm; while :; do :; done'";
  const std::string tuning = "for gap in 1 2 3; do " + ptxas + "; sleep 1.8; done; exit 3";
  EXPECT_FALSE(lose_worker(shell_worker(tuning), 4).timed_out);
}

TEST(WorkerProcess, OneThatNeverReadsItsRequestDidNotStart) {
  const WorkerLost absent = lose_worker({{"/no/such/program"}});
  EXPECT_FALSE(absent.started);
  EXPECT_STREQ(absent.what(), "cannot start /no/such/program: No such file or directory");
  // The loader has no room for the C library.
  const WorkerLost unloaded = lose_worker(shell_worker("ulimit -v 1000; exec /bin/cat <&3"));
  EXPECT_FALSE(unloaded.started) << unloaded.what();
}

TEST(WorkerProcess, OneWithoutDescriptorsDidNotStart) {
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  // Room for the socket, and none for the pipe that follows it.
  const int first_free = Descriptor(dup(STDERR_FILENO)).get();
  const rlimit few{static_cast<rlim_t>(first_free) + 3, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  const WorkerLost lost = lose_worker(shell_worker("exit"));
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_FALSE(lost.started);
  EXPECT_STREQ(lost.what(), "cannot start /bin/sh: Too many open files");
}

TEST(Deadline, AStopCostsOneLook) {
  using namespace std::chrono_literals;
  const Clock::time_point start;
  Deadline deadline(2, start);
  EXPECT_DOUBLE_EQ(deadline.seconds_left(start + 250ms), 1.75);
  EXPECT_DOUBLE_EQ(deadline.seconds_left(start + 1h), 1.65);
  EXPECT_DOUBLE_EQ(deadline.seconds_left(start + 1h + 150ms), 1.5);
}

TEST(Parallel, FinishesWhenNoThreadCanBeStarted) {
  pthread_attr_t usual;
  pthread_attr_t huge_stack;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&huge_stack);
  pthread_attr_setstacksize(&huge_stack, size_t{1} << 60);
  pthread_setattr_default_np(&huge_stack);
  std::atomic<size_t> sum = 0;
  EXPECT_NO_THROW(parallel_for(100, 4, [&](size_t i) { sum += i; }));
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  pthread_attr_destroy(&huge_stack);
  EXPECT_EQ(sum, 4950U);
}

}  // namespace
}  // namespace fmoe
