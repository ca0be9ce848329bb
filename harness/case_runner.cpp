#include "harness/case_runner.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "suites/arithmetic.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

constexpr int kRetries = 2;
// A handshake that wants the GPU waits for this many.
constexpr size_t kMostQueuedCalls = 32;

std::optional<std::string> size_mismatch(const std::vector<TensorSpec>& specs, const Tensors& outputs,
                                         bool any_size) {
  if (outputs.size() != specs.size())
    return fmt::format("{} outputs, expected {}", outputs.size(), specs.size());
  for (size_t i = 0; i < specs.size() && !any_size; ++i) {
    if (outputs[i].size() != specs[i].bytes()) {
      return fmt::format("{} has {} bytes, expected {}", specs[i].name, outputs[i].size(), specs[i].bytes());
    }
  }
  return std::nullopt;
}

}  // namespace

CaseRunner::Reply CaseRunner::reply_in(const Message& message) {
  return {message.header.at("status"), message.header.value("detail", "")};
}

Message CaseRunner::request(const Message& message) {
  Deadline deadline(m_seconds_left);
  Message reply = ask_worker(m_worker, message, deadline, m_footprint);
  m_seconds_left = deadline.seconds_left();
  m_has_crashed = m_has_crashed || reply_in(reply).status == Status::crash;
  return reply;
}

Message CaseRunner::request_in_turn(const Message& calls) {
  std::optional<GpuTurns::Turn> turn;
  // Others' code may compile in its first call.
  if (!std::exchange(m_will_compile, false) && m_turns != nullptr) {
    const bool is_handshake = m_case->op == "handshake";
    const GpuTurns::Party party = is_handshake ? m_worker.pid() : GpuTurns::kAllButHandshakes;
    if (is_handshake && !m_handshakes_turn) m_handshakes_turn.emplace(*m_turns, party);
    turn.emplace(*m_turns, party);
  }
  return request(calls);
}

CaseRunner::Reply CaseRunner::judge(Trial& trial, size_t set, const Tensors& outputs) const {
  if (const auto problem = size_mismatch(m_case->signature.outputs, outputs, trial.judges_sizes(m_rounding)))
    return {Status::fail, *problem};
  const auto problem = trial.judge(set, outputs, m_rounding);
  if (!problem) return {Status::pass};
  return {Status::fail, *problem, trial.locate(set, outputs, m_rounding)};
}

// Makes up to `count` calls in one request, with the input sets in turn, and tells of the first that is not
// right.
CaseRunner::Reply CaseRunner::call(Trial& trial, size_t first, size_t count) {
  const size_t sets = trial.input_sets.size();
  Message calls{{{"do", "call"}, {"calls", count}}};
  for (size_t index = first; index < first + count; ++index)
    std::ranges::copy(trial.input_sets[index % sets], std::back_inserter(calls.blobs));
  const Message answer = request_in_turn(calls);
  Reply reply = reply_in(answer);
  auto blob = answer.blobs.begin();
  // How many outputs each call gave, up to the one that the worker refused.
  for (const ptrdiff_t outputs : answer.header.value("outputs", std::vector<ptrdiff_t>{})) {
    if (outputs < 0 || outputs > answer.blobs.end() - blob) break;
    Reply judged = judge(trial, (first + reply.right_calls) % sets, {blob, blob + outputs});
    judged.right_calls = reply.right_calls;
    if (judged.status != Status::pass) return judged;
    blob += outputs;
    ++reply.right_calls;
  }
  if (reply.status == Status::pass && (reply.right_calls == 0 || reply.right_calls > count))
    throw std::logic_error(fmt::format("a worker answered {} of {} calls", reply.right_calls, count));
  return reply;
}

CaseRunner::Reply CaseRunner::make_calls(const Case& test, Trial& trial, CaseResult& result) {
  const size_t sets = trial.input_sets.size();
  const bool replay = result.mode == Mode::replay;
  // A replay case starts with one eager call, as engines do before they capture.
  const size_t calls = std::max<size_t>(test.calls, sets) + (replay ? 1 : 0);
  for (size_t index = 0; index < calls;) {
    if (replay && index == 1) {
      result.in_graph = true;
      Reply captured = reply_in(request({{{"do", "capture"}}}));
      if (captured.status != Status::pass) return captured;
    }
    const bool is_alone = index == 0 && (replay || m_will_compile);
    // A lost worker has made at least one.
    result.calls = static_cast<int>(index + 1);
    Reply reply = call(trial, index, is_alone ? 1 : std::min(m_most_calls, calls - index));
    index += reply.right_calls;
    result.calls = static_cast<int>(index + (reply.status == Status::pass ? 0 : 1));
    if (reply.status == Status::pass) continue;
    if (reply.status != Status::fail) return reply;

    const std::string when =
        replay && index > 0 ? fmt::format("replay {}", index) : fmt::format("call {}", index + 1);
    reply.detail = fmt::format("{}: {}", when, reply.detail);
    result.intermittent = index >= sets + (replay ? 1 : 0);
    // From here a lost worker must not hide the wrong answer.
    result.status = Status::fail;
    result.detail = reply.detail;
    result.wrong_at = reply.wrong_at;
    for (int retry = 0; retry < kRetries && !result.intermittent; ++retry) {
      result.intermittent = call(trial, index, 1).status == Status::pass;
    }
    return reply;
  }
  m_handshakes_turn.reset();
  return reply_in(request({{{"do", "end"}}}));
}

void CaseRunner::run(const Case& test, const Implementation& implementation, Trial& trial,
                     CaseResult& result) {
  m_case = &test;
  m_will_compile = implementation.role != Role::own;
  Message begin{{{"do", "begin"},
                 {"op", test.op},
                 {"impl", implementation.name},
                 {"mode", result.mode},
                 {"shape", test.shape},
                 {"signature", test.signature}}};
  if (m_resident_key != test.signature.fixed_key) begin.blobs = trial.fixed;
  m_rounding = declared_rounding(implementation, test.shape);
  const Message begun = request(begin);
  Reply reply = reply_in(begun);
  // A handshake has the GPU to itself, so it would gain nothing.
  const size_t most_calls = test.op == "handshake" ? 1 : kMostQueuedCalls;
  m_most_calls = std::clamp<size_t>(begun.header.value("most_calls", size_t{1}), 1, most_calls);
  try {
    m_rounding = with_declared(m_rounding, begun.header.value("declares", Json::object()));
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("the adapter of {} declares for {}: {}", implementation.key(),
                                 test.parameters, error.what()));
  }
  result.liberties = liberties_of(m_rounding);
  if (reply.status == Status::pass) reply = make_calls(test, trial, result);
  // After anything but a pass, the worker may never have stored them, or they may be damaged.
  m_resident_key = reply.status == Status::pass ? test.signature.fixed_key : "";
  result.status = reply.status;
  result.detail = reply.detail;
}

}  // namespace fmoe
