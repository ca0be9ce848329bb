#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace fmoe {

// Keeps blocks of one kind of memory for reuse. Thread-safe.
class MemoryPool {
 public:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  using Allocate = std::function<std::shared_ptr<std::byte>(size_t bytes)>;

  MemoryPool(Allocate allocate, size_t most_idle_bytes)
      : m_allocate(std::move(allocate)), m_most_idle_bytes(most_idle_bytes) {}

  // At least that large, and a whole number of words.
  Block take(size_t bytes);
  // Beyond the limit on idle bytes, the largest blocks are freed.
  void give_back(Block block);

 private:
  Allocate m_allocate;
  size_t m_most_idle_bytes;
  std::mutex m_mutex;
  std::multimap<size_t, std::shared_ptr<std::byte>> m_idle;
  size_t m_idle_bytes = 0;
};

}  // namespace fmoe
