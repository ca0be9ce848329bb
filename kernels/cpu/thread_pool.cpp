#include "kernels/cpu/thread_pool.hpp"

#include <algorithm>

#include "core/environment.hpp"

namespace fmoe {
namespace {

// A layer's stages follow each other faster than a sleeping thread wakes.
template <typename Ready>
void spin_briefly(Ready ready) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!ready() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  const int total = threads > 0 ? std::min(threads, usable_cores()) : usable_cores();
  try {
    for (int i = 1; i < total; ++i) m_helpers.emplace_back([this] { help(); });
  } catch (const std::system_error&) {
    // A limit on processes costs only speed.
    return;
  }
}

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(m_mutex);
  m_stopping = true;
  ++m_runs;
  m_started.notify_all();
}

void ThreadPool::run(size_t count, const std::function<void(size_t)>& task) {
  std::unique_lock lock(m_mutex);
  m_task = &task;
  m_count = count;
  m_next = 0;
  ++m_runs;
  lock.unlock();
  m_started.notify_all();
  take_tasks();
  spin_briefly([&] { return m_working == 0; });
  lock.lock();
  // A helper that has not joined in by now is not waited for.
  m_finished.wait(lock, [&] { return m_working == 0; });
  m_task = nullptr;
}

void ThreadPool::take_tasks() {
  for (size_t index = m_next++; index < m_count; index = m_next++) (*m_task)(index);
}

void ThreadPool::help() {
  for (uint64_t seen = 0;;) {
    spin_briefly([&] { return m_runs != seen; });
    std::unique_lock lock(m_mutex);
    m_started.wait(lock, [&] { return m_runs != seen; });
    if (m_stopping) return;
    seen = m_runs;
    if (m_task == nullptr) continue;
    ++m_working;
    lock.unlock();
    take_tasks();
    lock.lock();
    if (--m_working == 0) m_finished.notify_one();
  }
}

}  // namespace fmoe
