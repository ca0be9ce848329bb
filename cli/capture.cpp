#include "cli/capture.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "core/child.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr off_t kMostPrinted = off_t{64} << 20;
constexpr off_t kLongestComplaint = 400;
constexpr double kSecondsToStop = 3;
constexpr int kNotStarted = 127;  // As a shell has it.

// What a child prints, in memory: unlike a pipe, it needs no reader and no end.
class Printed {
 public:
  explicit Printed(const Command& command) : m_file(memfd_create("printed", MFD_CLOEXEC)) {
    require_to_start(m_file.is_open(), command);
  }

  int descriptor() const { return m_file.get(); }

  off_t size() const {
    struct stat status {};
    fstat(m_file.get(), &status);
    return status.st_size;
  }

  std::string last(off_t most) const {
    const off_t end = size();
    std::string text(std::min(end, most), '\0');
    text.resize(std::max<ssize_t>(pread(m_file.get(), text.data(), text.size(), end - std::ssize(text)), 0));
    return text;
  }

 private:
  Descriptor m_file;
};

Captured capture(const Command& command, double seconds) {
  const Printed out(command);
  const Printed err(command);
  ChildProcess child(command, {out.descriptor(), err.descriptor()}, SIGTERM);
  const auto ends_within = [&](double limit, off_t most_printed) {
    return child.ends_within(limit, [&] { return out.size() + err.size() <= most_printed; });
  };
  ends_within(seconds, kMostPrinted);
  // Taken now, before the program complains of being stopped.
  const std::string complaint = one_line(err.last(kLongestComplaint));
  if (const std::optional<int> status = child.wait_status())
    return {out.last(kMostPrinted), complaint,
            WIFEXITED(*status) ? WEXITSTATUS(*status) : 128 + WTERMSIG(*status)};
  child.signal(SIGTERM);
  if (!ends_within(kSecondsToStop, 2 * kMostPrinted)) {
    child.signal(SIGKILL);
    child.ends_within(kSecondsToStop, [] { return true; });
  }
  return {.complaint = complaint};
}

}  // namespace

Captured run_captured(std::vector<std::string> arguments, double seconds) {
  const std::optional<fs::path> program = find_program(arguments.front());
  if (!program) throw UsageError(arguments.front() + " is not on the PATH");
  arguments.front() = *program;
  try {
    return capture({std::move(arguments)}, seconds);
  } catch (const CannotStart& error) {
    return {.complaint = error.what(), .status = kNotStarted};
  }
}

}  // namespace fmoe
