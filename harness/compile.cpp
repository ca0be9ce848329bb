#include "harness/compile.hpp"

#include "harness/worker/worker.hpp"
#include "kernels/launcher.hpp"

namespace fmoe {

std::vector<std::string> supported_targets() {
  return {"sm_60",  "sm_70",  "sm_75",  "sm_80",   "sm_86",   "sm_89",   "sm_90",   "sm_100",  "sm_120",
          "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"};
}

CompileResult compile_target(const std::string& target, const std::string& compiler, double timeout_seconds) {
  const Clock::time_point start = Clock::now();
  CompileResult result{target, Status::pass, compiler};
  try {
    WorkerProcess worker(native_worker_command());
    while (result.status == Status::pass && result.programs < std::ssize(kernel_programs())) {
      const Json request = {
          {"do", "compile"}, {"target", target}, {"compiler", compiler}, {"program", result.programs}};
      const Json reply = worker.request({request}, deadline_in(timeout_seconds)).header;
      // A worker that answers has not crashed.
      result.status = reply.at("status") == Status::crash ? Status::fail : reply.at("status").get<Status>();
      result.detail = reply.value("detail", "");
      result.compiler = reply.value("compiler", result.compiler);
      if (result.status == Status::pass) ++result.programs;
    }
  } catch (const WorkerLost& lost) {
    result.status = lost.timed_out ? Status::timeout : Status::crash;
    result.detail = lost.what();
  }
  result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return result;
}

}  // namespace fmoe
