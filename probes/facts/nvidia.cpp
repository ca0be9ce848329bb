#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/loader.hpp"

namespace fmoe {
namespace {

std::optional<std::string> kernel_module_version(const Tree& tree) {
  // The open and closed modules word this line differently. The version is its first word of digits and dots.
  const std::string line = tree.read("/sys/module/nvidia/version").value_or("") + " " +
                           tree.field("/proc/driver/nvidia/version", "NVRM version", ':').value_or("");
  for (const std::string& word : split(line, ' ')) {
    if (glob_match("*?.?*", word) && word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return std::nullopt;
}

Json library_facts(const LoadedLibrary& library) {
  const auto lies_in = [&](const char* pattern) {
    return glob_match(pattern, library.path.string()) || glob_match(pattern, library.file.string());
  };
  Json facts = {{"path", library.file},
                {"folder", library.path.parent_path()},
                {"source", library.source},
                {"stub", lies_in("*/stubs/*")},
                {"compat", lies_in("*/compat*/*")}};
  const std::string name = library.file.filename();
  if (glob_match("libcuda.so.???.*", name))
    facts["version"] = name.substr(std::string_view("libcuda.so.").size());
  return facts;
}

}  // namespace

Json nvidia_facts(const Installation& installation, const Json& pci) {
  const Tree& tree = installation.tree;
  const std::vector<fs::path> known = tree.list("/proc/driver/nvidia/gpus");
  const size_t on_bus = std::ranges::count(
      pci.at("gpus"), "nvidia", [](const Json& gpu) { return gpu.at("vendor").get<std::string>(); });
  const size_t nodes = tree.list("/dev", "nvidia*").size() - tree.list("/dev", "nvidia-*").size() -
                       tree.list("/dev", "nvidiactl").size();
  // WSL reaches every vendor's GPU through one node, and brings a libcuda only for NVIDIA's.
  const bool through_wsl = tree.exists("/dev/dxg") && tree.exists("/usr/lib/wsl/lib/libcuda.so.1");
  Json facts = {
      {"gpu_count", nodes > 0 ? nodes : std::max({known.size(), on_bus, size_t{through_wsl ? 1U : 0U}})},
      {"device_nodes", nodes > 0 || through_wsl}};
  const std::optional<std::string> module = kernel_module_version(tree);
  set_if_known(facts, "kernel_module", module);
  set_if_known(facts, "usable_driver", module);
  // Some programs open the unversioned name.
  if (const auto unversioned = resolve_library(installation, "libcuda.so"))
    facts["libcuda_so"] = library_facts(*unversioned);
  const std::optional<LoadedLibrary> library = resolve_library(installation, "libcuda.so.1");
  if (!library) return facts;
  const Json& libcuda = facts["libcuda"] = library_facts(*library);
  const bool forward =
      libcuda["compat"] && module && Version::parse(libcuda.value("version", "")) > Version::parse(*module);
  facts["forward_compatible"] = forward;
  if (!forward) return facts;
  facts["usable_driver"] = libcuda["version"];
  // Read only now, since it wakes the GPU, which takes seconds without persistence mode.
  if (!known.empty()) set_if_known(facts, "model", tree.field(known.front() / "information", "Model", ':'));
  return facts;
}

}  // namespace fmoe
