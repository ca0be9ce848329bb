#include "runtime/cpu/cpu_device.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "core/hash.hpp"
#include "runtime/cpu/emulator.hpp"

namespace fmoe::cpu {
namespace {

struct LoadedKernel {
  const HostKernel* code;
  int planted_fault;
};

class CpuModule final : public Module {
 public:
  CpuModule(const Program& program, int wave, int planted_fault) {
    for (const HostKernel& code : wave == 64 ? program.wave64 : program.wave32) {
      m_kernels.push_back({&code, planted_fault});
    }
    std::string text = program.name;
    for (const EmbeddedFile& source : program.sources) text += source.text;
    m_origin = {.compiler = "host compiler " __VERSION__, .hash = digest(text)};
  }

  Kernel kernel(const std::string& name) override {
    for (const LoadedKernel& loaded : m_kernels) {
      if (loaded.code->name == name) return &loaded;
    }
    throw DeviceError("no kernel named " + name);
  }

  const CodeOrigin& origin() const override { return m_origin; }

 private:
  std::vector<LoadedKernel> m_kernels;
  CodeOrigin m_origin;
};

struct Node {
  Launch launch;
  std::vector<std::byte> arguments;
};

class CpuStream final : public Stream {
 public:
  explicit CpuStream(int wave)
      : m_emulator(wave), m_thread([this](const std::stop_token& stop) { serve(stop); }) {}

  void launch(const Launch& launch) override {
    Node node{launch, {launch.arguments.begin(), launch.arguments.end()}};
    if (m_captured) {
      m_captured->push_back(std::move(node));
    } else {
      enqueue({node});
    }
  }

  void begin_capture() override { m_captured.emplace(); }
  std::unique_ptr<Graph> end_capture() override;

  void synchronize() override {
    if (m_captured) throw DeviceError("a capturing stream cannot be synchronised");
    std::unique_lock lock(m_mutex);
    m_changed.wait(lock, [&] { return m_queue.empty(); });
    if (m_error) std::rethrow_exception(std::exchange(m_error, nullptr));
  }

  void upload(void* device, const void* host, size_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) override { copy(host, device, bytes); }

  void fill(void* device, uint32_t word, size_t words) override {
    synchronize();
    std::fill_n(static_cast<uint32_t*>(device), words, word);
  }

  void* native_handle() override { return nullptr; }

  void enqueue(const std::vector<Node>& nodes) {
    const std::lock_guard lock(m_mutex);
    m_queue.insert(m_queue.end(), nodes.begin(), nodes.end());
    m_changed.notify_all();
  }

 private:
  void copy(void* destination, const void* source, size_t bytes) {
    synchronize();
    if (bytes > 0) std::memcpy(destination, source, bytes);
  }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(m_mutex);
    while (m_changed.wait(lock, stop, [&] { return !m_queue.empty(); })) {
      Node& node = m_queue.front();
      if (!m_error) {
        lock.unlock();
        const std::exception_ptr error = execute(node);
        lock.lock();
        m_error = error;
      }
      m_queue.pop_front();
      if (m_queue.empty()) m_changed.notify_all();
    }
  }

  std::exception_ptr execute(Node& node) {
    try {
      const auto& kernel = *static_cast<const LoadedKernel*>(node.launch.kernel);
      node.launch.arguments = node.arguments;
      m_emulator.run(*kernel.code, node.launch, kernel.planted_fault);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  Emulator m_emulator;
  std::optional<std::vector<Node>> m_captured;
  std::mutex m_mutex;
  std::condition_variable_any m_changed;
  std::deque<Node> m_queue;  // The front stays queued while it runs.
  std::exception_ptr m_error;
  std::jthread m_thread;
};

class CpuGraph final : public Graph {
 public:
  CpuGraph(CpuStream& stream, std::vector<Node> nodes) : m_stream(stream), m_nodes(std::move(nodes)) {}
  void replay() override { m_stream.enqueue(m_nodes); }

 private:
  CpuStream& m_stream;
  std::vector<Node> m_nodes;
};

std::unique_ptr<Graph> CpuStream::end_capture() {
  if (!m_captured) throw DeviceError("the stream is not capturing");
  return std::make_unique<CpuGraph>(*this, *std::exchange(m_captured, std::nullopt));
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int wave)
      : m_info{.name = "emulated GPU", .uuid = "cpu", .arch = "fibers", .wave = wave} {}

  const DeviceInfo& info() const override { return m_info; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, std::max<size_t>(bytes, 1)) != 0)
      throw OutOfMemory("out of host memory");
    return {static_cast<std::byte*>(memory), [](std::byte* pointer) { std::free(pointer); }};
  }

  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CpuStream>(m_info.wave); }

  std::unique_ptr<Module> load(const Program& program, int planted_fault) override {
    return std::make_unique<CpuModule>(program, m_info.wave, planted_fault);
  }

  // Foreign code has no way to queue work here.
  void finish_foreign_work() override {}

 private:
  DeviceInfo m_info;
};

}  // namespace

std::unique_ptr<Device> open_device(int wave) { return std::make_unique<CpuDevice>(wave); }

}  // namespace fmoe::cpu
