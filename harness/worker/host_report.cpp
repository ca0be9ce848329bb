#include "harness/worker/host_report.hpp"

#include <link.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "core/text.hpp"
#include "harness/obstacles.hpp"

namespace fmoe {
namespace {

void name_refused_allocation(int signal) {
  constexpr std::string_view kCause = "the last system call said: Cannot allocate memory\n";
  if (errno == ENOMEM) [[maybe_unused]]
    const ssize_t ignored = write(STDERR_FILENO, kCause.data(), kCause.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

Footprint loaded_libraries() {
  Footprint footprint;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* files) {
        const std::string_view name = library->dlpi_name;
        if (contains(name, '/')) static_cast<std::set<std::string>*>(files)->insert(fs::absolute(name));
        return 0;
      },
      &footprint.files);
  return footprint;
}

void explain_crashes_for_lack_of_memory() {
  if (!memory_is_limited()) return;
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT}) std::signal(signal, name_refused_allocation);
}

}  // namespace fmoe
