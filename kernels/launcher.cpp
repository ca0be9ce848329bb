#include "kernels/launcher.hpp"

#include "kernels/host_kernels.hpp"

namespace fmoe {

std::span<const EmbeddedFile> device_sources();
std::span<const EmbeddedFile> prebuilt_code();

std::vector<Program> kernel_programs() {
  std::vector<Program> programs;
  for (const char* name : {"moe_align", "router", "experts_bf16"}) {
    programs.push_back({name, device_sources(), prebuilt_code(), host_kernels<32>(), host_kernels<64>()});
  }
  return programs;
}

Launcher::Launcher(Device& device, Stream& stream, KernelFault fault)
    : m_stream(stream), m_wave(device.info().wave), m_fault(fault) {
  for (const Program& program : kernel_programs()) {
    m_modules[program.name] = device.load(program, static_cast<int>(fault));
  }
}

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
