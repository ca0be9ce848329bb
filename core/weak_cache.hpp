#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace fmoe {

// Shares a value among those who hold it at the same time, and keeps none alive itself. Thread-safe: whoever
// asks for a value that is being made waits for it, and other keys do not.
template <typename Key, typename Value>
class WeakCache {
 public:
  // `make` returns an owning pointer. If it throws, the next to ask tries again.
  template <typename Make>
  std::shared_ptr<Value> find_or_make(const Key& key, const Make& make) {
    const std::shared_ptr<Slot> slot = slot_of(key);
    const std::lock_guard making(slot->making);
    if (!slot->value) slot->value = make();
    return {slot, slot->value.get()};
  }

 private:
  struct Slot {
    std::mutex making;
    std::shared_ptr<Value> value;
  };

  std::shared_ptr<Slot> slot_of(const Key& key) {
    const std::lock_guard lock(m_mutex);
    std::erase_if(m_slots, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Slot> slot = m_slots[key].lock();
    if (!slot) m_slots[key] = slot = std::make_shared<Slot>();
    return slot;
  }

  std::mutex m_mutex;
  std::map<Key, std::weak_ptr<Slot>> m_slots;
};

}  // namespace fmoe
