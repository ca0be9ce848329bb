#include "harness/ggml/gpu_list.hpp"

#include "core/process.hpp"
#include "harness/ggml/api.hpp"
#include "harness/ggml/session.hpp"

namespace fmoe::ggml {
namespace {

std::vector<GgmlGpu> gpus_through(const GgmlInstallation& installation, const std::string& plugin,
                                  double seconds) {
  try {
    // The variable makes ollama's libraries abort at once on a GPU that they have no code for.
    WorkerProcess worker(ggml_worker_command(installation, plugin, {{"GGML_CUDA_INIT", "1"}}));
    const Json request = {{"do", "list_gpus"}, {"ggml", installation}, {"plugin", plugin}};
    const Json reply = worker.request({request}, deadline_in(seconds)).header;
    if (!reply.contains("gpus")) throw Undrivable(reply.value("detail", ""));
    return reply["gpus"];
  } catch (const WorkerLost& lost) {
    throw Undrivable(lost.what());
  }
}

}  // namespace

std::vector<GgmlGpu> list_gpus(const GgmlInstallation& installation, double timeout_seconds) {
  std::vector<GgmlGpu> gpus = gpus_through(installation, "", timeout_seconds);
  for (const std::string& plugin : installation.gpu_plugins) {
    try {
      std::ranges::copy(gpus_through(installation, plugin, timeout_seconds), std::back_inserter(gpus));
    } catch (const Undrivable&) {
      continue;
    }
  }
  return gpus;
}

}  // namespace fmoe::ggml
