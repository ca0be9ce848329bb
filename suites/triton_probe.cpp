#include "suites/triton_probe.hpp"

#include "python/embedded_worker.hpp"

namespace fmoe {

TritonProbe probe_histogram_fold(const std::string& interpreter, const std::string& target,
                                 double timeout_seconds) {
  // Triton rejects the features after a colon.
  const Json request = {{"do", "probe_triton"},
                        {"target", target.substr(0, target.find(':'))},
                        {"modules", python_worker_modules()}};
  try {
    const Json reply = WorkerProcess(python_worker_command(interpreter))
                           .request({request}, deadline_in(timeout_seconds))
                           .header;
    return reply.contains("folds") ? TritonProbe{reply["folds"].get<bool>()}
                                   : TritonProbe{.error = reply.value("detail", "")};
  } catch (const WorkerLost& lost) {
    return {.error = lost.what()};
  }
}

}  // namespace fmoe
