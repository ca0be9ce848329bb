#pragma once

#include <future>
#include <map>
#include <mutex>
#include <string>

namespace fmoe {

// An engine compiles a kernel when a call first needs it, and keeps it on disk. Several devices that made
// the call at once would each compile it, so the others wait for the first. Thread-safe.
class FirstRuns {
 public:
  // The first to name `work` returns at once. The others return when it has dropped what it was given.
  [[nodiscard]] std::promise<void> lead_or_follow(const std::string& work) {
    std::promise<void> lead;
    std::unique_lock lock(m_mutex);
    const auto [first, is_first] = m_ended.try_emplace(work, lead.get_future());
    const std::shared_future<void> ended = first->second;
    lock.unlock();
    if (!is_first) ended.wait();
    return lead;
  }

 private:
  std::mutex m_mutex;
  std::map<std::string, std::shared_future<void>> m_ended;
};

}  // namespace fmoe
