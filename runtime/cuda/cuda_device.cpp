#include "runtime/cuda/cuda_device.hpp"

#include <array>
#include <deque>

#include <fmt/format.h>

#include "core/text.hpp"
#include "runtime/cuda/cuda_code.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/cuda/nvml.hpp"

namespace fmoe::cuda {
namespace {

constexpr unsigned kNonBlockingStream = 1;
// The mode that torch captures in, so whatever breaks an engine's capture breaks ours.
constexpr int kGlobalCapture = 0;
constexpr LaunchAttribute kProgrammaticLaunch = {6, {1}};

int attribute(int device, Attribute which) {
  int value = 0;
  driver().device_attribute(&value, which, device);
  return value;
}

int architecture(int device) {
  return attribute(device, Attribute::major) * 10 + attribute(device, Attribute::minor);
}

int driver_version() {
  int version = 0;
  driver().version(&version);
  return version;
}

int device_at(int index) {
  driver().init(0);
  int device = 0;
  driver().device_get(&device, index);
  return device;
}

DeviceInfo describe(int device) {
  std::array<char, 256> name{};
  std::array<char, 32> pci{};
  std::array<uint8_t, 16> bytes{};
  driver().device_name(name.data(), name.size() - 1, device);
  driver().device_pci.unchecked(pci.data(), pci.size() - 1, device);
  driver().device_uuid(bytes.data(), device);
  std::string uuid;
  for (size_t i = 0; i < bytes.size(); ++i) {
    uuid += fmt::format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes[i]);
  }
  return {.name = name.data(),
          .uuid = uuid,
          .pci = lower(pci.data()),
          .arch = fmt::format("sm_{}", architecture(device)),
          .bf16_tiles = architecture(device) >= 80,
          .exclusive = attribute(device, Attribute::compute_mode) != 0};
}

struct CudaKernel {
  Handle function;
  bool can_start_early;
};

class CudaModule final : public Module {
 public:
  CudaModule(const Program& program, const CodeTarget& target, const DeviceRequest& request)
      : m_origin(load_code(program, target, request, [&](const std::string& image) {
          driver().module_load(&m_module, image.c_str());
        })) {
    // Only code that really waits defines this symbol. Graphs can hold such launches from CUDA 12.3 on.
    void* address = nullptr;
    size_t bytes = 0;
    m_can_start_early =
        target.driver_version >= 12030 && driver().launch_extended != nullptr &&
        driver().module_global.unchecked(&address, &bytes, m_module, "fmoe_waits_for_previous_kernel") == 0;
  }
  ~CudaModule() override { driver().module_unload.unchecked(m_module); }

  void plant(int fault) {
    void* address = nullptr;
    size_t bytes = 0;
    driver().module_global(&address, &bytes, m_module, "fmoe_planted_fault");
    driver().fill(address, fault, 1, nullptr);
    driver().context_synchronize();
  }

  Kernel kernel(const std::string& name) override {
    Handle function = nullptr;
    driver().module_function(&function, m_module, name.c_str());
    return &m_kernels.emplace_back(CudaKernel{function, m_can_start_early});
  }

  const CodeOrigin& origin() const override { return m_origin; }

 private:
  Handle m_module = nullptr;
  CodeOrigin m_origin;
  bool m_can_start_early = false;
  std::deque<CudaKernel> m_kernels;
};

class CudaGraph final : public Graph {
 public:
  CudaGraph(Handle executable, Handle stream) : m_executable(executable), m_stream(stream) {}
  ~CudaGraph() override { driver().executable_destroy.unchecked(m_executable); }
  void replay() override { driver().graph_launch(m_executable, m_stream); }

 private:
  Handle m_executable;
  Handle m_stream;
};

class CudaStream final : public Stream {
 public:
  CudaStream() { driver().stream_create(&m_stream, kNonBlockingStream); }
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
      check(driver().launch_extended(&config, kernel.function, &parameter, nullptr), "cuLaunchKernelEx");
    } else {
      driver().launch(kernel.function, blocks, 1, 1, threads, 1, 1, shared_bytes, m_stream, &parameter,
                      nullptr);
    }
  }

  void begin_capture() override { driver().begin_capture(m_stream, kGlobalCapture); }

  std::unique_ptr<Graph> end_capture() override {
    Handle graph = nullptr;
    driver().end_capture(m_stream, &graph);
    Handle executable = nullptr;
    const int result = driver().graph_instantiate.unchecked(&executable, graph, 0);
    driver().graph_destroy.unchecked(graph);
    check(result, "cuGraphInstantiateWithFlags");
    return std::make_unique<CudaGraph>(executable, m_stream);
  }

  void synchronize() override { driver().stream_synchronize(m_stream); }

  void upload(void* device, const void* host, size_t bytes) override {
    if (bytes > 0) driver().upload(device, host, bytes, m_stream);
    synchronize();
  }

  void download(void* host, const void* device, size_t bytes) override {
    if (bytes > 0) driver().download(host, device, bytes, m_stream);
    synchronize();
  }

  void fill(void* device, uint32_t word, size_t words) override {
    if (words > 0) driver().fill(device, word, words, m_stream);
    synchronize();
  }

  void* native_handle() override { return m_stream; }

 private:
  Handle m_stream = nullptr;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceRequest& request)
      : m_request(request), m_device(device_at(request.index)), m_info(describe(m_device)) {
    Handle context = nullptr;
    driver().context_retain(&context, m_device);
    driver().context_set_current(context);
  }
  ~CudaDevice() override { driver().context_release.unchecked(m_device); }

  const DeviceInfo& info() const override { return m_info; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    void* memory = nullptr;
    driver().allocate(&memory, std::max<size_t>(bytes, 1));
    return {static_cast<std::byte*>(memory), [](std::byte* pointer) { driver().free.unchecked(pointer); }};
  }

  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CudaStream>(); }

  std::unique_ptr<Module> load(const Program& program, int planted_fault) override {
    const CodeTarget target{architecture(m_device), driver_version(), planted_fault != 0};
    auto module = std::make_unique<CudaModule>(program, target, m_request);
    if (target.plantable) module->plant(planted_fault);
    return module;
  }

  void finish_foreign_work() override { driver().context_synchronize(); }

 private:
  DeviceRequest m_request;
  int m_device;
  DeviceInfo m_info;
};

}  // namespace

DeviceList list_devices() {
  driver().init(0);
  int count = 0;
  driver().device_count(&count);
  const int version = driver_version();
  DeviceList list{.api_version = fmt::format("{}.{}", version / 1000, version % 1000 / 10)};
  for (int index = 0; index < count; ++index) {
    DeviceInfo& info = list.devices.emplace_back(describe(device_at(index)));
    info.other_processes = count_compute_processes(info.uuid);
  }
  return list;
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  return std::make_unique<CudaDevice>(request);
}

}  // namespace fmoe::cuda
