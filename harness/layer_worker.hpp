#pragma once

#include "core/process.hpp"
#include "harness/first_runs.hpp"
#include "harness/targets.hpp"
#include "spec/footprint.hpp"
#include "suites/layer/envelope.hpp"

namespace fmoe {

// What a worker read back from the engine. python/fmoe_worker/layer/block.py describes the fields.
struct BuiltLayer {
  std::string version;
  std::string backend;
  std::string kernel;
  std::vector<std::string> backends;
  InputType inputs = InputType::none;
  std::vector<std::string> unloaded;
  int max_tokens = 0;
  int most_tokens_in_memory = 0;
  std::vector<int> capture_sizes;
  bool compiles = false;
  int most_decoded = 0;
  bool loads_once = false;
  std::string backend_option;
  bool pads_batches = true;  // Otherwise no row that it is given is ever NaN.
};

FMOE_DECLARE_JSON(BuiltLayer);

struct LayerReply {
  Status status = Status::skip;  // A skip is no fault of a kernel's.
  std::string detail;
  bool refused = false;  // The engine does not offer that back end here.
  Buffer output;
  double seconds = 0;  // Of one timed call.
};

// An engine's worker on one device: Python's, or ggml's for an engine that runs on that. It starts at the
// first request, and again after it was lost.
class LayerWorker {
 public:
  LayerWorker(const Target& target, std::string python, std::string engine,
              std::optional<GgmlInstallation> ggml = std::nullopt)
      : m_target(target), m_python(std::move(python)), m_engine(std::move(engine)), m_ggml(std::move(ggml)) {}

  // Imports a Python engine now, so that the caller can draw the weights meanwhile. `load` tells of a
  // failure.
  void start_early();
  // With the workers of the other devices.
  void share_compiles(FirstRuns& first_runs) { m_first_runs = &first_runs; }

  LayerReply load(const Json& request, const Buffer& pool);
  LayerReply capture(const std::vector<int>& sizes);
  LayerReply call(const LayerCall& call, const std::vector<int32_t>& rows, double seconds);
  // `batches` holds several of the call's size, one after another, which take turns.
  LayerReply time(const LayerCall& call, const std::vector<int32_t>& batches, double seconds);
  // Any request of fmoe_worker/layer/session.py.
  LayerReply ask(const Message& message, double seconds);

  // False once the worker, and so the loaded layer, is gone.
  bool is_running() const { return m_process != nullptr; }
  bool has_started() const { return m_has_started; }
  void stop() { m_process.reset(); }

  BuiltLayer built;
  std::vector<int> tuned_sizes;
  Footprint footprint;
  bool wedged = false;

 private:
  // Returns why it could not be started.
  std::optional<std::string> start();
  LayerReply exchange(const Message& message, double seconds);
  Json opening_request() const;
  Command command() const;

  const Target& m_target;
  std::string m_python;
  std::string m_engine;
  std::optional<GgmlInstallation> m_ggml;
  Variables m_switches;  // That ggml's worker is started with.
  std::set<unsigned> m_called_octaves;
  std::unique_ptr<WorkerProcess> m_process;
  std::optional<std::string> m_early_failure;
  FirstRuns* m_first_runs = nullptr;
  std::string m_loaded;  // The last request to load.
  bool m_has_started = false;
  bool m_has_decoded = false;
};

}  // namespace fmoe
