// What lanes that share a process rely on. tests/cli/test_shared_workers.py runs whole checks that way.

#include <csignal>

#include <gtest/gtest.h>

#include "core/text.hpp"
#include "harness/case_runner.hpp"
#include "harness/shared_failures.hpp"
#include "harness/shared_process.hpp"
#include "harness/worker/memory_pool.hpp"
#include "harness/worker/shared_device.hpp"
#include "harness/worker/worker.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

CaseResult case_that_ended(const std::string& op, const std::string& impl, Status status,
                           const char* detail = "") {
  return {.id = op + "/" + impl + "/eager/T=1",
          .device = "cuda:0",
          .op = op,
          .impl = impl,
          .status = status,
          .detail = detail};
}

Unexplained left_of(const CaseResult& shared, const std::vector<CaseResult>& separate,
                    bool is_wedged = false) {
  return unexplained({{.result = shared}}, shared, separate, is_wedged);
}

TEST(SharedFailures, AWrongAnswerStandsUnlessASeparateFailureExplainsIt) {
  const CaseResult wrong = case_that_ended("hybrid", "tuned", Status::fail);
  CaseResult on_another_device = wrong;
  on_another_device.device = "cuda:1";
  for (const CaseResult& no_cause : {case_that_ended("hybrid", "tuned", Status::pass), on_another_device,
                                     case_that_ended("router", "tuned", Status::fail, "token 0 went astray"),
                                     case_that_ended("router", "freetoken.topk", Status::crash)}) {
    const Unexplained left = left_of(wrong, {no_cause});
    ASSERT_EQ(left.failures.size(), 1U) << no_cause.id;
    EXPECT_TRUE(glob_match("*any may be the cause*", left.failures[0].result.detail));
    // The true cause may be a path that would be selected.
    EXPECT_TRUE(left.doubt && left.doubt->leaves_unverified);
  }
  for (const CaseResult& cause :
       {wrong, case_that_ended("handshake", "eager", Status::fail),
        case_that_ended("router", "tuned", Status::crash),
        case_that_ended("router", "tuned", Status::fail, "call 1: wrote ids[8], outside its 8 elements")}) {
    const Unexplained left = left_of(wrong, {cause});
    EXPECT_TRUE(left.failures.empty() && !left.doubt) << cause.id;
  }
}

TEST(SharedFailures, ALossThatDoesNotRecurBlamesNobodyAndLeavesTheDeviceUnverified) {
  const CaseResult lost = case_that_ended("router", "tuned", Status::crash, "signal 11");
  const Unexplained left = left_of(lost, {});
  EXPECT_TRUE(left.failures.empty());
  ASSERT_TRUE(left.doubt);
  EXPECT_TRUE(left.doubt->leaves_unverified);
  EXPECT_TRUE(glob_match("*signal 11*", left.doubt->why));
  EXPECT_FALSE(left_of(lost, {case_that_ended("moe_align", "tuned", Status::crash)}).doubt);
  EXPECT_EQ(left_of(lost, {}, true).failures.size(), 1U);
  // After an obstacle, the other sessions are lost because we end their process.
  EXPECT_FALSE(
      unexplained({{.result = lost}}, case_that_ended("router", "tuned", Status::skip), {}, false).doubt);
}

TEST(SharedProcess, EverySessionIsToldOfACrash) {
  SharedProcess process;
  const std::array sessions = {process.add_session(), process.add_session()};
  const Message open{{{"do", "open"}, {"device", DeviceRequest{.backend = "cpu"}}}};
  Deadline deadline(kStartSeconds);
  for (const auto& session : sessions)
    EXPECT_EQ(session->request(open, deadline).header.at("status"), Status::pass);
  ASSERT_EQ(sessions[0]->pid(), sessions[1]->pid());
  kill(sessions[0]->pid(), SIGKILL);
  for (const auto& session : sessions) {
    try {
      session->request(open, deadline);
      ADD_FAILURE() << "a dead process answered";
    } catch (const WorkerLost& lost) {
      EXPECT_EQ(lost.signal, SIGKILL);
    }
  }
}

