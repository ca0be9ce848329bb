#include "runtime/gpu/gpu_device.hpp"

#include <deque>

#include "core/hash.hpp"
#include "runtime/code_cache.hpp"
#include "runtime/gpu/gpu_stream.hpp"

namespace fmoe::gpu {
namespace {

class GpuModule final : public Module {
 public:
  GpuModule(const Api& api, Handle module, CodeOrigin origin, std::string image)
      : m_api(api), m_module(module), m_origin(std::move(origin)), m_image(std::move(image)) {}
  ~GpuModule() override { m_api.module_unload.unchecked(m_module); }

  void plant(int fault) {
    void* address = nullptr;
    size_t bytes = 0;
    m_api.module_global(&address, &bytes, m_module, "fmoe_planted_fault");
    m_api.fill(address, fault, 1, nullptr);
    m_api.device_synchronize();
  }

  Kernel kernel(const std::string& name) override {
    Handle function = nullptr;
    m_api.module_function(&function, m_module, name.c_str());
    return &m_kernels.emplace_back(LoadedKernel{function, m_waits});
  }

  const CodeOrigin& origin() const override { return m_origin; }
  bool has_wide_tiles() const override { return m_is_wide; }

 private:
  bool defines(const char* symbol) const {
    void* address = nullptr;
    size_t bytes = 0;
    // Asking HIP for an absent symbol would leave an error behind for a plug-in to find.
    return m_image.find(symbol) != std::string::npos &&
           m_api.module_global.unchecked(&address, &bytes, m_module, symbol) == 0;
  }

  const Api& m_api;
  Handle m_module;
  CodeOrigin m_origin;
  std::string m_image;  // HIP may read it as late as the first launch.
  // Only code that really waits defines this.
  bool m_waits = defines("fmoe_waits_for_previous_kernel");
  bool m_is_wide = defines("fmoe_has_wide_tiles");
  std::deque<LoadedKernel> m_kernels;
};

}  // namespace

std::shared_ptr<std::byte> GpuDevice::allocate(size_t bytes) {
  void* memory = nullptr;
  m_api.allocate(&memory, std::max<size_t>(bytes, 1));
  return {static_cast<std::byte*>(memory),
          [&api = m_api](std::byte* pointer) { api.free.unchecked(pointer); }};
}

std::shared_ptr<std::byte> GpuDevice::allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  m_api.allocate_pinned(&memory, std::max<size_t>(bytes, 1), m_pinned_flags);
  return {static_cast<std::byte*>(memory),
          [&api = m_api](std::byte* pointer) { api.free_pinned.unchecked(pointer); }};
}

size_t GpuDevice::used_memory() {
  size_t free = 0;
  size_t total = 0;
  m_api.memory_info(&free, &total);
  return total - free;
}

std::optional<std::string> GpuDevice::why_unsupported(Capability capability) {
  if (capability == Capability::host_calls)
    return m_api.call_host.exists() ? std::nullopt : std::optional(m_api.call_host.absence());
  if (!m_api.write_value.exists()) return m_api.write_value.absence();
  if (auto reason = why_streams_cannot_wait()) return reason;
  if (capability == Capability::stream_signals) return std::nullopt;
  if (!m_api.add_batch_node.exists()) return m_api.add_batch_node.absence();
  if (!m_api.capture_info.exists()) return m_api.capture_info.absence();
  if (!m_api.set_dependencies.exists()) return m_api.set_dependencies.absence();
  return std::nullopt;
}

std::unique_ptr<Stream> GpuDevice::create_stream() { return gpu::create_stream(m_api); }

std::unique_ptr<Module> GpuDevice::load(const Program& program, int planted_fault) {
  make_current();
  const bool plantable = planted_fault != 0;
  Handle handle = nullptr;
  std::string loaded;
  CodeOrigin origin = load_code(
      m_request.compilers, [&](const std::string& library) { return compile(library, program, plantable); },
      [&] { return embedded(program, plantable); },
      [&](const std::string& image) {
        loaded = image;
        m_api.module_load(&handle, loaded.c_str());
      });
  auto module = std::make_unique<GpuModule>(m_api, handle, std::move(origin), std::move(loaded));
  if (plantable) module->plant(planted_fault);
  return module;
}

std::unique_ptr<Module> GpuDevice::load_by_hash(const Program& program, const std::string& hash,
                                                const std::filesystem::path& code_directory) {
  std::optional<std::string> image = kept_code(code_directory, hash);
  try {
    if (!image) image = embedded(program, false).image;
  } catch (const DeviceError&) {
    return nullptr;
  }
  if (digest(*image) != hash) return nullptr;
  Handle handle = nullptr;
  m_api.module_load(&handle, image->c_str());
  return std::make_unique<GpuModule>(m_api, handle, CodeOrigin{.hash = hash}, std::move(*image));
}

}  // namespace fmoe::gpu
