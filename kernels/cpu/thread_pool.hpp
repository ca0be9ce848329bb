#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace fmoe {

// Threads that stay for the pool's life. They inherit the creator's affinity, and do not stay pinned within
// it.
class ThreadPool {
 public:
  // The caller of run() counts as one. No more are started than usable_cores() allows; zero takes them all.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(m_helpers.size()) + 1; }

  // Calls task(0) .. task(count - 1), which must not throw. One caller at a time.
  void run(size_t count, const std::function<void(size_t)>& task);
  // Likewise, where neighbouring tasks gain from being done together: each call has those of [first, end).
  void run_ranges(size_t count, const std::function<void(size_t first, size_t end)>& tasks);

 private:
  void help();
  void take_tasks();
  template <typename Ready>
  void wait_until(Ready ready);
  void wake_sleepers();

  const int m_wanted;
  // Whoever draws a ticket above zero holds the run open, and so may read these two.
  const std::function<void(size_t, size_t)>* m_tasks = nullptr;
  size_t m_count = 0;
  alignas(64) std::atomic<int64_t> m_tickets = 0;
  alignas(64) std::atomic<size_t> m_unfinished = 0;
  alignas(64) std::atomic<int> m_sleepers = 0;
  std::atomic<bool> m_stopping = false;
  std::mutex m_mutex;
  std::condition_variable m_changed;
  std::vector<std::jthread> m_helpers;
};

}  // namespace fmoe
