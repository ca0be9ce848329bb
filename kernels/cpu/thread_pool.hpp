#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace fmoe {

// Threads that stay for the pool's life. They inherit the creator's affinity, and are never pinned within it.
class ThreadPool {
 public:
  // The caller of run() counts as one. No more are started than usable_cores() allows; zero takes them all.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(m_helpers.size()) + 1; }

  // Calls task(0) .. task(count - 1), which must not throw. One caller at a time.
  void run(size_t count, const std::function<void(size_t)>& task);

 private:
  void help();
  void take_tasks();

  std::mutex m_mutex;
  std::condition_variable m_started;
  std::condition_variable m_finished;
  const std::function<void(size_t)>* m_task = nullptr;  // Null between runs.
  size_t m_count = 0;
  std::atomic<size_t> m_next = 0;
  std::atomic<uint64_t> m_runs = 0;
  std::atomic<int> m_working = 0;
  bool m_stopping = false;
  std::vector<std::jthread> m_helpers;
};

}  // namespace fmoe
