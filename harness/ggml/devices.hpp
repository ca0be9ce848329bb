#pragma once

// The devices of the user's ggml, found as llama.cpp or ollama finds them.

#include "harness/ggml/api.hpp"
#include "spec/served.hpp"

namespace fmoe::ggml {

struct Devices {
  Device* cpu = nullptr;
  std::vector<Device*> accelerators;  // Such as BLAS. They work in the host's memory, beside the CPU.
  std::vector<std::string> gpus;
};

// Throws Undrivable with the loader's message.
void load_libraries(const GgmlInstallation& installation);

// Throws Undrivable if there is no CPU among them.
Devices find_devices(const Api& api, const GgmlInstallation& installation);

// A function that only some back ends have. Null for the others.
Symbol extension_of(const Api& api, Device* device, const char* name);

// The file whose kernels the CPU runs, such as "libggml-cpu-haswell.so".
std::string cpu_library_name(const Api& api, Device* cpu);

}  // namespace fmoe::ggml
