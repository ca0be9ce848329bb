#include "cli/capture.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>
#include <thread>

#include "core/error.hpp"
#include "core/process.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr off_t kMostPrinted = off_t{64} << 20;
constexpr off_t kLongestComplaint = 400;
constexpr double kSecondsToStop = 3;

// What a child prints, in memory: unlike a pipe, it needs no reader and no end.
class Printed {
 public:
  Printed() : m_file(memfd_create("printed", MFD_CLOEXEC)) {
    if (!m_file.is_open())
      throw std::system_error(errno, std::generic_category(), "cannot keep a program's output");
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

}  // namespace

Captured run_captured(std::vector<std::string> arguments, double seconds) {
  const std::optional<fs::path> program = find_program(arguments.front());
  if (!program) throw UsageError(arguments.front() + " is not on the PATH");
  const Printed out;
  const Printed err;
  const std::vector<char*> argv = c_strings(arguments);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start " + arguments.front());
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(out.descriptor(), STDOUT_FILENO);
    dup2(err.descriptor(), STDERR_FILENO);
    execv(program->c_str(), argv.data());
    _exit(127);
  }
  int status = 0;
  const auto ends_within = [&](double limit, off_t most_printed) {
    for (const Clock::time_point deadline = deadline_in(limit); Clock::now() < deadline;) {
      if (waitpid(child, &status, WNOHANG) == child) return true;
      if (out.size() + err.size() > most_printed) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return false;
  };
  const bool ended = ends_within(seconds, kMostPrinted);
  // Before it says that it was stopped.
  const std::string complaint = one_line(err.last(kLongestComplaint));
  if (ended)
    return {out.last(kMostPrinted), complaint,
            WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)};
  kill(child, SIGTERM);
  if (!ends_within(kSecondsToStop, 2 * kMostPrinted)) {
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
  }
  return {.complaint = complaint};
}

}  // namespace fmoe
