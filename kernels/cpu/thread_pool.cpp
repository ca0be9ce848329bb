#include "kernels/cpu/thread_pool.hpp"

#include <sched.h>

#include <algorithm>

#include "core/environment.hpp"
#include "spec/shapes.hpp"

namespace fmoe {
namespace {

// New threads start beside their creator, and a scheduler is slow to part threads that spin.
void move_cores_away(int origin, int distance) {
  cpu_set_t allowed;
  if (origin < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  int core = origin;
  while (distance > 0) {
    core = (core + 1) % CPU_SETSIZE;
    if (CPU_ISSET(core, &allowed)) --distance;
  }
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  if (sched_setaffinity(0, sizeof one, &one) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : m_wanted(threads > 0 ? std::min(threads, usable_cores()) : usable_cores()) {
  try {
    for (int i = 1; i < m_wanted; ++i) {
      m_helpers.emplace_back([this, i, origin = sched_getcpu()] {
        move_cores_away(origin, i);
        help();
      });
    }
  } catch (const std::system_error&) {
    // A limit on processes costs only speed.
    return;
  }
}

ThreadPool::~ThreadPool() {
  m_stopping = true;
  wake_sleepers();
}

// A layer's stages follow each other faster than a sleeping thread wakes.
template <typename Ready>
void ThreadPool::wait_until(Ready ready) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (auto now = start; now - start < 200us; now = std::chrono::steady_clock::now()) {
    if (ready()) return;
    if (now - start > 10us) std::this_thread::yield();
  }
  std::unique_lock lock(m_mutex);
  ++m_sleepers;
  m_changed.wait(lock, ready);
  --m_sleepers;
}

void ThreadPool::wake_sleepers() {
  if (m_sleepers == 0) return;
  const std::lock_guard lock(m_mutex);
  m_changed.notify_all();
}

void ThreadPool::run(size_t count, const std::function<void(size_t)>& task) {
  run_ranges(count, [&](size_t first, size_t end) {
    for (size_t index = first; index < end; ++index) task(index);
  });
}

void ThreadPool::run_ranges(size_t count, const std::function<void(size_t, size_t)>& tasks) {
  m_tasks = &tasks;
  m_count = count;
  m_unfinished = count;
  m_tickets = static_cast<int64_t>(count);
  wake_sleepers();
  take_tasks();
  wait_until([&] { return m_unfinished == 0; });
}

// Neighbouring tasks read neighbouring memory, so a thread takes them in runs, which shrink towards the end.
void ThreadPool::take_tasks() {
  size_t finished = 0;
  for (int64_t left = m_tickets; left > 0;) {
    const int64_t wanted = ceil_div(left, int64_t{4} * m_wanted);
    const int64_t ticket = m_tickets.fetch_sub(wanted);
    if (ticket <= 0) break;
    left = std::max<int64_t>(ticket - wanted, 0);
    (*m_tasks)(m_count - ticket, m_count - left);
    finished += ticket - left;
  }
  if (finished > 0 && (m_unfinished -= finished) == 0) wake_sleepers();
}

void ThreadPool::help() {
  while (!m_stopping) {
    wait_until([&] { return m_tickets > 0 || m_stopping; });
    take_tasks();
  }
}

}  // namespace fmoe
