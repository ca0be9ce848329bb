#pragma once

// The devices of the user's ggml, found as llama.cpp or ollama finds them.

#include "harness/ggml/api.hpp"
#include "spec/served.hpp"

namespace fmoe::ggml {

struct Devices {
  Device* cpu = nullptr;
  std::vector<Device*> accelerators;  // Such as BLAS. They work in the host's memory, beside the CPU.
  std::vector<Device*> gpus;
};

// Throws Undrivable with the loader's message.
void load_libraries(const GgmlInstallation& installation);

// `gpu_plugin` is one of ollama's libraries for a GPU, or empty. Throws Undrivable if there is no CPU among
// the devices.
Devices find_devices(const Api& api, const GgmlInstallation& installation, const std::string& gpu_plugin);

GgmlGpu describe_gpu(const Api& api, Device* gpu);

// A function that only some back ends have. Null for the others.
Symbol extension_of(const Api& api, Device* device, const char* name);

// Whether its back end lists that among the features that it was built with.
bool has_feature(const Api& api, Device* device, std::string_view name);

// The file whose kernels the device runs, such as "libggml-cpu-haswell.so".
std::string library_name(const Api& api, Device* device);

}  // namespace fmoe::ggml
