#include "kernels/launcher.hpp"

#include "core/environment.hpp"
#include "core/parallel.hpp"
#include "kernels/formats.hpp"
#include "kernels/host_kernels.hpp"

namespace fmoe {

std::span<const EmbeddedFile> device_sources();
std::span<const EmbeddedFile> prebuilt_code();

std::vector<Program> kernel_programs() {
  std::vector<std::string> names = {"moe_align", "router"};
  for (const Format format : own_formats()) names.push_back("experts_" + name_of(format));
  names.insert(names.end(), {"handshake", "hybrid", "grouped_lora", "limits"});
  std::vector<Program> programs;
  programs.reserve(names.size());
  for (const std::string& name : names) {
    programs.push_back({name, device_sources(), prebuilt_code(), host_kernels<32>(), host_kernels<64>()});
  }
  return programs;
}

Launcher::Launcher(Device& device, Stream& stream, KernelFault fault)
    : m_device(device), m_stream(stream), m_fault(fault) {
  const std::vector<Program> programs = kernel_programs();
  std::vector<std::unique_ptr<Module>> modules(programs.size());
  parallel_for(programs.size(), usable_cores(), [&](size_t i) {
    modules[i] = device.load(programs[i], fault < KernelFault::simd_drops_tail ? static_cast<int>(fault) : 0);
  });
  for (size_t i = 0; i < programs.size(); ++i) m_modules[programs[i].name] = std::move(modules[i]);
}

Launcher::Launcher(Device& device, Stream& stream, Modules modules)
    : m_device(device), m_stream(stream), m_fault(KernelFault::none), m_modules(std::move(modules)) {}

std::map<std::string, CodeOrigin> Launcher::origins() const {
  std::map<std::string, CodeOrigin> origins;
  for (const auto& [name, module] : m_modules) origins[name] = module->origin();
  return origins;
}

Kernel Launcher::find(const std::string& program, const std::string& kernel) {
  Kernel& found = m_kernels[kernel];
  if (found == nullptr) found = m_modules.at(program)->kernel(kernel);
  return found;
}

}  // namespace fmoe
