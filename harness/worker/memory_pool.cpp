#include "harness/worker/memory_pool.hpp"

#include <bit>
#include <vector>

#include "spec/shapes.hpp"

namespace fmoe {

MemoryPool::Block MemoryPool::take(size_t bytes) {
  // With four sizes to each doubling, a block suits later cases, and wastes at most a quarter.
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 4096);
  const size_t size = std::max(ceil_div(bytes, step) * step, step);
  {
    const std::lock_guard lock(m_mutex);
    if (const auto found = m_idle.lower_bound(size); found != m_idle.end() && found->first <= 2 * size) {
      const auto node = m_idle.extract(found);
      m_idle_bytes -= node.key();
      return {node.mapped(), node.key()};
    }
  }
  return {m_allocate(size), size};
}

void MemoryPool::give_back(Block block) {
  // Freed after the lock is released, since that may wait for the device.
  std::vector<std::shared_ptr<std::byte>> surplus;
  const std::lock_guard lock(m_mutex);
  m_idle_bytes += block.bytes;
  m_idle.emplace(block.bytes, std::move(block.memory));
  while (m_idle_bytes > m_most_idle_bytes) {
    const auto largest = m_idle.extract(std::prev(m_idle.end()));
    m_idle_bytes -= largest.key();
    surplus.push_back(largest.mapped());
  }
}

}  // namespace fmoe
