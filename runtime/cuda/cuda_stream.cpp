#include "runtime/cuda/cuda_stream.hpp"

#include <utility>

namespace fmoe::cuda {
namespace {

constexpr unsigned kNonBlockingStream = 1;
// The mode that torch captures in, so whatever breaks an engine's capture breaks ours.
constexpr int kGlobalCapture = 0;
constexpr LaunchAttribute kProgrammaticLaunch = {6, {1}};

using Resources = std::vector<std::shared_ptr<void>>;

class CudaGraph final : public Graph {
 public:
  CudaGraph(Handle graph, Handle stream, Resources resources)
      : m_stream(stream), m_resources(std::move(resources)) {
    driver().graph_nodes(graph, nullptr, &m_nodes);
    driver().graph_instantiate(&m_executable, graph, 0);
  }
  ~CudaGraph() override {
    if (!m_resources.empty()) driver().stream_synchronize.unchecked(m_stream);
    driver().executable_destroy.unchecked(m_executable);
  }

  void replay() override { driver().graph_launch(m_executable, m_stream); }
  size_t node_count() const override { return m_nodes; }

 private:
  Handle m_stream;
  Resources m_resources;
  Handle m_executable = nullptr;
  size_t m_nodes = 0;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(Handle context) : m_context(context) {
    driver().stream_create(&m_stream, kNonBlockingStream);
  }
  ~CudaStream() override { driver().stream_destroy.unchecked(m_stream); }

  void launch(const Launch& launch) override {
    const void* parameter = launch.arguments.data();
    const auto& kernel = *static_cast<const CudaKernel*>(launch.kernel);
    const auto blocks = static_cast<unsigned>(launch.blocks);
    const auto threads = static_cast<unsigned>(launch.threads);
    const auto shared_bytes = static_cast<unsigned>(launch.shared_bytes);
    if (launch.may_start_early && kernel.can_start_early) {
      const LaunchConfig config{{blocks, 1, 1}, {threads, 1, 1},      shared_bytes,
                                m_stream,       &kProgrammaticLaunch, 1};
      driver().launch_extended(&config, kernel.function, &parameter, nullptr);
    } else {
      driver().launch(kernel.function, blocks, 1, 1, threads, 1, 1, shared_bytes, m_stream, &parameter,
                      nullptr);
    }
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    if (bytes > 0) driver().copy(destination, source, bytes, m_stream);
  }

  void signal(const SignalOperation& operation) override {
    const auto& call =
        operation.kind == SignalOperation::Kind::write ? driver().write_value : driver().wait_value;
    call(m_stream, operation.signal, operation.value, 0);
  }

  void call_host(void (*function)(void*), void* argument) override {
    driver().call_host(m_stream, function, argument);
  }

  void begin_capture() override {
    driver().begin_capture(m_stream, kGlobalCapture);
    m_capturing = true;
  }

  std::unique_ptr<Graph> end_capture() override {
    m_capturing = false;
    Resources resources = std::exchange(m_resources, {});
    Handle graph = nullptr;
    driver().end_capture(m_stream, &graph);
    const std::shared_ptr<void> owner(graph, [](Handle handle) { driver().graph_destroy.unchecked(handle); });
    return std::make_unique<CudaGraph>(graph, m_stream, std::move(resources));
  }

  bool is_capturing() const override { return m_capturing; }

  void add_signal_node(SignalNode& node) override {
    constexpr uint64_t kWait64 = 4;
    constexpr uint64_t kWrite64 = 5;
    constexpr unsigned kReplaceDependencies = 1;
    const SignalOperation& operation = node.operation;
    node.native = {operation.kind == SignalOperation::Kind::write ? kWrite64 : kWait64,
                   reinterpret_cast<uint64_t>(operation.signal), operation.value};
    int status = 0;
    Handle graph = nullptr;
    const Handle* dependencies = nullptr;
    size_t count = 0;
    driver().capture_info(m_stream, &status, nullptr, &graph, &dependencies, &count);
    const BatchNodeParameters parameters{m_context, 1, node.native.data(), 0};
    Handle added = nullptr;
    driver().add_batch_node(&added, graph, dependencies, count, &parameters);
    driver().set_dependencies(m_stream, &added, 1, kReplaceDependencies);
  }

  void keep_alive(std::shared_ptr<void> resource) override { m_resources.push_back(std::move(resource)); }

  void synchronize() override { driver().stream_synchronize(m_stream); }

  void upload(void* device, const void* host, size_t bytes) override {
    if (bytes > 0) driver().upload(device, host, bytes, m_stream);
  }

  void download(void* host, const void* device, size_t bytes) override {
    if (bytes > 0) driver().download(host, device, bytes, m_stream);
    synchronize();
  }

  void fill(void* device, uint32_t word, size_t words) override {
    if (words > 0) driver().fill(device, word, words, m_stream);
  }

  void* native_handle() override { return m_stream; }

 private:
  Handle m_context;
  Handle m_stream = nullptr;
  bool m_capturing = false;
  Resources m_resources;
};

}  // namespace

std::unique_ptr<Stream> create_stream(Handle context) { return std::make_unique<CudaStream>(context); }

}  // namespace fmoe::cuda
