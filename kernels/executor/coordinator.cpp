#include "kernels/executor/coordinator.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include <fmt/format.h>

#include "runtime/signals.hpp"

namespace fmoe {

class Coordinator::State {
 public:
  using Duration = std::chrono::milliseconds;

  State(std::vector<Slot> slots, CpuTask task, Duration deadline)
      : m_slots(std::move(slots)), m_task(std::move(task)), m_deadline(deadline) {}

  void serve() {
    try {
      for (Backoff backoff; !m_stopping; backoff.pause()) {
        for (size_t index = 0; index < m_slots.size(); ++index) {
          if (read_signal(*m_slots[index].ready) == 0) continue;
          write_signal(*m_slots[index].ready, 0);
          if (!publish(m_slots[index], m_task(index))) return leave();
          backoff = {};
        }
      }
    } catch (const std::exception& error) {
      const std::lock_guard lock(m_mutex);
      if (!m_failure) m_failure = fmt::format("the CPU worker died: {}", error.what());
    }
    leave();
  }

  // Counts ticks and not the clock, so time that the whole process spends stopped is no fault.
  void watch() {
    std::unique_lock lock(m_mutex);
    uint64_t served = 0;
    Duration stalled{};
    while (!m_changed.wait_for(lock, m_failure ? Duration(1) : kTick, [&] { return m_stopping.load(); })) {
      const bool waiting = std::ranges::any_of(m_slots, is_waiting);
      stalled = waiting && served == m_served ? stalled + kTick : Duration{};
      served = m_served;
      if (!m_failure && stalled >= m_deadline) {
        m_failure = fmt::format("the CPU worker gave no answer within {} ms", m_deadline.count());
      }
      if (m_failure) release_waiting_slots();
    }
  }

  // Returns whether the server has left its loop.
  bool stop() {
    std::unique_lock lock(m_mutex);
    m_stopping = true;
    m_changed.notify_all();
    return m_changed.wait_for(lock, m_deadline, [&] { return m_server_left; });
  }

  void set_deadline(Duration deadline) {
    const std::lock_guard lock(m_mutex);
    m_deadline = deadline;
  }

  std::optional<std::string> failure() const {
    const std::lock_guard lock(m_mutex);
    return m_failure;
  }

 private:
  static constexpr Duration kTick{20};

  static bool is_waiting(const Slot& slot) { return read_signal(*slot.done) == 0; }

  bool publish(const Slot& slot, std::span<const uint16_t> result) {
    const std::lock_guard lock(m_mutex);
    if (m_failure) return false;
    std::ranges::copy(result.first(slot.result_count), slot.result.get());
    write_signal(*slot.done, 1);
    ++m_served;
    return true;
  }

  void release_waiting_slots() {
    constexpr uint16_t kNotANumber = 0xFFFF;
    for (const Slot& slot : m_slots) {
      if (!is_waiting(slot)) continue;
      std::fill_n(slot.result.get(), slot.result_count, kNotANumber);
      write_signal(*slot.done, 1);
    }
  }

  void leave() {
    const std::lock_guard lock(m_mutex);
    m_server_left = true;
    m_changed.notify_all();
  }

  const std::vector<Slot> m_slots;
  const CpuTask m_task;
  mutable std::mutex m_mutex;
  std::condition_variable m_changed;
  Duration m_deadline;
  uint64_t m_served = 0;
  std::optional<std::string> m_failure;
  bool m_server_left = false;
  std::atomic<bool> m_stopping = false;
};

Coordinator::Coordinator(std::vector<Slot> slots, CpuTask task, std::chrono::milliseconds deadline)
    : m_state(std::make_shared<State>(std::move(slots), std::move(task), deadline)),
      m_server([state = m_state] { state->serve(); }) {
  try {
    m_watchdog = std::thread([state = m_state.get()] { state->watch(); });
  } catch (...) {
    m_state->stop();
    m_server.join();
    throw;
  }
}

Coordinator::~Coordinator() {
  m_state->stop() ? m_server.join() : m_server.detach();
  m_watchdog.join();
}

void Coordinator::set_deadline(std::chrono::milliseconds deadline) { m_state->set_deadline(deadline); }
std::optional<std::string> Coordinator::failure() const { return m_state->failure(); }

}  // namespace fmoe
