#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fmoe {

namespace fs = std::filesystem;

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : m_fd(fd) {}
  Descriptor(Descriptor&& other) noexcept : m_fd(std::exchange(other.m_fd, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(m_fd, other.m_fd);
    return *this;
  }
  ~Descriptor();

  int get() const { return m_fd; }
  bool is_open() const { return m_fd >= 0; }

 private:
  int m_fd;
};

// Reads a regular file of at most 64 MiB, or throws UsageError with the cause.
std::string read_file(const fs::path& path);
// Also takes "-" for standard input, and a pipe that this process was given, as by the shell's <(...).
std::string read_file_or_pipe(const fs::path& path);
std::optional<std::string> try_read_file(const fs::path& path);

// The value of the first `key<separator>value` line.
std::optional<std::string> read_field(const fs::path& path, std::string_view key, char separator);
std::optional<std::string> field_of(std::string_view text, std::string_view key, char separator);

// Replaces a regular file atomically (through a symbolic link, keeping its mode); writes anything else in
// place. Throws UsageError with the cause.
void write_file(const fs::path& path, std::string_view content);

// Throws what write_file would, so that a bad path shows before a long run and not after it.
void require_writable(const fs::path& path);

// Creates the folder if need be. Returns why it cannot be written, if so.
std::optional<std::string> prepare_directory(const fs::path& path);
// The same for one that a command will fill. Throws UsageError if it cannot be written, or is not empty.
void prepare_empty_directory(const fs::path& path);

// In no order. For thousands of entries, it is several times as fast as std::filesystem.
std::vector<std::string> names_in(const fs::path& directory);
// Sorted entries whose name matches the glob. An unreadable folder has none.
std::vector<fs::path> list_directory(const fs::path& directory, std::string_view pattern = "*");

// Size and modification time, or "absent".
std::string file_stamp(const fs::path& path);

// Holds an exclusive advisory lock. Where the file system has no locks, holds nothing.
Descriptor lock_file(const fs::path& path);

std::optional<fs::path> find_program(const std::string& name);

}  // namespace fmoe
