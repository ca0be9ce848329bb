#include "runtime/hip/hip_device.hpp"

#include <link.h>

#include <fmt/format.h>

#include "core/files.hpp"
#include "runtime/gpu/gpu_attachment.hpp"
#include "runtime/hip/architecture.hpp"
#include "runtime/hip/hip_api.hpp"
#include "runtime/hip/hip_code.hpp"
#include "runtime/hip/kfd.hpp"
#include "runtime/signals.hpp"

namespace fmoe::hip {
namespace {

// One process holds one runtime.
const HipApi& api(const std::string& library) {
  static const HipApi instance(library);
  instance.init(0);
  return instance;
}

// HIP's UUID is 16 hexadecimal digits as text. Many consumer cards have none.
std::string identity(const HipApi& hip, int device, const std::string& pci) {
  std::array<uint8_t, 16> bytes{};
  hip.device_uuid.unchecked(bytes.data(), device);
  const std::string text(bytes.begin(), bytes.end());
  const bool is_real =
      text.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos && text != std::string(16, '0');
  return is_real ? text : "pci-" + pci;
}

DeviceInfo describe(const HipApi& hip, int device) {
  DeviceInfo info = hip.identify(device);
  std::vector<char> properties(kPropertiesBytes);
  hip.properties(properties.data(), device);
  // Code for the bare name runs under any of the features after the colon.
  const std::string target = &properties[kArchNameOffset];
  info.arch = target.substr(0, target.find(':'));
  info.uuid = identity(hip, device, info.pci);
  info.wave = hip.attribute(device, kWarpSize);
  info.bf16_tiles = architecture(info.arch).bf16_tiles;
  info.simulated = hip.library.find<void>("fmoe_simulated_hip") != nullptr;
  return info;
}

class HipDevice final : public gpu::GpuDevice {
 public:
  HipDevice(const HipApi& hip, const DeviceRequest& request)
      : GpuDevice(hip, describe(hip, request.index), request, gpu::kPortableAndMapped | kCoherentHostMemory),
        m_hip(hip),
        m_index(request.index) {
    if (info().wave != architecture(info().arch).wave) {
      throw DeviceError(fmt::format(
          "the device has waves of {}, which code for {} does not; is HSA_OVERRIDE_GFX_VERSION set?",
          info().wave, info().arch));
    }
  }

  std::vector<Signal> allocate_signals(size_t count) override {
    // Where no stream can wait on them, the host and kernels can share any pinned word.
    if (why_streams_cannot_wait()) return pinned_signals(*this, count);
    std::vector<Signal> signals;
    while (signals.size() < count) {
      void* memory = nullptr;
      m_hip.allocate_with_flags(&memory, sizeof(uint64_t), kSignalMemory);
      write_signal(*signals.emplace_back(static_cast<uint64_t*>(memory),
                                         [&hip = m_hip](uint64_t* word) { hip.free.unchecked(word); }),
                   0);
    }
    return signals;
  }

  void make_current() const override { m_hip.set_device(m_index); }

  bool enable_peer_access(int peer_index) override {
    int advertised = 0;
    m_hip.can_access_peer(&advertised, m_index, peer_index);
    if (advertised == 0) return false;
    make_current();
    m_hip.enable_peer(peer_index, 0);
    return true;
  }

 private:
  std::optional<std::string> why_streams_cannot_wait() const override {
    if (!m_hip.wait.exists()) return m_hip.wait.absence();
    if (!m_hip.allocate_with_flags.exists()) return m_hip.allocate_with_flags.absence();
    int supported = 0;
    m_hip.device_attribute.unchecked(&supported, kCanUseStreamWaitValue, m_index);
    return supported == 0 ? std::optional<std::string>("streams cannot wait on values on this device")
                          : std::nullopt;
  }

  gpu::Code compile(const std::string& library, const Program& program, bool plantable) const override {
    return hip::compile(library, program, info().arch, plantable, cache_directory());
  }
  gpu::Code embedded(const Program& program, bool plantable) const override {
    return embedded_code(program, info().arch, plantable);
  }

  const HipApi& m_hip;
  int m_index;
};

class DeviceScope {
 public:
  struct Target {
    const HipApi& hip;
    gpu::Call<int*> get_device;
    int index;
  };

  explicit DeviceScope(const Target& target) : m_target(target) {
    target.get_device(&m_before);
    if (m_before != target.index) target.hip.set_device(target.index);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (m_before != m_target.index) m_target.hip.set_device.unchecked(m_before);
  }

 private:
  const Target& m_target;
  int m_before = 0;
};

std::vector<std::string> runtimes_in_process() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* object, size_t, void* list) {
    if (fs::path(object->dlpi_name).filename().string().starts_with("libamdhip64"))
      static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

}  // namespace

DeviceList list_devices(const std::string& library) {
  if (library.empty())
    throw DeviceError(
        "no libamdhip64 was found in the Python environment, ROCM_PATH, the loader's path or /opt/rocm*");
  int version = 0;
  const gpu::VendorLibrary runtime(library, gpu::Vendor::hip);
  gpu::Call<int*>(runtime, "hipRuntimeGetVersion")(&version);
  const int major = version / 10'000'000;
  DeviceList list{.api_version = fmt::format("{}.{}.{}", major, version / 100'000 % 100, version % 100'000),
                  .too_old = major < 6};
  try {
    if (list.too_old)
      throw DeviceError(fmt::format("{} is HIP {}, and HIP 6 or later is needed", library, list.api_version));
    // Before our own queues exist: in a container we could not tell them from others'.
    std::map<std::string, int> busy = compute_processes("/");
    const HipApi& hip = api(library);
    int count = 0;
    hip.device_count(&count);
    for (int index = 0; index < count; ++index) {
      DeviceInfo& info = list.devices.emplace_back(describe(hip, index));
      info.other_processes = busy[info.pci];
    }
  } catch (const DeviceError& error) {
    list.devices.clear();
    list.error = error.what();
  }
  return list;
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  const HipApi& hip = api(request.library);
  auto device = std::make_unique<HipDevice>(hip, request);
  hip.set_device(request.index);
  return device;
}

std::unique_ptr<Attachment> attach_device(const AttachRequest& request) {
  // A stream of one runtime means nothing to another.
  for (const std::string& path : runtimes_in_process()) {
    std::error_code error;
    if (fs::equivalent(path, request.hip_library, error)) continue;
    throw OtherRuntime(fmt::format("this process has loaded {0}, and {1} was checked; set FMOE_HIP={0}", path,
                                   request.hip_library));
  }
  const HipApi& hip = api(request.hip_library);
  return std::make_unique<gpu::GpuAttachment<DeviceScope>>(
      hip, std::make_unique<HipDevice>(hip, DeviceRequest{.index = request.index}),
      DeviceScope::Target{hip, {hip.library, "hipGetDevice"}, request.index});
}

}  // namespace fmoe::hip
