#include "probes/facts/extension_code.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/code_fit.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/nvidia_targets.hpp"

namespace fmoe {
namespace {

// A source file with no code at all for the GPU is for another generation, and is never launched on it.
CodeFit fit_of_library(const GpuLibrary& library, const std::string& gpu) {
  CodeFit whole;
  for (const auto& unit : library.code.units) {
    const CodeFit fit = fit_of(unit, gpu);
    whole.native = whole.native || fit.native;
    if (fit.ptx_isa && Version::parse(*fit.ptx_isa) > Version::parse(whole.ptx_isa.value_or("")))
      whole.ptx_isa = fit.ptx_isa;
  }
  return whole;
}

using FitLibraries = std::vector<std::pair<const GpuLibrary*, CodeFit>>;

// Those with any code for the GPU. Libraries of one name are variants, of which the package picks the best.
FitLibraries libraries_for(const GpuLibraries& libraries, const std::string& gpu) {
  FitLibraries best;
  for (const GpuLibrary& library : libraries) {
    const CodeFit fit = fit_of_library(library, gpu);
    if (!fit.native && !fit.ptx_isa) continue;
    const auto variant = std::ranges::find(best, library.path.filename(),
                                           [](const auto& one) { return one.first->path.filename(); });
    if (variant == best.end()) {
      best.emplace_back(&library, fit);
    } else if (!fit.ptx_isa) {
      *variant = {&library, fit};
    }
  }
  return best;
}

// Outside a MoE library, PTX beside native code is for older GPUs' paths.
bool runs_from_ptx(const GpuLibrary& library, const CodeFit& fit) {
  return fit.ptx_isa && (!fit.native || glob_match("*moe*", library.path.filename().string()));
}

// Nothing when the library does not say which they are.
std::optional<std::vector<std::string>> kernels_from_ptx(const Tree& tree, const GpuLibrary& library,
                                                         const std::string& gpu) {
  const std::string kind = "kernels with only PTX for " + gpu + " in";
  const Json names = tree.summarise(kind.c_str(), library.path, [&](const fs::path& real) -> Json {
    const FileBytes file(real);
    return first_ptx_kernels(file, read_elf(file).sections[".nv_fatbin"],
                             [&](const auto& unit) { return fit_of(unit, gpu).ptx_isa.has_value(); });
  });
  if (names.is_null() || contains(names, "")) return std::nullopt;
  return names.get<std::vector<std::string>>();
}

// An engine has other back ends than these. It has no other router or alignment.
bool is_quantised_back_end(const std::string& kernel) {
  return matches_any({"*marlin*", "*machete*", "*wna16*", "*gptq*", "*awq*"}, lower(kernel));
}

// The driver compiles each source file's PTX when one of its kernels is first launched, so the rest still
// run.
void add_uncompilable(const Tree& tree, const GpuLibraries& libraries, const std::string& gpu,
                      const std::string& driver_isa, Json& extension) {
  const bool has_principal = std::ranges::any_of(libraries, is_principal, &GpuLibrary::path);
  std::vector<std::string> parts;
  std::string newest;
  bool essential = false;
  for (const auto& [library, fit] : libraries_for(libraries, gpu)) {
    const std::string isa = fit.ptx_isa.value_or("");
    if (!runs_from_ptx(*library, fit) || Version::parse(isa) <= Version::parse(driver_isa)) continue;
    const auto kernels = fit.native ? kernels_from_ptx(tree, *library, gpu) : std::nullopt;
    if (kernels && kernels->empty()) continue;
    if (Version::parse(isa) > Version::parse(newest)) newest = isa;
    const std::string which = kernels ? join(*kernels, ", ") : (fit.native ? "some kernels" : "every kernel");
    parts.push_back(fmt::format("{} in {}", which, library->path.filename().string()));
    if (!has_principal || is_principal(library->path))
      essential = essential || !kernels || !std::ranges::all_of(*kernels, is_quantised_back_end);
  }
  if (parts.empty()) return;
  constexpr size_t kMostNamed = 6;
  if (const size_t count = parts.size(); count > kMostNamed + 1) {
    parts.resize(kMostNamed);
    parts.push_back(fmt::format("those of {} more libraries", count - kMostNamed));
  }
  const std::optional<int> driver = first_driver_for_ptx_isa(newest);
  extension["uncompilable"] = {{"kernels", join(parts, "; ")},
                               {"gpu", gpu},
                               {"isa", newest},
                               {"driver", driver ? fmt::format("{} or later", *driver) : "the newest"},
                               {"essential", essential}};
}

// Kernels have their names among the host's constants. Where those cannot be read, a MoE library may hold
// them.
bool may_hold_iq_kernels(const Tree& tree, const fs::path& library) {
  if (matches_any({"*ggml*", "*gguf*", "*llama*"}, library.filename().string())) return true;
  const Json holds = tree.summarise("IQ kernels in", library, [](const fs::path& real) {
    constexpr size_t kMostBytes = size_t{64} << 20;
    const FileBytes file(real);
    ElfFile elf = read_elf(file);
    return Json(std::ranges::any_of(std::array{".rodata", ".dynstr"}, [&](const char* name) {
      const std::string text =
          file.at(elf.sections[name].offset, std::min<uint64_t>(elf.sections[name].size, kMostBytes));
      return std::ranges::any_of(std::array{"iq1_s", "iq2_", "iq3_"},
                                 [&](const char* type) { return text.find(type) != std::string::npos; });
    }));
  });
  return holds.is_null() ? is_principal(library) : holds == true;
}

// Where the code does not name its compiler, the version of its PTX does.
std::optional<std::string> compiler_of(const GpuLibrary& library) {
  if (!library.code.nvcc.empty()) return library.code.nvcc;
  for (const std::string& code : *library.code.units.begin()) {
    if (auto toolkit = toolkit_of_ptx_isa(code.substr(code.find('/') + 1))) return toolkit;
  }
  return std::nullopt;
}

}  // namespace

std::string describe_targets(const GpuLibraries& libraries) {
  std::vector<std::string> names;
  for (const GpuLibrary& library : libraries) {
    for (const auto& unit : library.code.units) {
      for (const std::string& code : unit) add_once(names, code.substr(0, code.find('/')));
    }
  }
  std::ranges::sort(
      names, {}, [](const std::string& name) { return std::tuple(name.front() == 'c', name.size(), name); });
  return join(names, " ");
}

void add_code_facts(const Tree& tree, GpuLibraries libraries, bool is_all, const Json& host,
                    Json& extension) {
  std::erase_if(libraries, [](const GpuLibrary& library) { return library.code.units.empty(); });
  if (libraries.empty()) return;
  GpuLibraries principal = libraries;
  is_all = keep_principal(principal) || is_all;
  extension.update({{"library", principal.front().path}, {"targets", describe_targets(principal)}});
  for (const GpuLibrary& library : principal) set_if_known(extension, "built_by", compiler_of(library));
  for (const GpuLibrary& library : libraries) {
    // Searching takes time, and only this release is known to miscompile them.
    const std::string nvcc = compiler_of(library).value_or("");
    if (matches_any({"13.2", "13.2.*"}, nvcc) && extension["package"] != "torch" &&
        may_hold_iq_kernels(tree, library.path))
      extension["miscompiled_iq"] = {{"library", library.path}, {"built_by", nvcc}};
  }
  const std::string driver_isa = text_at(host, "/nvidia/ptx_isa");
  for (const Json& target : host["targets"]) {
    const std::string gpu = target["name"];
    if (gpu.starts_with("sm_") != (extension["vendor"] == "nvidia")) continue;
    const FitLibraries serving = libraries_for(principal, gpu);
    if (serving.empty() && is_all) extension["no_code_for"] = gpu;
    for (const auto& [library, fit] : serving) {
      if (runs_from_ptx(*library, fit))
        extension["ptx_only"] = {{"gpu", gpu}, {"isa", fit.ptx_isa.value_or("")}, {"library", library->path}};
    }
    if (!driver_isa.empty()) add_uncompilable(tree, libraries, gpu, driver_isa, extension);
  }
}

}  // namespace fmoe
