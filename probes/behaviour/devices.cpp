#include "probes/behaviour/devices.hpp"

#include <fmt/format.h>

#include "core/parallel.hpp"
#include "core/process.hpp"
#include "probes/behaviour/worker.hpp"

namespace fmoe {
namespace {

class DeviceWorker {
 public:
  explicit DeviceWorker(const DeviceTrials& trials) : m_trials(trials) {}

  // Adds what was seen, or `error`. False once the worker is gone.
  bool ask(const char* verb, Json request, Json& facts) {
    request.update({{"do", verb}, {"backend", m_trials.backend}, {"library", m_trials.library}});
    try {
      if (!m_worker) m_worker.emplace(Command{{"/proc/self/exe", std::string(kProbeWorkerFlag)}});
      const Json reply = m_worker->request({request}, deadline_in(m_trials.timeout_seconds)).header;
      facts.update(reply.value("facts", Json::object()));
      if (reply.contains("error")) facts.emplace("error", reply["error"]);
      return true;
    } catch (const WorkerLost& lost) {
      facts.update({{"error", lost.what()}, {"hung", lost.timed_out}});
      return false;
    }
  }

 private:
  const DeviceTrials& m_trials;
  std::optional<WorkerProcess> m_worker;
};

std::string device_id(const DeviceTrials& trials, int index) {
  return fmt::format("{}:{}", trials.backend, index);
}

Json try_device(const DeviceTrials& trials, int index) {
  Json facts = {{"id", device_id(trials, index)}};
  DeviceWorker worker(trials);
  // Pinning comes last, since a refusal leaves an error in the context.
  for (const char* verb : {"copies", "bandwidth", "pin"}) {
    if (!worker.ask(verb, {{"index", index}, {"bound_mib", trials.pin_bound_mib}}, facts)) break;
  }
  return facts;
}

Json try_peers(const DeviceTrials& trials) {
  Json pairs = Json::array();
  DeviceWorker worker(trials);
  for (const int from : trials.indices) {
    for (const int to : trials.indices) {
      if (from == to) continue;
      Json& pair = pairs.emplace_back(Json{{"from", device_id(trials, from)}, {"to", device_id(trials, to)}});
      if (worker.ask("peer", {{"index", from}, {"peer", to}}, pair)) continue;
      // One hang answers the question, and each further one would cost a deadline.
      pair["lost"] = pair["hung"];
      return pairs;
    }
  }
  return pairs;
}

}  // namespace

Json try_devices(const DeviceTrials& trials) {
  std::vector<Json> devices(trials.indices.size());
  parallel_for(devices.size(), devices.size(),
               [&](size_t i) { devices[i] = try_device(trials, trials.indices[i]); });
  Json facts = {{"devices", devices}, {"peers", try_peers(trials)}};
  bool all_work = !facts["peers"].empty();
  for (const Json& pair : facts["peers"]) {
    if (pair.value("lost", false) && !facts.contains("lost_peer_write")) facts["lost_peer_write"] = pair;
    all_work = all_work && !pair.contains("error") && !pair.value("lost", false);
  }
  if (all_work) facts["peers_work"] = true;
  return facts;
}

}  // namespace fmoe
