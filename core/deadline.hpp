#pragma once

#include <chrono>

namespace fmoe {

using Clock = std::chrono::steady_clock;

// Time allowed for a wait. It runs down only while this process runs: Ctrl-Z, SIGSTOP, a frozen cgroup and a
// suspended host must not make a healthy worker look hung.
//
// Not all of those send a signal, so a stop is recognised by its effect. Whoever waits looks at the deadline
// every kLookInterval, and a much longer gap between two looks costs only that interval.
class Deadline {
 public:
  static constexpr std::chrono::milliseconds kLookInterval{100};

  explicit Deadline(double seconds, Clock::time_point now = Clock::now())
      : m_seconds_left(seconds), m_last_look(now) {}

  double seconds_left(Clock::time_point now = Clock::now()) {
    const Clock::duration gap = now - m_last_look;
    m_last_look = now;
    m_seconds_left -= std::chrono::duration<double>(gap > kShortestStop ? kLookInterval : gap).count();
    return m_seconds_left;
  }

  bool passed() { return seconds_left() <= 0; }

 private:
  static constexpr std::chrono::milliseconds kShortestStop{500};

  double m_seconds_left;
  Clock::time_point m_last_look;
};

inline Deadline deadline_in(double seconds) { return Deadline(seconds); }

}  // namespace fmoe
