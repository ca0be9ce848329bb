#include "harness/case_runner.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "suites/arithmetic.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

constexpr int kRetries = 2;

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

CaseRunner::Reply CaseRunner::request(const Message& message) {
  Deadline deadline(m_seconds_left);
  Message reply = ask_worker(m_worker, message, deadline, m_footprint);
  m_seconds_left = deadline.seconds_left();
  return {reply.header.at("status"), reply.header.value("detail", ""), std::move(reply.blobs),
          reply.header.value("declares", Json::object())};
}

CaseRunner::Reply CaseRunner::call(Trial& trial, size_t set, reference::Rounding rounding) {
  std::optional<GpuTurns::Turn> turn;
  // Others' code may compile in its first call.
  if (!std::exchange(m_will_compile, false) && m_turns != nullptr) {
    const bool is_handshake = m_case->op == "handshake";
    const GpuTurns::Party party = is_handshake ? m_worker.pid() : GpuTurns::kAllButHandshakes;
    if (is_handshake && !m_handshakes_turn) m_handshakes_turn.emplace(*m_turns, party);
    turn.emplace(*m_turns, party);
  }
  Reply reply = request({{{"do", "call"}}, trial.input_sets[set]});
  turn.reset();
  if (reply.status != Status::pass) return reply;
  if (const auto problem =
          size_mismatch(m_case->signature.outputs, reply.outputs, trial.judges_sizes(rounding)))
    return {Status::fail, *problem};
  const auto problem = trial.judge(set, reply.outputs, rounding);
  if (!problem) return reply;
  return {.status = Status::fail, .detail = *problem, .wrong_at = trial.locate(set, reply.outputs, rounding)};
}

CaseRunner::Reply CaseRunner::make_calls(const Case& test, Trial& trial, reference::Rounding rounding,
                                         CaseResult& result) {
  const size_t sets = trial.input_sets.size();
  const bool replay = result.mode == Mode::replay;
  // A replay case starts with one eager call, as engines do before they capture.
  const size_t calls = std::max<size_t>(test.calls, sets) + (replay ? 1 : 0);
  for (size_t index = 0; index < calls; ++index) {
    if (replay && index == 1) {
      result.in_graph = true;
      Reply captured = request({{{"do", "capture"}}});
      if (captured.status != Status::pass) return captured;
    }
    ++result.calls;
    Reply reply = call(trial, index % sets, rounding);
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
      result.intermittent = call(trial, index % sets, rounding).status == Status::pass;
    }
    return reply;
  }
  m_handshakes_turn.reset();
  return request({{{"do", "end"}}});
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
  Reply reply = request(begin);
  try {
    m_rounding = with_declared(m_rounding, reply.declares);
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("the adapter of {} declares for {}: {}", implementation.key(),
                                 test.parameters, error.what()));
  }
  result.liberties = liberties_of(m_rounding);
  if (reply.status == Status::pass) reply = make_calls(test, trial, m_rounding, result);
  // After anything but a pass, the worker may never have stored them, or they may be damaged.
  m_resident_key = reply.status == Status::pass ? test.signature.fixed_key : "";
  result.status = reply.status;
  result.detail = reply.detail;
}

}  // namespace fmoe
