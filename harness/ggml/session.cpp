#include "harness/ggml/session.hpp"

#include <sys/prctl.h>

#include <cmath>

#include <fmt/format.h>

#include "core/text.hpp"
#include "formats/codes.hpp"
#include "harness/ggml/block_graph.hpp"
#include "harness/ggml/devices.hpp"
#include "harness/ggml/settings.hpp"
#include "harness/layer_worker.hpp"
#include "harness/worker/host_report.hpp"
#include "reference/bf16.hpp"

namespace fmoe::ggml {
namespace {

constexpr int kDefaultBatch = 512;  // Of llama.cpp's --ubatch-size, and of ollama's num_batch.
constexpr const char* kRepacking = "cpu";
constexpr const char* kNotRepacking = "cpu_no_repack";
constexpr int kAllocationFailed = -2;

// The engine does not offer that back end.
struct Refused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// ggml reported that it could not compute the block.
struct ComputeFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class BlockSession {
 public:
  // The installation's libraries must have been loaded.
  explicit BlockSession(const GgmlInstallation& installation)
      : m_installation(installation), m_devices(find_devices(m_api, installation)) {
    // The scheduler prefers the earlier ones.
    m_used = m_devices.accelerators;
    m_used.push_back(m_devices.cpu);
    for (Device* device : m_used) {
      m_backends.push_back(m_api.dev_init(device, nullptr));
      if (m_backends.back() == nullptr)
        throw Undrivable(fmt::format("ggml cannot start {}", m_api.dev_name(device)));
    }
  }

  void load(const Message& request) {
    m_scheduler.reset();
    m_weights.reset();
    built = {
        .version = version(), .backends = {kRepacking}, .max_tokens = kDefaultBatch, .pads_batches = false};
    if (m_installation.takes_options) built.backends.emplace_back(kNotRepacking);
    const std::string wanted = request.header.at("backend");
    if (!wanted.empty() && !contains(built.backends, wanted))
      throw Refused("this release drives it only on " + join(built.backends, " or "));
    m_settings = read_settings(request.header.at("arguments"));
    if (!m_devices.gpus.empty() && !m_settings.spurns_gpus) {
      throw Undrivable(
          fmt::format("it would use {}, and only ggml's CPU back end is driven; with --device none in "
                      "its command it stays there",
                      join(m_devices.gpus, " and ")));
    }
    built.backend = wanted.empty() ? kRepacking : wanted;
    const fs::path checkpoint = request.header.at("folder").get<std::string>();
    m_block = read_json(checkpoint / "config.json");
    m_weights.emplace(m_api, m_devices.cpu, m_block, checkpoint, built.backend == kRepacking);
    m_pool = request.blobs.at(0);
    m_scheduler.reset(m_api.sched_new(m_backends.data(), nullptr, static_cast<int>(m_backends.size()),
                                      kMostNodes, false, true));
    describe_kernels(*m_weights);
  }

  // In bf16, as the pool is.
  Buffer forward(std::span<const int32_t> rows) {
    const BlockGraph graph = prepare(rows);
    compute(graph);
    std::vector<float> y(rows.size() * m_block.hidden);
    m_api.tensor_get(graph.y, y.data(), 0, y.size() * sizeof(float));
    Buffer output(y.size() * sizeof(uint16_t));
    std::ranges::transform(y, output.as<uint16_t>().begin(), [](float value) {
      // Rounding could carry a NaN's bits over into a zero.
      return std::isnan(value) ? cut_to_bf16(NAN) : reference::encode_bf16(value);
    });
    return output;
  }

