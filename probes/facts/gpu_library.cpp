#include "probes/facts/gpu_library.hpp"

#include "core/text.hpp"

namespace fmoe {
namespace {

std::string vendor_of_library(const std::string& soname) {
  if (matches_any({"libcuda[.r]*", "libcublas*", "libnvrtc*", "lib*_cuda.so*"}, soname)) return "nvidia";
  return matches_any({"libamdhip64*", "libhip*", "librocblas*", "lib*_hip.so*"}, soname) ? "amd" : "";
}

Json library_summary(const fs::path& path) {
  const FileBytes file(path);
  ElfFile elf = read_elf(file);
  std::erase_if(elf.needed, [](const std::string& name) { return vendor_of_library(name).empty(); });
  const DeviceCode code = elf.sections.contains(".hip_fatbin")
                              ? read_hip_bundles(file, elf.sections[".hip_fatbin"])
                              : read_cuda_fat_binaries(file, elf.sections[".nv_fatbin"]);
  return Json::array(
      {elf.needed, elf.run_path, elf.run_path_comes_first, elf.x86_level, code.units, code.nvcc});
}

}  // namespace

std::string GpuLibrary::vendor() const {
  if (!code.units.empty())
    return matches_any({"sm_*", "compute_*"}, *code.units.begin()->begin()) ? "nvidia" : "amd";
  return needed.empty() ? "" : vendor_of_library(needed.front());
}

bool is_principal(const fs::path& library) {
  return matches_any({"_moe_C*", "common_ops*", "libtorch_cuda.so", "libtorch_hip.so"},
                     library.filename().string());
}

bool keep_principal(GpuLibraries& libraries) {
  if (std::ranges::none_of(libraries, is_principal, &GpuLibrary::path)) return false;
  std::erase_if(libraries, [](const GpuLibrary& library) { return !is_principal(library.path); });
  return true;
}

std::optional<GpuLibrary> read_gpu_library(const Tree& tree, const fs::path& path) {
  const Json saved = tree.summarise("code in", path, library_summary);
  if (saved.is_null()) return std::nullopt;
  GpuLibrary library{path, saved.at(0), saved.at(1), saved.at(2), saved.at(3), {saved.at(4), saved.at(5)}};
  std::erase_if(library.code.units, [](const auto& unit) { return unit.empty(); });
  return library;
}

}  // namespace fmoe
