#include "spec/ggml_backends.hpp"

#include <array>

#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

// ggml asks only whether the variable is set, but for this one, which newer releases read as a number.
constexpr const char* kCudaFusionSwitch = "GGML_CUDA_DISABLE_FUSION";

struct GgmlSwitch {
  std::string_view family;
  const char* suffix;
  const char* variable;
};

constexpr std::array kGgmlSwitches = {
    GgmlSwitch{"cuda", "_no_graphs", "GGML_CUDA_DISABLE_GRAPHS"},
    GgmlSwitch{"cuda", "_no_fusion", kCudaFusionSwitch},
    GgmlSwitch{"hip", "_no_graphs", "GGML_CUDA_DISABLE_GRAPHS"},
    GgmlSwitch{"hip", "_no_fusion", kCudaFusionSwitch},
    GgmlSwitch{"vulkan", "_no_fusion", "GGML_VK_DISABLE_FUSION"},
    GgmlSwitch{"vulkan", "_no_reordering", "GGML_VK_DISABLE_GRAPH_OPTIMIZE"},
};

}  // namespace

std::string ggml_family_of(const std::string& name) { return name.substr(0, name.find_first_of(":_")); }

std::vector<std::string> ggml_gpu_backends(const std::string& family) {
  std::vector<std::string> names = {family};
  for (const GgmlSwitch& one : kGgmlSwitches) {
    if (one.family != family) continue;
    for (const std::string& name : std::vector(names)) names.push_back(name + one.suffix);
  }
  return names;
}

Variables ggml_switches_for(const std::string& backend) {
  Variables variables;
  for (const GgmlSwitch& one : kGgmlSwitches) {
    if (one.family == ggml_family_of(backend) && backend.find(one.suffix) != std::string::npos)
      variables[one.variable] = "1";
  }
  return variables;
}

Variables ggml_switches_among(Variables variables) {
  if (const auto fusion = variables.find(kCudaFusionSwitch);
      fusion != variables.end() && fusion->second != "1") {
    throw UsageError(
        fusion->first + " is '" + fusion->second +
        "', and ggml's releases differ on which values turn fusion off; set it to 1, or unset it");
  }
  std::erase_if(variables, [](const auto& item) {
    return std::ranges::count(kGgmlSwitches, item.first, &GgmlSwitch::variable) == 0;
  });
  return variables;
}

std::string backend_on_device(const ServeCommand& command, const std::string& backend,
                              const std::string& device) {
  const std::string family = ggml_family_of(device);
  if (!command.layout.ggml || family == "cpu") return backend;
  const bool leaves_it_open = backend.empty() || ggml_family_of(backend) == "cpu";
  if (!leaves_it_open && !contains(ggml_gpu_backends(family), backend)) return backend;
  const Variables asked_for = ggml_switches_for(backend);
  std::string name = family;
  for (const GgmlSwitch& one : kGgmlSwitches) {
    if (one.family == family && (command.switches.contains(one.variable) || asked_for.contains(one.variable)))
      name += one.suffix;
  }
  return leaves_it_open && name == family ? "" : name;
}

}  // namespace fmoe
