#include "harness/ggml/devices.hpp"

#include <dlfcn.h>

#include "core/files.hpp"

namespace fmoe::ggml {
namespace {

// libggml looks for plug-ins in a folder that was fixed when it was built, beside the program, and in the
// working folder. The last stands in here for the engine's own.
std::vector<Device*> registered_devices(const fs::path& plugin_folder) {
  void (*load_all)() = required("backend_load_all");
  size_t (*count)() = required("backend_dev_count");
  Device* (*get)(size_t) = required("backend_dev_get");
  std::error_code unknown;
  const fs::path before = fs::current_path(unknown);
  fs::current_path(plugin_folder);
  load_all();
  fs::current_path(before, unknown);
  std::vector<Device*> devices(count());
  for (size_t i = 0; i < devices.size(); ++i) devices[i] = get(i);
  return devices;
}

// ollama has libggml inside its program, and a library for each instruction set. Each scores itself.
std::vector<Device*> best_cpu_plugin(const Api& api, const fs::path& plugin_folder) {
  Registration* (*best)() = nullptr;
  int best_score = 0;
  for (const fs::path& path : list_directory(plugin_folder, "libggml-cpu*.so")) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Undrivable(dlerror());
    int (*score_of)() = Symbol{dlsym(library, "ggml_backend_score")};
    if (const int score = score_of != nullptr ? score_of() : 1; score > best_score) {
      best_score = score;
      best = Symbol{dlsym(library, "ggml_backend_init")};
    }
  }
  return best != nullptr ? std::vector{api.reg_dev_get(best(), 0)} : std::vector<Device*>{};
}

}  // namespace

void load_libraries(const GgmlInstallation& installation) {
  for (const std::string& path : installation.libraries) {
    if (dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) throw Undrivable(dlerror());
  }
}

Devices find_devices(const Api& api, const GgmlInstallation& installation) {
  const bool has_registry = if_present("backend_load_all").address != nullptr;
  Devices devices;
  for (Device* device : has_registry ? registered_devices(installation.plugin_folder)
                                     : best_cpu_plugin(api, installation.plugin_folder)) {
    // The numbers of the other types of device have changed between releases.
    if (api.dev_type(device) == kCpuDevice) {
      if (devices.cpu == nullptr) devices.cpu = device;
    } else if (api.buft_is_host(api.dev_buffer_type(device))) {
      devices.accelerators.push_back(device);
    } else {
      devices.gpus.emplace_back(api.dev_name(device));
    }
  }
  if (devices.cpu == nullptr)
    throw Undrivable("its ggml has no CPU back end for this processor in " + installation.plugin_folder);
  return devices;
}

Symbol extension_of(const Api& api, Device* device, const char* name) {
  return {api.reg_get_proc_address(api.dev_backend_reg(device), name)};
}

std::string cpu_library_name(const Api& api, Device* cpu) {
  Dl_info place{};
  // The registration is a static object of that library.
  return dladdr(api.dev_backend_reg(cpu), &place) != 0 ? fs::path(place.dli_fname).filename() : "CPU";
}

}  // namespace fmoe::ggml
