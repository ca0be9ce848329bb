#include "harness/ggml/devices.hpp"

#include <dlfcn.h>

#include <fstream>

#include "core/files.hpp"
#include "core/text.hpp"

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

std::vector<Device*> devices_of_plugin(const Api& api, const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Undrivable(dlerror());
  Registration* (*start)() = Symbol{dlsym(library, "ggml_backend_init")};
  Registration* registration = start != nullptr ? start() : nullptr;
  std::vector<Device*> devices(registration != nullptr ? api.reg_dev_count(registration) : 0);
  for (size_t i = 0; i < devices.size(); ++i) devices[i] = api.reg_dev_get(registration, i);
  return devices;
}

// A device's properties have a pointer to it, at a place that differs between releases and in ollama's fork.
// So each word is tried, through /proc, where one that is no pointer does no harm.
std::string pci_address(const Api& api, Device* gpu) {
  std::array<std::streamoff, 64> words{};
  api.dev_get_props(gpu, words.data());
  for (const std::streamoff word : words) {
    if (word <= 0) continue;
    std::ifstream memory("/proc/self/mem", std::ios::binary);
    std::array<char, sizeof("0000:00:00.0")> text{};
    if (memory.seekg(word).read(text.data(), text.size()) && text.back() == '\0' &&
        glob_match("????:??:??.?", text.data()))
      return lower(text.data());
  }
  return "";
}

}  // namespace

void load_libraries(const GgmlInstallation& installation) {
  for (const std::string& path : installation.libraries) {
    if (dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) throw Undrivable(dlerror());
  }
}

Devices find_devices(const Api& api, const GgmlInstallation& installation, const std::string& gpu_plugin) {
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
      devices.gpus.push_back(device);
    }
  }
  if (!gpu_plugin.empty()) devices.gpus = devices_of_plugin(api, gpu_plugin);
  if (devices.cpu == nullptr)
    throw Undrivable("its ggml has no CPU back end for this processor in " + installation.plugin_folder);
  return devices;
}

GgmlGpu describe_gpu(const Api& api, Device* gpu) {
  const std::string family = lower(api.reg_name(api.dev_backend_reg(gpu)));
  return {.name = api.dev_name(gpu),
          .family = family == "rocm" ? "hip" : family,
          .description = api.dev_description(gpu),
          .pci = pci_address(api, gpu),
          .integrated = api.dev_type(gpu) != kDiscreteGpu};
}

Symbol extension_of(const Api& api, Device* device, const char* name) {
  return {api.reg_get_proc_address(api.dev_backend_reg(device), name)};
}

bool has_feature(const Api& api, Device* device, std::string_view name) {
  struct Feature {
    const char* name;
    const char* value;
  };
  Feature* (*features)(Registration*) = extension_of(api, device, "ggml_backend_get_features");
  const Feature* feature = features != nullptr ? features(api.dev_backend_reg(device)) : nullptr;
  for (; feature != nullptr && feature->name != nullptr; ++feature) {
    if (feature->name == name) return true;
  }
  return false;
}

std::string library_name(const Api& api, Device* device) {
  Dl_info place{};
  // The registration is a static object of that library.
  if (dladdr(api.dev_backend_reg(device), &place) == 0) return api.dev_name(device);
  return fs::path(place.dli_fname).filename();
}

}  // namespace fmoe::ggml