  // The median over the batches, which follow one another in `rows`.
  double seconds(std::span<const int32_t> rows, size_t tokens) {
    std::vector<double> times;
    for (; rows.size() >= tokens; rows = rows.subspan(tokens)) {
      const BlockGraph graph = prepare(rows.first(tokens));
      const Clock::time_point start = Clock::now();
      compute(graph);
      times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
    std::ranges::sort(times);
    return times.at(times.size() / 2);
  }

  Footprint footprint() const {
    Footprint used = loaded_libraries();
    used.files.insert(m_installation.path);
    used.folders.insert(m_installation.plugin_folder + "/*.so");
    for (const std::string& name : deciding_variables()) used.variables.insert(name);
    return used;
  }

  BuiltLayer built;

 private:
  std::string version() const {
    // ollama's has the function, and it returns null.
    const char* number = m_api.version != nullptr ? m_api.version() : nullptr;
    return number != nullptr ? fmt::format("ggml {}", number) : "";
  }

  void describe_kernels(const Weights& weights) {
    built.kernel = cpu_library_name(m_api, m_devices.cpu);
    for (Device* device : m_devices.accelerators)
      built.kernel += fmt::format(" with {}", m_api.dev_name(device));
    if (const std::string repacked = weights.repacked(); !repacked.empty()) built.kernel += "; " + repacked;
  }

  BlockGraph prepare(std::span<const int32_t> rows) {
    if (!m_weights) throw std::logic_error("no block is loaded");
    for (size_t i = 0; i < m_used.size(); ++i) {
      void (*set_threads)(Backend*, int) = extension_of(m_api, m_used[i], "ggml_backend_set_n_threads");
      if (set_threads != nullptr)
        set_threads(m_backends[i], rows.size() == 1 ? m_settings.threads : m_settings.batch_threads);
    }
    m_api.sched_reset(m_scheduler.get());
    BlockGraph graph = build_block_graph(m_api, m_block, *m_weights, std::ssize(rows));
    if (!m_api.sched_alloc_graph(m_scheduler.get(), graph.graph)) throw std::bad_alloc();
    const size_t hidden = m_block.hidden;
    std::vector<float> x(rows.size() * hidden);
    for (size_t row = 0; row < rows.size(); ++row)
      std::ranges::transform(m_pool.as<uint16_t>().subspan(rows[row] * hidden, hidden), &x[row * hidden],
                             reference::decode_bf16);
    m_api.tensor_set(graph.x, x.data(), 0, x.size() * sizeof(float));
    return graph;
  }

  void compute(const BlockGraph& graph) {
    const int status = m_api.sched_graph_compute(m_scheduler.get(), graph.graph);
    if (status == kAllocationFailed) throw std::bad_alloc();
    if (status != 0) throw ComputeFailed(fmt::format("ggml ended the graph with the status {}", status));
  }

  GgmlInstallation m_installation;
  Api m_api;
  Devices m_devices;
  std::vector<Device*> m_used;
  std::vector<Backend*> m_backends;  // One for each of those. They last as long as the process.
  Settings m_settings;
  GgmlBlock m_block;
  Buffer m_pool;
  std::optional<Weights> m_weights;
  std::unique_ptr<Scheduler, void (*)(Scheduler*)> m_scheduler{nullptr, m_api.sched_free};
};

Message answer_request(const Message& request, std::unique_ptr<BlockSession>& session) {
  Message reply{{{"status", Status::pass}}};
  const std::string verb = request.header.at("do");
  if (verb == "open_layer") {
    const GgmlInstallation installation = request.header.at("ggml");
    load_libraries(installation);
    session = std::make_unique<BlockSession>(installation);
  } else if (verb == "load") {
    session->load(request);
  } else if (verb == "forward") {
    reply.blobs = {session->forward(request.blobs.at(0).as<int32_t>())};
  } else if (verb == "time") {
    reply.header["seconds"] =
        session->seconds(request.blobs.at(0).as<int32_t>(), request.header.at("tokens"));
  } else {
    throw std::logic_error("unknown request " + verb);
  }
  return reply;
}

// A kernel's fault shows as a wrong value, a bad status or the end of this process. Nothing else blames one.
Message answer_or_skip(const Message& request, std::unique_ptr<BlockSession>& session) {
  try {
    return answer_request(request, session);
  } catch (const Refused& refused) {
    return {{{"status", Status::skip}, {"detail", refused.what()}, {"refused", true}}};
  } catch (const ComputeFailed& failure) {
    return {{{"status", Status::fail}, {"detail", failure.what()}}};
  } catch (const std::bad_alloc&) {
    return {{{"status", Status::skip}, {"detail", "the host is out of memory"}}};
  } catch (const std::exception& error) {
    return {{{"status", Status::skip}, {"detail", error.what()}}};
  }
}

}  // namespace
}  // namespace fmoe::ggml

namespace fmoe {

// Without the variable, ggml starts a debugger on itself before it aborts.
Command ggml_worker_command() {
  return {{"/proc/self/exe", std::string(kGgmlWorkerFlag)}, {{"GGML_NO_BACKTRACE", "1"}}};
}

int serve_as_ggml_worker() {
  prctl(PR_SET_NAME, "fmoe-doctor");
  explain_crashes_for_lack_of_memory();
  Channel channel(kWorkerDescriptor);
  std::unique_ptr<ggml::BlockSession> session;
  try {
    while (true) {
      Message reply = ggml::answer_or_skip(channel.receive(), session);
      if (session) {
        reply.header["built"] = session->built;
        reply.header["footprint"] = session->footprint();
      }
      channel.send(reply);
    }
  } catch (const ChannelClosed&) {
    return 0;
  }
}

}  // namespace fmoe
