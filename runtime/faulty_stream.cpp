#include "runtime/faulty_stream.hpp"

#include <algorithm>
#include <functional>

namespace fmoe {
namespace {

// Tells its stream whether a graph is alive.
class WatchedGraph final : public Graph {
 public:
  WatchedGraph(std::unique_ptr<Graph> graph, bool& alive) : m_graph(std::move(graph)), m_alive(alive) {
    m_alive = true;
  }
  ~WatchedGraph() override { m_alive = false; }
  void replay() override { m_graph->replay(); }
  size_t node_count() const override { return m_graph->node_count(); }

 private:
  std::unique_ptr<Graph> m_graph;
  bool& m_alive;
};

class FaultyStream final : public Stream {
 public:
  FaultyStream(std::unique_ptr<Stream> stream, RuntimeFault fault)
      : m_stream(std::move(stream)), m_fault(fault) {}

  void launch(const Launch& launch) override {
    add([this, own = launch,
         arguments = std::vector(launch.arguments.begin(), launch.arguments.end())]() mutable {
      own.arguments = arguments;
      m_stream->launch(own);
    });
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    add([=, this] { m_stream->copy(destination, source, bytes); });
  }
  void signal(const SignalOperation& operation) override {
    add([=, this] { m_stream->signal(operation); });
  }
  void call_host(void (*function)(void*), void* argument) override {
    add([=, this] { m_stream->call_host(function, argument); });
  }
  void add_signal_node(SignalNode& node) override {
    add([this, &node] { m_stream->add_signal_node(node); });
  }
  void keep_alive(std::shared_ptr<void> resource) override { m_resources.push_back(std::move(resource)); }
  bool is_capturing() const override { return m_capturing; }

  void begin_capture() override {
    m_nodes.clear();
    m_capturing = true;
  }

  std::unique_ptr<Graph> end_capture() override {
    m_capturing = false;
    if (m_fault == RuntimeFault::replay_drops_node && !m_nodes.empty()) m_nodes.pop_back();
    if (m_fault == RuntimeFault::replay_reverses_nodes) std::ranges::reverse(m_nodes);
    if (m_fault == RuntimeFault::replay_does_nothing) m_nodes.clear();
    m_stream->begin_capture();
    for (const Node& node : m_nodes) node();
    for (const auto& resource : m_resources) m_stream->keep_alive(resource);
    m_resources.clear();
    return std::make_unique<WatchedGraph>(m_stream->end_capture(), m_graph_alive);
  }

  void upload(void* device, const void* host, size_t bytes) override {
    if (m_fault != RuntimeFault::replay_stale_input || !m_graph_alive) m_stream->upload(device, host, bytes);
  }

  void synchronize() override { m_stream->synchronize(); }
  void download(void* host, const void* device, size_t bytes) override {
    m_stream->download(host, device, bytes);
  }
  void fill(void* device, uint32_t word, size_t words) override { m_stream->fill(device, word, words); }
  void* native_handle() override { return m_stream->native_handle(); }

 private:
  using Node = std::function<void()>;

  // A capture reaches the real stream only when it ends.
  void add(Node node) { m_capturing ? m_nodes.push_back(std::move(node)) : node(); }

  std::unique_ptr<Stream> m_stream;
  RuntimeFault m_fault;
  std::vector<Node> m_nodes;
  std::vector<std::shared_ptr<void>> m_resources;
  bool m_capturing = false;
  bool m_graph_alive = false;
};

}  // namespace

std::unique_ptr<Stream> plant_fault(std::unique_ptr<Stream> stream, RuntimeFault fault) {
  if (fault == RuntimeFault::none) return stream;
  return std::make_unique<FaultyStream>(std::move(stream), fault);
}

}  // namespace fmoe
