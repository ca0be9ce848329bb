#include "harness/layer_worker.hpp"

#include "harness/ggml/session.hpp"
#include "harness/obstacles.hpp"
#include "python/embedded_worker.hpp"
#include "spec/engine.hpp"

namespace fmoe {

FMOE_DEFINE_GROWING_JSON(BuiltLayer, version, backend, kernel, backends, inputs, unloaded, max_tokens,
                         most_tokens_in_memory, capture_sizes, compiles, pads_batches)

namespace {

std::vector<std::string> declared_variables(const std::string& name) {
  const auto engine = std::ranges::find(engines(), name, &Engine::name);
  return engine == engines().end() ? std::vector<std::string>{} : engine->variables;
}

}  // namespace

Json LayerWorker::opening_request() const {
  if (m_ggml) return {{"do", "open_layer"}, {"ggml", *m_ggml}};
  return {{"do", "open_layer"},
          {"engine", m_engine},
          {"variables", declared_variables(m_engine)},
          {"device", m_target.request},
          {"modules", python_worker_modules()},
          {"cache", m_target.request.cache_directory}};
}

LayerReply LayerWorker::ask(const Message& message, double seconds) {
  LayerReply reply;
  try {
    if (!m_process)
      m_process = start_worker(m_ggml ? ggml_worker_command() : engine_worker_command(m_python));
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
  built = {};
  if (!m_process) {
    const LayerReply opened = ask({opening_request()}, kStartSeconds);
    if (opened.status != Status::pass) {
      stop();
      return {.detail = m_engine + " could not be started: " + opened.detail};
    }
    m_has_started = true;
  }
  Json header = request;
  header["do"] = "load";
  return ask({header, {pool}}, kStartSeconds);
}

LayerReply LayerWorker::capture(const std::vector<int>& sizes) {
  return ask({{{"do", "capture"}, {"sizes", sizes}}}, kStartSeconds);
}

LayerReply LayerWorker::call(const LayerCall& call, const std::vector<int32_t>& rows, double seconds) {
  return ask({{{"do", "forward"}, {"mode", call.mode}, {"compiled", call.compiled}}, {Buffer::of(rows)}},
             seconds);
}

LayerReply LayerWorker::time(const LayerCall& call, const std::vector<int32_t>& batches, double seconds) {
  return ask({{{"do", "time"}, {"mode", call.mode}, {"tokens", call.tokens}}, {Buffer::of(batches)}},
             seconds);
}

}  // namespace fmoe
