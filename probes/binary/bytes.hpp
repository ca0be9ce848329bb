#pragma once

#include <cstring>
#include <stdexcept>

#include "core/files.hpp"

namespace fmoe {

// A file that is there tells us nothing. The message is the reason alone.
class Unreadable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Read piece by piece, since a GPU library can hold gigabytes.
class Bytes {
 public:
  virtual ~Bytes() = default;
  // Fewer than `count` only at the end.
  virtual std::string at(uint64_t offset, size_t count) const = 0;
};

class FileBytes final : public Bytes {
 public:
  // Throws Unreadable unless it is a regular file.
  explicit FileBytes(const fs::path& path);

  std::string at(uint64_t offset, size_t count) const override;
  int descriptor() const { return m_file.get(); }

 private:
  Descriptor m_file;
};

class MemoryBytes final : public Bytes {
 public:
  explicit MemoryBytes(std::string_view bytes) : m_bytes(bytes) {}

  std::string at(uint64_t offset, size_t count) const override {
    return std::string(m_bytes.substr(std::min<uint64_t>(offset, m_bytes.size()), count));
  }

 private:
  std::string_view m_bytes;
};

struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Little-endian. Throws Unreadable past the end.
template <typename T>
T word_at(std::string_view bytes, size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) throw Unreadable("cut short");
  T value{};
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace fmoe
