#include "probes/binary/bytes.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace fmoe {

FileBytes::FileBytes(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) throw Unreadable(std::strerror(errno));
  // Merely opening a device can have effects.
  if (!S_ISREG(status.st_mode)) throw Unreadable("not a regular file");
  m_file = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!m_file.is_open()) throw Unreadable(std::strerror(errno));
}

std::string FileBytes::at(uint64_t offset, size_t count) const {
  // The kernel's files have no size, so the buffer grows as they do.
  std::string bytes;
  for (size_t step = 8192; bytes.size() < count && offset <= INT64_MAX / 2;
       step = std::max(step, bytes.size())) {
    const size_t done = bytes.size();
    bytes.resize(done + std::min(step, count - done));
    const ssize_t got =
        pread(m_file.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno != EINTR) throw Unreadable(std::strerror(errno));
    bytes.resize(done + std::max<ssize_t>(got, 0));
    if (got == 0) break;
  }
  return bytes;
}

}  // namespace fmoe
