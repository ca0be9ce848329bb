#include "harness/ggml/block_session.hpp"

#include <cmath>

#include <fmt/format.h>

#include "core/text.hpp"
#include "formats/codes.hpp"
#include "harness/worker/host_report.hpp"
#include "reference/bf16.hpp"
#include "spec/ggml_backends.hpp"
#include "spec/ggml_types.hpp"

namespace fmoe::ggml {
namespace {

constexpr int kDefaultBatch = 512;  // Of llama.cpp's --ubatch-size, and of ollama's num_batch.
constexpr const char* kRepacking = "cpu";
constexpr const char* kNotRepacking = "cpu_no_repack";
constexpr int kAllocationFailed = -2;

// ggml's CUDA and HIP back ends capture a graph that is run again unchanged, at the latest in its second run.
constexpr int kRunsBeforeReplay = 2;
// Older releases capture an MoE block at one token alone, and newer ones wherever it does not synchronise.
constexpr std::array kRepeatedSizes = {1, 2, 3, 4, 8, 16, 32, 128};

// The Vulkan loader finds its drivers in these, and a new one can give ggml a GPU that it did not have.
constexpr std::array kVulkanDriverFolders = {"/etc/vulkan/icd.d", "/usr/share/vulkan/icd.d",
                                             "/usr/local/share/vulkan/icd.d"};

// The coarsest type that ggml may give a projection's inputs, at any size of batch.
InputType coarsest_inputs(const GgmlBlock& block, bool multiplies_in_fp4) {
  InputType coarsest = InputType::none;
  for (const auto& [name, weight] : block.weights) {
    const GgmlType& type = *find_ggml_type(weight.type);
    if (type.name == "MXFP4" && multiplies_in_fp4) return InputType::fp4;
    if (type.is_quantised()) coarsest = InputType::int8;
  }
  return coarsest;
}

}  // namespace

BlockSession::BlockSession(const GgmlInstallation& installation, const std::optional<GgmlGpu>& gpu)
    : m_installation(installation),
      m_devices(find_devices(m_api, installation, gpu ? gpu->plugin : "")),
      m_placement{.cpu = m_devices.cpu},
      m_family(gpu ? gpu->family : "cpu") {
  if (gpu) {
    const auto found = std::ranges::find(m_devices.gpus, gpu->name, m_api.dev_name);
    if (found == m_devices.gpus.end()) throw Undrivable("its ggml no longer lists " + gpu->name);
    m_used.push_back(m_placement.gpu = *found);
  }
  m_used.insert(m_used.end(), m_devices.accelerators.begin(), m_devices.accelerators.end());
  m_used.push_back(m_devices.cpu);
}

void BlockSession::offer_backends() {
  // ollama's has the function, and it returns null.
  const char* version = m_api.version != nullptr ? m_api.version() : nullptr;
  built = {.version = version != nullptr ? fmt::format("ggml {}", version) : "",
           .backends = m_placement.gpu != nullptr ? ggml_gpu_backends(m_family)
                                                  : std::vector<std::string>{kRepacking},
           .max_tokens = kDefaultBatch,
           .pads_batches = false};
  if (m_placement.gpu == nullptr && m_installation.takes_options) built.backends.emplace_back(kNotRepacking);
}

// Anew for each block: a back end that had to capture too often gives up graphs for good.
void BlockSession::start_backends() {
  m_backends.clear();
  std::vector<Backend*> backends;
  std::vector<BufferType*> kinds;
  for (Device* device : m_used) {
    backends.push_back(m_backends.emplace_back(m_api.dev_init(device, nullptr), m_api.backend_free).get());
    if (backends.back() == nullptr)
      throw Undrivable(fmt::format("ggml cannot start {}", m_api.dev_name(device)));
    kinds.push_back(m_api.dev_buffer_type(device));
  }
  // Beside a GPU, llama.cpp has the CPU compute in pinned memory.
  if (BufferType* pinned = m_placement.gpu != nullptr ? m_api.dev_host_buffer_type(m_placement.gpu) : nullptr)
    kinds.back() = pinned;
  m_scheduler.reset(m_api.sched_new(backends.data(), kinds.data(), static_cast<int>(backends.size()),
                                    kMostNodes, false, m_settings.offloads));
}

void BlockSession::load(const Message& request) {
  m_scheduler.reset();
  m_weights.reset();
  offer_backends();
  const std::string wanted = request.header.at("backend");
  if (!wanted.empty() && !contains(built.backends, wanted))
    throw Refused("on this device it has only " + join(built.backends, ", "));
  m_settings = read_settings(request.header.at("arguments"));
  built.backend = wanted.empty() ? built.backends.front() : wanted;
  // Beside a GPU, llama.cpp leaves the CPU's weights as they are, so that the GPU can borrow them.
  m_placement.repacks = built.backend == kRepacking;
  m_placement.on_cpu = request.header.value("on_cpu", OnCpu::nothing);
  const fs::path checkpoint = request.header.at("folder").get<std::string>();
  m_block = read_json(checkpoint / "config.json");
  m_pool = request.blobs.at(0);
  start_backends();
  describe_kernels(m_weights.emplace(m_api, m_placement, m_block, checkpoint));
}

void BlockSession::describe_kernels(const Weights& weights) {
  Device* gpu = m_placement.gpu;
  built.kernel = library_name(m_api, m_devices.cpu);
  if (gpu != nullptr)
    built.kernel =
        fmt::format("{} on {}, and {}", library_name(m_api, gpu), m_api.dev_name(gpu), built.kernel);
  for (Device* device : m_devices.accelerators)
    built.kernel += fmt::format(" with {}", m_api.dev_name(device));
  if (const std::string displaced = weights.displaced(); !displaced.empty()) built.kernel += "; " + displaced;
  built.inputs = coarsest_inputs(m_block, gpu != nullptr && has_feature(m_api, gpu, "BLACKWELL_NATIVE_FP4"));
  if (matches_any({"cuda", "hip"}, m_family) && !glob_match("*_no_graphs*", built.backend))
    built.capture_sizes.assign(kRepeatedSizes.begin(), kRepeatedSizes.end());
}

Buffer BlockSession::forward(std::span<const int32_t> rows, Mode mode) {
  const BlockGraph graph = prepare(rows.size());
  for (int run = 1; mode == Mode::replay && run <= kRunsBeforeReplay; ++run) {
    // With other tokens, so that a replay which keeps anything of its capture is wrong.
    std::vector<int32_t> others(rows.begin(), rows.end());
    for (int32_t& row : others) row += row < kRunsBeforeReplay ? run : -run;
    write_inputs(graph, others);
    compute(graph);
  }
  write_inputs(graph, rows);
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

double BlockSession::seconds(std::span<const int32_t> rows, size_t tokens) {
  const BlockGraph graph = prepare(tokens);
  std::vector<double> times;
  for (; rows.size() >= tokens; rows = rows.subspan(tokens)) {
    write_inputs(graph, rows.first(tokens));
    const Clock::time_point start = Clock::now();
    compute(graph);
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

Footprint BlockSession::footprint() const {
  Footprint used = loaded_libraries();
  used.files.insert(m_installation.path);
  used.folders.insert(m_installation.plugin_folder + "/*.so");
  used.folders.insert(kVulkanDriverFolders.begin(), kVulkanDriverFolders.end());
  for (const std::string& name : deciding_variables()) used.variables.insert(name);
  return used;
}

BlockGraph BlockSession::prepare(size_t tokens) {
  if (!m_weights) throw std::logic_error("no block is loaded");
  for (size_t i = 0; i < m_used.size(); ++i) {
    void (*set_threads)(Backend*, int) = extension_of(m_api, m_used[i], "ggml_backend_set_n_threads");
    if (set_threads != nullptr)
      set_threads(m_backends[i].get(), tokens == 1 ? m_settings.threads : m_settings.batch_threads);
  }
  m_api.sched_reset(m_scheduler.get());
  if (m_api.sched_set_batch_size != nullptr)
    m_api.sched_set_batch_size(m_scheduler.get(), static_cast<int>(tokens));
  BlockGraph graph = build_block_graph(m_api, m_block, *m_weights, static_cast<int64_t>(tokens));
  // In a model the next layer's work draws the block's last sums to the GPU, wherever its experts are.
  if (m_placement.gpu != nullptr && m_placement.on_cpu != OnCpu::block)
    m_api.sched_set_tensor_backend(m_scheduler.get(), graph.y, m_backends.front().get());
  if (!m_api.sched_alloc_graph(m_scheduler.get(), graph.graph)) throw std::bad_alloc();
  return graph;
}

void BlockSession::write_inputs(const BlockGraph& graph, std::span<const int32_t> rows) {
  const size_t hidden = m_block.hidden;
  std::vector<float> x(rows.size() * hidden);
  for (size_t row = 0; row < rows.size(); ++row)
    std::ranges::transform(m_pool.as<uint16_t>().subspan(rows[row] * hidden, hidden), &x[row * hidden],
                           reference::decode_bf16);
  m_api.tensor_set(graph.x, x.data(), 0, x.size() * sizeof(float));
}

void BlockSession::compute(const BlockGraph& graph) {
  int status = 0;
  try {
    status = m_api.sched_graph_compute(m_scheduler.get(), graph.graph);
  } catch (const std::runtime_error& error) {
    // The Vulkan back end lets its exceptions out, such as that for a lost device.
    if (matches_any({"*OutOf*Memory*"}, error.what())) throw std::bad_alloc();
    throw ComputeFailed(fmt::format("ggml threw {}", error.what()));
  }
  if (status == kAllocationFailed) throw std::bad_alloc();
  if (status != 0) throw ComputeFailed(fmt::format("ggml ended the graph with the status {}", status));
}

}  // namespace fmoe::ggml
