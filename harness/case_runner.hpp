#pragma once

#include "harness/gpu_turns.hpp"
#include "harness/obstacles.hpp"
#include "suites/case.hpp"

namespace fmoe {

// Takes one implementation through one case in one mode, on a worker that has its device open.
class CaseRunner {
 public:
  // `resident_key` names the fixed tensors that the worker holds, and is kept up to date.
  CaseRunner(Worker& worker, std::string& resident_key, double timeout_seconds, GpuTurns* turns = nullptr,
             Footprint* footprint = nullptr)
      : m_worker(worker),
        m_resident_key(resident_key),
        m_seconds_left(timeout_seconds),
        m_turns(turns),
        m_footprint(footprint) {}

  // Fills in the status, detail, calls, intermittence, in_graph, wrong_at and liberties. Throws Obstacle or
  // WorkerLost.
  void run(const Case& test, const Implementation& implementation, Trial& trial, CaseResult& result);
  // What that case was judged by.
  const reference::Rounding& rounding() const { return m_rounding; }
  // After a GPU's fault the worker still answers, but can run nothing more. The case's status need not say
  // so, since a wrong answer that came first stands.
  bool has_crashed() const { return m_has_crashed; }

 private:
  struct Reply {
    Status status;
    std::string detail;
    ErrorMap wrong_at;
    size_t right_calls = 0;  // Of several, those before the one that this is about.
  };

  static Reply reply_in(const Message& message);
  Message request(const Message& message);
  Message request_in_turn(const Message& calls);
  Reply judge(Trial& trial, size_t set, const Tensors& outputs) const;
  Reply call(Trial& trial, size_t first, size_t count);
  Reply make_calls(const Case& test, Trial& trial, CaseResult& result);

  Worker& m_worker;
  std::string& m_resident_key;
  double m_seconds_left;  // Only the worker's time counts, not the reference's.
  GpuTurns* m_turns;
  Footprint* m_footprint;
  const Case* m_case = nullptr;
  reference::Rounding m_rounding;
  bool m_will_compile = false;
  bool m_has_crashed = false;
  size_t m_most_calls = 1;  // That the worker can queue before it must wait for the device.
  // A handshake keeps the GPU from its first call to its last, or each call would wait for the others anew.
  std::optional<GpuTurns::Turn> m_handshakes_turn;
};

}  // namespace fmoe
