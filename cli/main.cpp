#include <fcntl.h>

#include <csignal>

#include "cli/commands.hpp"
#include "harness/ggml/session.hpp"
#include "harness/worker/worker.hpp"
#include "probes/behaviour/worker.hpp"

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == fmoe::kWorkerFlag) return fmoe::serve_as_worker();
  if (argc == 2 && argv[1] == fmoe::kProbeWorkerFlag) return fmoe::serve_as_probe_worker();
  if (argc == 2 && argv[1] == fmoe::kGgmlWorkerFlag) return fmoe::serve_as_ggml_worker();
  // An inherited SIG_IGN would reap workers before we learn how they ended.
  std::signal(SIGCHLD, SIG_DFL);
  // A closed standard stream must not be taken by a socket or a record.
  for (int descriptor = 0; descriptor <= 2; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  return fmoe::run_command_line({argv, argv + argc});
}