// Passes requests on to a session, and turns over the output of one call.
class SpoilingWorker final : public Worker {
 public:
  SpoilingWorker(Worker& real, int spoilt_call) : m_real(real), m_calls_left(spoilt_call) {}

  Message request(const Message& message, Deadline& deadline) override {
    Message reply = m_real.request(message, deadline);
    most_calls = std::max(most_calls, reply.blobs.size());
    for (const Buffer& output : reply.blobs) {
      if (--m_calls_left == 0) std::ranges::fill(output.as<uint8_t>(), 0x7F);
    }
    return reply;
  }
  pid_t pid() const override { return m_real.pid(); }

  size_t most_calls = 0;

 private:
  Worker& m_real;
  int m_calls_left;
};

TEST(SharedProcess, EachOfTheCallsThatASessionQueuesIsJudged) {
  SharedProcess process;
  const std::unique_ptr<Worker> session = process.add_session();
  Deadline deadline(kStartSeconds);
  session->request({{{"do", "open"}, {"device", DeviceRequest{.backend = "cpu"}}}}, deadline);
  // The second has weights that are too large for the mirrored arena.
  for (const char* sizes : {"E=2,T=1,k=1,H=32,I=32", "E=96,T=1,k=1,H=32,I=32"}) {
    const Case test = suite_of("experts_bf16").parse(sizes + std::string(",act=silu,ids=uniform,calls=40"));
    const std::unique_ptr<Trial> trial = test.prepare(0, test.parameters);
    for (const int spoilt_call : {0, 7, 40}) {
      SpoilingWorker worker(*session, spoilt_call);
      std::string nothing_resident;
      CaseResult result{.mode = Mode::eager};
      CaseRunner(worker, nothing_resident, 60).run(test, {.op = test.op, .name = "portable"}, *trial, result);
      EXPECT_GT(worker.most_calls, 1U);
      EXPECT_EQ(result.status, spoilt_call == 0 ? Status::pass : Status::fail) << result.detail;
      EXPECT_EQ(result.calls, spoilt_call == 0 ? 40 : spoilt_call);
      EXPECT_EQ(result.detail.starts_with("call " + std::to_string(spoilt_call) + ":"), spoilt_call != 0);
    }
  }
}

TEST(MemoryPool, ReusesBlocksThatFitAndFreesWhatIsBeyondItsLimit) {
  MemoryPool pool([](size_t) { return std::make_shared<std::byte>(); }, 1 << 20);
  for (const size_t bytes : {0, 1, 4097, 100'001, (1 << 20) + 1}) {
    const MemoryPool::Block block = pool.take(bytes);
    EXPECT_GE(block.bytes, std::max<size_t>(bytes, 1));
    EXPECT_LE(block.bytes, bytes + std::max<size_t>(bytes / 4, 4096));
  }
  const MemoryPool::Block kept = pool.take(100'000);
  MemoryPool::Block surplus = pool.take(1 << 20);
  const std::weak_ptr<std::byte> freed = surplus.memory;
  pool.give_back(kept);
  pool.give_back(std::move(surplus));
  EXPECT_TRUE(freed.expired());
  EXPECT_NE(pool.take(10'000).memory, kept.memory);
  EXPECT_EQ(pool.take(90'000).memory, kept.memory);
  EXPECT_NE(pool.take(90'000).memory, kept.memory);
}

TEST(SharedDevice, DroppedMemoryIsReusedOnlyOnceRecycledAndHoldsNothingOld) {
  SharedDevice shared;
  const auto view = shared.view({.backend = "cpu"});
  const auto stream = view->create_stream();
  for (const auto allocate : {&Device::allocate, &Device::allocate_pinned}) {
    std::shared_ptr<std::byte> first = (*view.*allocate)(64);
    stream->synchronize();
    std::byte* const address = first.get();
    *address = std::byte{7};
    first.reset();
    const std::shared_ptr<std::byte> second = (*view.*allocate)(64);
    EXPECT_NE(second.get(), address);
    view->recycle();
    const std::shared_ptr<std::byte> third = (*view.*allocate)(64);
    stream->synchronize();
    ASSERT_EQ(third.get(), address);
    EXPECT_EQ(*third, std::byte{0xFF});
  }
}

}  // namespace
}  // namespace fmoe
