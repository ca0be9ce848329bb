#include "runtime/cuda/cuda_device.hpp"

#include <fmt/format.h>

#include "runtime/cuda/cuda_code.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/cuda/nvml.hpp"
#include "runtime/gpu/gpu_attachment.hpp"
#include "runtime/signals.hpp"

namespace fmoe::cuda {
namespace {

// Loads the driver on first use. Throws DeviceError when it is missing or too old.
const Driver& driver() {
  static const Driver instance;
  return instance;
}

int architecture(int device) {
  return driver().attribute(device, kMajor) * 10 + driver().attribute(device, kMinor);
}

int device_at(int index) {
  driver().init(0);
  int device = 0;
  driver().device_get(&device, index);
  return device;
}

DeviceInfo describe(int device) {
  DeviceInfo info = driver().identify(device);
  std::array<uint8_t, 16> bytes{};
  driver().device_uuid(bytes.data(), device);
  for (size_t i = 0; i < bytes.size(); ++i) {
    info.uuid += fmt::format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes[i]);
  }
  info.arch = fmt::format("sm_{}", architecture(device));
  info.bf16_tiles = architecture(device) >= 80;
  info.exclusive = driver().attribute(device, kComputeMode) != 0;
  return info;
}

class CudaDevice final : public gpu::GpuDevice {
 public:
  // With no `borrowed` context, it takes the primary one.
  CudaDevice(int device, const DeviceRequest& request, Handle borrowed)
      : GpuDevice(driver(), describe(device), request, gpu::kPortableAndMapped),
        m_device(device),
        m_context(borrowed),
        m_is_primary(borrowed == nullptr) {
    if (m_is_primary) driver().context_retain(&m_context, m_device);
  }
  ~CudaDevice() override {
    if (m_is_primary) driver().context_release.unchecked(m_device);
  }

  Handle context() const { return m_context; }

  std::vector<Signal> allocate_signals(size_t count) override { return pinned_signals(*this, count); }

  void make_current() const override { driver().context_set_current(m_context); }

  bool enable_peer_access(int peer_index) override {
    int advertised = 0;
    driver().can_access_peer(&advertised, m_device, device_at(peer_index));
    if (advertised == 0) return false;
    // The caller has the peer open, so its context outlives this reference.
    Handle peer = nullptr;
    driver().context_retain(&peer, device_at(peer_index));
    driver().context_release(device_at(peer_index));
    make_current();
    driver().enable_peer(peer, 0);
    return true;
  }

 private:
  std::optional<std::string> why_streams_cannot_wait() const override {
    int supported = 0;
    driver().device_attribute.unchecked(&supported, kStreamMemoryOperations, m_device);
    if (supported == 0 || !driver().wait.exists())
      return "the driver has no 64-bit stream writes and waits on this device";
    return std::nullopt;
  }

  CodeTarget target(bool plantable) const {
    return {architecture(m_device), plantable, driver().version, cache_directory()};
  }
  gpu::Code compile(const std::string& library, const Program& program, bool plantable) const override {
    return cuda::compile(library, program, target(plantable));
  }
  gpu::Code embedded(const Program& program, bool plantable) const override {
    return embedded_ptx(program, target(plantable));
  }

  int m_device;
  Handle m_context;
  bool m_is_primary;
};

class ContextScope {
 public:
  using Target = Handle;

  explicit ContextScope(Handle context)
      : m_before(driver().current_context()), m_changed(context != m_before) {
    if (m_changed) driver().context_set_current(context);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (m_changed) driver().context_set_current.unchecked(m_before);
  }

 private:
  Handle m_before;
  bool m_changed;
};

std::string api_version() {
  return fmt::format("{}.{}", driver().version / 1000, driver().version % 1000 / 10);
}

}  // namespace

DeviceList list_devices(const DeviceRequest& request) {
  driver().init(0);
  int count = 0;
  driver().device_count(&count);
  DeviceList list{.api_version = api_version()};
  for (int index = 0; index < count; ++index) {
    DeviceInfo& info = list.devices.emplace_back(describe(device_at(index)));
    if (!request.only_lists) info.other_processes = count_compute_processes(info.uuid);
  }
  return list;
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  constexpr unsigned kYieldWhileWaiting = 2;
  const int ordinal = device_at(request.index);
  if (gpu::streams_have_many_threads() && driver().set_context_flags.exists())
    driver().set_context_flags.unchecked(ordinal, kYieldWhileWaiting);
  auto device = std::make_unique<CudaDevice>(ordinal, request, nullptr);
  driver().context_set_current(device->context());
  return device;
}

std::unique_ptr<Attachment> attach_device(const AttachRequest& request) {
  if (api_version() != request.api_version) {
    throw OtherRuntime(fmt::format("this process has loaded a CUDA {} driver, and {} was checked",
                                   api_version(), request.api_version));
  }
  const int wanted = device_at(request.index);
  const Handle current = driver().current_context();
  int current_device = -1;
  if (current != nullptr) gpu::Call<int*>(driver().library, "cuCtxGetDevice")(&current_device);
  auto device =
      std::make_unique<CudaDevice>(wanted, DeviceRequest{}, current_device == wanted ? current : nullptr);
  const Handle context = device->context();
  return std::make_unique<gpu::GpuAttachment<ContextScope>>(driver(), std::move(device), context);
}

}  // namespace fmoe::cuda
