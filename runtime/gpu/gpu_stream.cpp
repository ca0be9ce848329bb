#include "runtime/gpu/gpu_stream.hpp"

#include <atomic>
#include <utility>

namespace fmoe::gpu {
namespace {

using Resources = std::vector<std::shared_ptr<void>>;

std::atomic<bool> has_many_threads = false;

class GpuGraph final : public Graph {
 public:
  GpuGraph(const Api& api, Handle graph, Handle stream, Resources resources)
      : m_api(api), m_stream(stream), m_resources(std::move(resources)) {
    m_api.graph_nodes(graph, nullptr, &m_nodes);
    m_api.graph_instantiate(&m_executable, graph, 0);
  }
  ~GpuGraph() override {
    if (!m_resources.empty()) m_api.stream_synchronize.unchecked(m_stream);
    m_api.executable_destroy.unchecked(m_executable);
  }

  void replay() override { m_api.graph_launch(m_executable, m_stream); }
  size_t node_count() const override { return m_nodes; }

 private:
  const Api& m_api;
  Handle m_stream;
  Resources m_resources;
  Handle m_executable = nullptr;
  size_t m_nodes = 0;
};

class GpuStream final : public Stream {
 public:
  explicit GpuStream(const Api& api) : m_api(api), m_stream(m_own) {
    m_api.stream_create(&m_own, kNonBlockingStream);
  }
  GpuStream(const Api& api, const Handle& borrowed) : m_api(api), m_stream(borrowed) {}
  ~GpuStream() override {
    if (&m_stream == &m_own) m_api.stream_destroy.unchecked(m_own);
  }

  void launch(const Launch& launch) override {
    m_api.allow_shared_memory(launch);
    if (launch.may_start_early && m_api.launch_early(launch, m_stream)) return;
    const void* parameter = launch.arguments.data();
    m_api.launch(static_cast<const LoadedKernel*>(launch.kernel)->function, launch.blocks, 1, 1,
                 launch.threads, 1, 1, static_cast<unsigned>(launch.shared_bytes), m_stream, &parameter,
                 nullptr);
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    if (bytes > 0) m_api.copy(destination, source, bytes, m_stream);
  }

  void signal(const SignalOperation& operation) override {
    if (operation.kind == SignalOperation::Kind::wait)
      return m_api.wait_value(m_stream, operation.signal, operation.value);
    m_api.write_value(m_stream, operation.signal, operation.value, 0);
  }

  void call_host(void (*function)(void*), void* argument) override {
    m_api.call_host(m_stream, function, argument);
  }

  void begin_capture() override {
    constexpr int kThreadLocalCapture = 1;
    m_api.begin_capture(m_stream, has_many_threads ? kThreadLocalCapture : kGlobalCapture);
    m_capturing = true;
  }

  std::unique_ptr<Graph> end_capture() override {
    m_capturing = false;
    Resources resources = std::exchange(m_resources, {});
    Handle graph = nullptr;
    m_api.end_capture(m_stream, &graph);
    const std::shared_ptr<void> owner(graph,
                                      [this](Handle handle) { m_api.graph_destroy.unchecked(handle); });
    return std::make_unique<GpuGraph>(m_api, graph, m_stream, std::move(resources));
  }

  bool is_capturing() const override { return m_capturing; }

  void add_signal_node(SignalNode& node) override {
    const SignalOperation& operation = node.operation;
    node.native = {operation.kind == SignalOperation::Kind::write ? kWrite64 : kWait64,
                   reinterpret_cast<uint64_t>(operation.signal), operation.value};
    int status = 0;
    Handle graph = nullptr;
    const Handle* dependencies = nullptr;
    size_t count = 0;
    m_api.capture_info(m_stream, &status, nullptr, &graph, &dependencies, &count);
    const BatchNodeParameters parameters{m_context, 1, node.native.data(), 0};
    Handle added = nullptr;
    m_api.add_batch_node(&added, graph, dependencies, count, &parameters);
    m_api.set_dependencies(m_stream, &added, 1, kReplaceDependencies);
  }

  void keep_alive(std::shared_ptr<void> resource) override { m_resources.push_back(std::move(resource)); }

  void synchronize() override { m_api.stream_synchronize(m_stream); }

  void upload(void* device, const void* host, size_t bytes) override {
    if (bytes > 0) m_api.upload(device, host, bytes, m_stream);
  }

  void download(void* host, const void* device, size_t bytes) override {
    if (bytes > 0) m_api.download(host, device, bytes, m_stream);
    synchronize();
  }

  void fill(void* device, uint32_t word, size_t words) override {
    if (words > 0) m_api.fill(device, word, words, m_stream);
  }

  void* native_handle() override { return m_stream; }

 private:
  const Api& m_api;
  Handle m_context = m_api.current_context();
  Handle m_own = nullptr;
  const Handle& m_stream;
  bool m_capturing = false;
  Resources m_resources;
};

}  // namespace

void drive_streams_from_many_threads() { has_many_threads = true; }
bool streams_have_many_threads() { return has_many_threads; }

std::unique_ptr<Stream> create_stream(const Api& api) { return std::make_unique<GpuStream>(api); }

std::unique_ptr<Stream> borrow_stream(const Api& api, const Handle& handle) {
  return std::make_unique<GpuStream>(api, handle);
}

}  // namespace fmoe::gpu
