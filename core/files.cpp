#include "core/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr size_t kLargestFile = size_t{64} << 20;

[[noreturn]] void fail(const char* action, const fs::path& path, const char* cause = std::strerror(errno)) {
  throw UsageError(fmt::format("cannot {} {}: {}", action, path.string(), cause));
}

bool write_all(int fd, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(fd, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(written);
  }
  return true;
}

// /dev/stdout and its kin name an open descriptor, whatever kind of file is behind it.
bool names_descriptor(const fs::path& path) {
  return matches_any({"/dev/std*", "/dev/fd/*", "/proc/*/fd/*"}, path.string());
}

std::string read_all(int fd, const fs::path& path) {
  std::string content;
  std::array<char, 65536> chunk{};
  while (true) {
    const ssize_t count = read(fd, chunk.data(), chunk.size());
    if (count == 0) return content;
    if (count < 0 && errno != EINTR) fail("read", path);
    if (count > 0) content.append(chunk.data(), count);
    if (content.size() > kLargestFile) fail("read", path, "larger than 64 MiB");
  }
}

bool is_written_in_place(const fs::path& path) {
  if (names_descriptor(path)) return true;
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

fs::path follow_links(fs::path path) {
  std::error_code error;
  for (int hops = 0; fs::is_symlink(path, error); ++hops) {
    if (hops == 40) fail("write", path, std::strerror(ELOOP));
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

// A new file beside the target, removed unless it is renamed over it.
class Replacement {
 public:
  explicit Replacement(const fs::path& path) : m_target(follow_links(path)) {
    struct stat status {};
    const bool exists = stat(m_target.c_str(), &status) == 0;
    if (exists ? access(m_target.c_str(), W_OK) != 0 : errno != ENOENT) fail("write", path);
    m_path = m_target.parent_path() / fmt::format(".fmoe-{}-{:08x}.tmp", getpid(), std::random_device{}());
    m_file = Descriptor(open(m_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!m_file.is_open()) fail("write", path);
    if (exists) fchmod(m_file.get(), status.st_mode & 0777);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() { unlink(m_path.c_str()); }

  bool commit(std::string_view content) {
    return write_all(m_file.get(), content) && fsync(m_file.get()) == 0 &&
           rename(m_path.c_str(), m_target.c_str()) == 0;
  }

 private:
  fs::path m_target;
  fs::path m_path;
  Descriptor m_file;
};

}  // namespace

Descriptor::~Descriptor() {
  if (is_open()) close(m_fd);
}

std::string read_file(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file.is_open() || fstat(file.get(), &status) != 0) fail("read", path);
  if (!S_ISREG(status.st_mode)) fail("read", path, "not a regular file");
  return read_all(file.get(), path);
}

std::string read_file_or_pipe(const fs::path& path) {
  if (path == "-") {
    if (isatty(STDIN_FILENO) != 0) fail("read", path, "standard input is a terminal");
    return read_all(STDIN_FILENO, path);
  }
  std::error_code error;
  if (!names_descriptor(path) || !fs::is_fifo(path, error)) return read_file(path);
  // Opening must not wait for a writer, but reading waits for the one that there is.
  const Descriptor pipe(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!pipe.is_open() || fcntl(pipe.get(), F_SETFL, 0) != 0) fail("read", path);
  return read_all(pipe.get(), path);
}

std::optional<std::string> try_read_file(const fs::path& path) {
  try {
    return read_file(path);
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

std::optional<std::string> read_field(const fs::path& path, std::string_view key, char separator) {
  return field_of(try_read_file(path).value_or(""), key, separator);
}

std::optional<std::string> field_of(std::string_view text, std::string_view key, char separator) {
  for (const std::string& line : split(text, '\n')) {
    const size_t at = line.find(separator);
    if (at != std::string::npos && trim(line.substr(0, at)) == key) return trim(line.substr(at + 1));
  }
  return std::nullopt;
}

void write_file(const fs::path& path, std::string_view content) {
  if (is_written_in_place(path)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (!file.is_open() || !write_all(file.get(), content)) fail("write", path);
    return;
  }
  Replacement replacement(path);
  if (!replacement.commit(content)) fail("write", path);
}

void require_writable(const fs::path& path) {
  std::error_code error;
  if (path.empty()) throw UsageError("an output path is empty");
  if (fs::is_directory(path, error)) fail("write", path, std::strerror(EISDIR));
  if (!is_written_in_place(path)) {
    const Replacement trial(path);
  } else if (access(path.c_str(), W_OK) != 0) {
    fail("write", path);
  }
}

std::optional<std::string> prepare_directory(const fs::path& path) {
  if (path.empty()) return "HOME is not set";
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return error.message();
  if (access(path.c_str(), W_OK | X_OK) != 0) return std::strerror(errno);
  return std::nullopt;
}

void prepare_empty_directory(const fs::path& path) {
  if (const auto problem = prepare_directory(path))
    throw UsageError(fmt::format("cannot write {}: {}", path.string(), *problem));
  if (!names_in(path).empty()) throw UsageError(path.string() + " is not empty");
}

std::vector<std::string> names_in(const fs::path& directory) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory.c_str()), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

std::vector<fs::path> list_directory(const fs::path& directory, std::string_view pattern) {
  std::vector<fs::path> entries;
  for (const std::string& name : names_in(directory)) {
    if (glob_match(pattern, name)) entries.push_back(directory / name);
  }
  std::ranges::sort(entries);
  return entries;
}

std::string file_stamp(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return "absent";
  return fmt::format("{} bytes, modified {}.{:09}", status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

Descriptor lock_file(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  while (file.is_open() && flock(file.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  return file;
}

std::optional<fs::path> find_program(const std::string& name) {
  std::vector<fs::path> candidates;
  if (contains(name, '/')) {
    candidates.emplace_back(name);
  } else {
    for (const auto& folder : split(variable("PATH").value_or(""), ':')) {
      candidates.push_back(fs::path(folder) / name);
    }
  }
  for (const fs::path& path : candidates) {
    std::error_code error;
    if (fs::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0) {
      return fs::absolute(path, error).lexically_normal();
    }
  }
  return std::nullopt;
}

}  // namespace fmoe
