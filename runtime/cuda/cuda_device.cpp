#include "runtime/cuda/cuda_device.hpp"

#include <array>
#include <deque>

#include <fmt/format.h>

#include "core/text.hpp"
#include "runtime/cuda/cuda_code.hpp"
#include "runtime/cuda/cuda_stream.hpp"
#include "runtime/cuda/nvml.hpp"
#include "runtime/signals.hpp"

namespace fmoe::cuda {
namespace {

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
        target.driver_version >= 12030 && driver().launch_extended.exists() &&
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

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const DeviceRequest& request)
      : m_request(request), m_device(device_at(request.index)), m_info(describe(m_device)) {
    driver().context_retain(&m_context, m_device);
    driver().context_set_current(m_context);
  }
  ~CudaDevice() override { driver().context_release.unchecked(m_device); }

  const DeviceInfo& info() const override { return m_info; }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    void* memory = nullptr;
    driver().allocate(&memory, std::max<size_t>(bytes, 1));
    return {static_cast<std::byte*>(memory), [](std::byte* pointer) { driver().free.unchecked(pointer); }};
  }

  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override {
    constexpr unsigned kPortableAndMapped = 3;
    void* memory = nullptr;
    driver().allocate_pinned(&memory, std::max<size_t>(bytes, 1), kPortableAndMapped);
    return {static_cast<std::byte*>(memory),
            [](std::byte* pointer) { driver().free_pinned.unchecked(pointer); }};
  }

  std::vector<Signal> allocate_signals(size_t count) override { return pinned_signals(*this, count); }

  size_t used_memory() override {
    size_t free = 0;
    size_t total = 0;
    driver().memory_info(&free, &total);
    return total - free;
  }

  std::optional<std::string> why_unsupported(Capability capability) override {
    int supported = 0;
    driver().device_attribute.unchecked(&supported, Attribute::stream_memory_operations, m_device);
    if (supported == 0 || !driver().write_value.exists() || !driver().wait_value.exists()) {
      return "the driver has no 64-bit stream writes and waits on this device";
    }
    const bool has_nodes = driver().add_batch_node.exists() && driver().capture_info.exists() &&
                           driver().set_dependencies.exists();
    if (capability == Capability::signal_nodes && !has_nodes) return "the driver has no batch memory nodes";
    return std::nullopt;
  }

  std::unique_ptr<Stream> create_stream() override { return cuda::create_stream(m_context); }

  std::unique_ptr<Module> load(const Program& program, int planted_fault) override {
    driver().context_set_current(m_context);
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
  Handle m_context = nullptr;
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
