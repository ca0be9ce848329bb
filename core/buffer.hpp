#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace fmoe {

// Uninitialised host bytes. Copies share the memory, so gigabytes of weights pass around for free.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes);

  template <typename T>
  static Buffer of(const std::vector<T>& values) {
    Buffer buffer(values.size() * sizeof(T));
    std::ranges::copy(values, buffer.as<T>().begin());
    return buffer;
  }

  std::byte* data() const { return m_data.get(); }
  size_t size() const { return m_size; }

  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), m_size / sizeof(T)};
  }

 private:
  std::shared_ptr<std::byte[]> m_data;
  size_t m_size = 0;
};

}  // namespace fmoe
