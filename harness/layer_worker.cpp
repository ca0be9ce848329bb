#include "harness/layer_worker.hpp"

#include <bit>

#include "core/hash.hpp"
#include "harness/ggml/session.hpp"
#include "harness/obstacles.hpp"
#include "python/embedded_worker.hpp"
#include "spec/engine.hpp"
#include "spec/ggml_backends.hpp"

namespace fmoe {

FMOE_DEFINE_GROWING_JSON(BuiltLayer, version, backend, kernel, backends, inputs, unloaded, max_tokens,
                         most_tokens_in_memory, capture_sizes, compiles, most_decoded, loads_once,
                         backend_option, pads_batches)

namespace {

std::vector<std::string> declared_variables(const std::string& name) {
  const auto engine = std::ranges::find(engines(), name, &Engine::name);
  return engine == engines().end() ? std::vector<std::string>{} : engine->variables;
}

}  // namespace

Json LayerWorker::opening_request() const {
  if (m_ggml && m_target.ggml) return {{"do", "open_layer"}, {"ggml", *m_ggml}, {"gpu", *m_target.ggml}};
  if (m_ggml) return {{"do", "open_layer"}, {"ggml", *m_ggml}};
  return {{"do", "open_layer"},
          {"engine", m_engine},
          {"variables", declared_variables(m_engine)},
          {"device", m_target.request},
          {"modules", python_worker_modules()},
          {"cache", m_target.request.cache_directory}};
}

Command LayerWorker::command() const {
  if (!m_ggml) return engine_worker_command(m_python);
  return ggml_worker_command(*m_ggml, m_target.ggml ? m_target.ggml->plugin : "", m_switches);
}

std::optional<std::string> LayerWorker::start() {
  const LayerReply opened = exchange({opening_request()}, kStartSeconds);
  if (opened.status != Status::pass) {
    stop();
    return m_engine + " could not be started: " + opened.detail;
  }
  m_has_started = true;
  return std::nullopt;
}

void LayerWorker::start_early() {
  // ggml's worker starts at once, and with switches that depend on the back end.
  if (!m_ggml) m_early_failure = start();
}

LayerReply LayerWorker::ask(const Message& message, double seconds) {
  std::promise<void> lead;
  if (m_first_runs != nullptr) {
    const size_t batch = message.blobs.empty() ? 0 : message.blobs.front().size();
    lead = m_first_runs->lead_or_follow(m_loaded + dump_json(message.header) + std::to_string(batch));
  }
  return exchange(message, seconds);
}

LayerReply LayerWorker::exchange(const Message& message, double seconds) {
  LayerReply reply;
  try {
    if (!m_process) m_process = start_worker(command());
    Deadline deadline = deadline_in(seconds);
    const auto [header, blobs] = ask_worker(*m_process, message, deadline, &footprint);
    reply = {header.at("status"), header.value("detail", ""), header.value("refused", false),
             blobs.empty() ? Buffer() : blobs.front(), header.value("seconds", 0.0)};
    if (header.contains("built")) built = header["built"];
    tuned_sizes = header.value("tuned_sizes", tuned_sizes);
    if (reply.status != Status::crash) return reply;
  } catch (const Obstacle& obstacle) {
    reply.detail = obstacle.what();
  } catch (const WorkerLost& lost) {
    wedged = wedged || lost.survived_kill;
    // A processor can rightly take minutes over a long batch of a real layer.
    const bool is_slow = lost.timed_out && m_target.emulated();
    reply.status = is_slow ? Status::skip : (lost.timed_out ? Status::timeout : Status::crash);
    reply.detail = lost.what() + std::string(is_slow ? "; raise --timeout, or lower --max-tokens" : "");
  }
  stop();
  return reply;
}

LayerReply LayerWorker::load(const Json& request, const Buffer& pool) {
  if (std::exchange(built, {}).loads_once) stop();
  m_called_octaves.clear();
  m_has_decoded = false;
  const Variables switches = m_ggml ? ggml_switches_for(request.at("backend")) : Variables{};
  if (std::exchange(m_switches, switches) != switches) stop();
  std::optional<std::string> failure = std::exchange(m_early_failure, std::nullopt);
  if (!m_process && !failure) failure = start();
  if (failure) return {.detail = *failure};
  m_loaded = digest(dump_json(request));
  Json header = request;
  header["do"] = "load";
  return ask({header, {pool}}, kStartSeconds);
}

LayerReply LayerWorker::capture(const std::vector<int>& sizes) {
  return ask({{{"do", "capture"}, {"sizes", sizes}}}, kStartSeconds);
}

LayerReply LayerWorker::call(const LayerCall& call, const std::vector<int32_t>& rows, double seconds) {
  // The driver compiles ggml's PTX or shaders when a size first needs them, which can take minutes.
  if (m_target.ggml && m_called_octaves.insert(std::bit_ceil(static_cast<unsigned>(call.tokens))).second)
    seconds = std::max(seconds, kStartSeconds);
  // The first decoding step may build its kernels with nvcc.
  if (call.decoding && !std::exchange(m_has_decoded, true)) seconds = std::max(seconds, kStartSeconds);
  return ask(
      {{{"do", "forward"}, {"mode", call.mode}, {"compiled", call.compiled}, {"decoding", call.decoding}},
       {Buffer::of(rows)}},
      seconds);
}

LayerReply LayerWorker::time(const LayerCall& call, const std::vector<int32_t>& batches, double seconds) {
  return ask({{{"do", "time"}, {"mode", call.mode}, {"tokens", call.tokens}}, {Buffer::of(batches)}},
             seconds);
}

}  // namespace fmoe
