#include <elf.h>

#include <cstring>
#include <deque>
#include <map>

#include "kernels/host_kernels.hpp"
#include "runtime/cpu/cpu_stream.hpp"
#include "simulator.hpp"

// The code object is real, and is checked for its target and its symbols. What runs is the same source, built
// for the host.
struct ihipModuleSymbol_t {
  fmoe::cpu::LoadedKernel kernel;
  int device;
};

struct ihipModule_t {
  bool has(const std::string& symbol) const { return image.find(symbol + '\0') != std::string_view::npos; }

  std::string_view image;  // Not a copy: the real runtime may read it late.
  int planted_fault = 0;
  std::deque<ihipModuleSymbol_t> functions;
};

using namespace simulated;

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return call([&] {
    static const std::map<std::string, unsigned> machines = {
        {"gfx90a", 0x3F},  {"gfx942", 0x4C},  {"gfx950", 0x4F},  {"gfx1030", 0x36}, {"gfx1100", 0x41},
        {"gfx1101", 0x46}, {"gfx1151", 0x4A}, {"gfx1200", 0x48}, {"gfx1201", 0x4E}};
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    const auto machine = machines.find(profile().targets.at(current_device()));
    require(header.e_machine == EM_AMDGPU && header.e_type == ET_DYN && machine != machines.end() &&
                (header.e_flags & 0xFF) == machine->second,
            hipErrorNoBinaryForGpu);
    *module = new ihipModule_t{{static_cast<const char*>(image), header.e_shoff}};
  });
}

hipError_t hipModuleUnload(hipModule_t module) {
  return call([&] {
    synchronize_all();
    delete module;
  });
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* bytes, hipModule_t module, const char* name) {
  return call([&] {
    require(std::string_view(name) == "fmoe_planted_fault" && module->has(name), hipErrorNotFound);
    *address = &module->planted_fault;
    *bytes = sizeof module->planted_fault;
  });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return call([&] {
    const auto kernels = device().info().wave == 64 ? fmoe::host_kernels<64>() : fmoe::host_kernels<32>();
    const auto found = std::ranges::find(kernels, std::string_view(name), &fmoe::HostKernel::name);
    require(found != kernels.end() && module->has(std::string(name) + ".kd"), hipErrorNotFound);
    *function = &module->functions.emplace_back(
        ihipModuleSymbol_t{{&*found, module->planted_fault}, current_device()});
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                                 unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void** parameters, void** extra) {
  return call([&] {
    require(function->device == current_device(), hipErrorInvalidDevice);
    require(grid_y * grid_z * block_y * block_z == 1 && parameters != nullptr && extra == nullptr);
    // A grid is counted in threads, in 32 bits.
    require(threads <= 1024 && shared_bytes <= 65536 && uint64_t{blocks} * threads <= UINT32_MAX);
    const auto* first = static_cast<const std::byte*>(parameters[0]);
    submit(
        stream,
        [=,
         arguments = std::vector(first, first + function->kernel.code->argument_bytes)](fmoe::Stream& queue) {
          queue.launch({&function->kernel, static_cast<int>(blocks), static_cast<int>(threads), shared_bytes,
                        arguments});
        },
        hipGraphNodeTypeKernel);
  });
}
