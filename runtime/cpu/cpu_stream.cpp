#include "runtime/cpu/cpu_stream.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <cwchar>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/cpu/emulator.hpp"
#include "runtime/signals.hpp"

namespace fmoe::cpu {
namespace {

using Node = std::function<void()>;

struct Capture {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<void>> resources;
};

void perform(const SignalOperation& operation) {
  if (operation.kind == SignalOperation::Kind::write) {
    write_signal(*operation.signal, operation.value);
  } else {
    wait_for_signal(*operation.signal, operation.value);
  }
}

void copy_bytes(void* destination, const void* source, size_t bytes) {
  if (bytes > 0) std::memcpy(destination, source, bytes);
}

class CpuStream final : public Stream {
 public:
  CpuStream(int wave, int rdna_generation)
      : m_emulator(wave, rdna_generation), m_thread([this](const std::stop_token& stop) { serve(stop); }) {}

  void launch(const Launch& launch) override {
    add([this, launch, arguments = std::vector(launch.arguments.begin(), launch.arguments.end())] {
      const auto& kernel = *static_cast<const LoadedKernel*>(launch.kernel);
      Launch own = launch;
      own.arguments = arguments;
      m_emulator.run(*kernel.code, own, kernel.planted_fault);
    });
  }

  void copy(void* destination, const void* source, size_t bytes) override {
    add([=] { copy_bytes(destination, source, bytes); });
  }
  void signal(const SignalOperation& operation) override {
    add([=] { perform(operation); });
  }
  void call_host(void (*function)(void*), void* argument) override {
    add([=] { function(argument); });
  }

  void begin_capture() override { m_capture.emplace(); }
  std::unique_ptr<Graph> end_capture() override;
  bool is_capturing() const override { return m_capture.has_value(); }

  // Reads the parameters at each replay, as the least forgiving runtime does.
  void add_signal_node(SignalNode& node) override {
    capture().nodes.emplace_back([&node] { perform(node.operation); });
  }
  void keep_alive(std::shared_ptr<void> resource) override {
    capture().resources.push_back(std::move(resource));
  }

  void synchronize() override {
    if (m_capture) throw DeviceError("a capturing stream cannot be synchronised");
    drain();
    if (m_error) std::rethrow_exception(std::exchange(m_error, nullptr));
  }

  void upload(void* device, const void* host, size_t bytes) override {
    synchronize();
    copy_bytes(device, host, bytes);
  }
  void download(void* host, const void* device, size_t bytes) override { upload(host, device, bytes); }

  void fill(void* device, uint32_t word, size_t words) override {
    synchronize();
    // Several times as fast as the loop that -O2 makes of std::fill.
    static_assert(sizeof(wchar_t) == sizeof word);
    std::wmemset(static_cast<wchar_t*>(device), static_cast<wchar_t>(word), words);
  }

  void* native_handle() override { return nullptr; }

  void enqueue(Node node) {
    const std::lock_guard lock(m_mutex);
    m_queue.push_back(std::move(node));
    m_changed.notify_all();
  }

  void drain() {
    std::unique_lock lock(m_mutex);
    m_changed.wait(lock, [&] { return m_queue.empty(); });
  }

 private:
  Capture& capture() {
    if (!m_capture) throw DeviceError("the stream is not capturing");
    return *m_capture;
  }

  void add(Node node) { m_capture ? m_capture->nodes.push_back(std::move(node)) : enqueue(std::move(node)); }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(m_mutex);
    while (m_changed.wait(lock, stop, [&] { return !m_queue.empty(); })) {
      const Node& node = m_queue.front();
      lock.unlock();
      try {
        if (!m_error) node();
      } catch (...) {
        m_error = std::current_exception();
      }
      lock.lock();
      m_queue.pop_front();
      if (m_queue.empty()) m_changed.notify_all();
    }
  }

  Emulator m_emulator;
  std::optional<Capture> m_capture;
  std::mutex m_mutex;
  std::condition_variable_any m_changed;
  std::deque<Node> m_queue;    // The front stays queued while it runs.
  std::exception_ptr m_error;  // Belongs to the stream's thread while the queue has work.
  std::jthread m_thread;
};

class CpuGraph final : public Graph {
 public:
  CpuGraph(CpuStream& stream, Capture capture) : m_stream(stream), m_capture(std::move(capture)) {}
  ~CpuGraph() override { m_stream.drain(); }

  void replay() override {
    m_stream.enqueue([this] {
      for (const Node& node : m_capture.nodes) node();
    });
  }
  size_t node_count() const override { return m_capture.nodes.size(); }

 private:
  CpuStream& m_stream;
  Capture m_capture;
};

std::unique_ptr<Graph> CpuStream::end_capture() {
  auto graph = std::make_unique<CpuGraph>(*this, std::move(capture()));
  m_capture.reset();
  return graph;
}

}  // namespace

std::unique_ptr<Stream> create_stream(int wave, int rdna_generation) {
  return std::make_unique<CpuStream>(wave, rdna_generation);
}

}  // namespace fmoe::cpu
