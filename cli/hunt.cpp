#include "doctor/hunt.hpp"

#include <atomic>
#include <csignal>

#include "cli/commands.hpp"
#include "cli/gating.hpp"

namespace fmoe {
namespace {

std::atomic<bool> hunt_is_interrupted = false;

// The first signal ends the hunt after its present cases, so that its finds are kept. A second one kills.
void stop_hunting_on(int signal) {
  struct sigaction action {};
  // A job that was started in the background must go on ignoring Ctrl-C.
  if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) return;
  action.sa_handler = [](int) { hunt_is_interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  sigaction(signal, &action, nullptr);
}

}  // namespace

int hunt_command(const Options& options) {
  Request request = static_cast<const Request&>(options);
  HuntBudget budget{options.duration_seconds, options.hunted_cases,
                    [] { return hunt_is_interrupted.load(); }};
  if (!budget.seconds && !budget.cases) budget.seconds = kUsualDurationSeconds;
  request.hunt = budget;
  for (const int signal : {SIGINT, SIGTERM}) stop_hunting_on(signal);
  return deliver_report(options, [&] { return perform_hunt(request); });
}

}  // namespace fmoe
