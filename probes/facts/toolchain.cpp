#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/binary/device_code.hpp"
#include "probes/binary/elf.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/nvidia_targets.hpp"
#include "probes/host/libraries.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

// The banner that it would print, read out of the program: nothing found here may be run.
Json banner_version(const fs::path& program) {
  constexpr size_t kPiece = size_t{1} << 20;
  constexpr size_t kMostPieces = 64;
  constexpr size_t kOverlap = 64;
  const FileBytes file(program);
  const Extent constants =
      file.at(0, 4) == "\177ELF" ? read_elf(file).sections[".rodata"] : Extent{0, kPiece};
  for (uint64_t at = 0; at < std::min(constants.size, kMostPieces * kPiece); at += kPiece) {
    if (const std::string version = cuda_release_in(file.at(constants.offset + at, kPiece + kOverlap));
        !version.empty())
      return version;
  }
  throw Unreadable("it holds no version");
}

Json cuda_program(const Tree& tree, const fs::path& path) {
  if (!tree.exists(path)) return nullptr;
  Json facts = {{"path", path}};
  const Json text = tree.summarise("version of", path, banner_version);
  if (const auto version = text.is_string() ? Version::parse(text.get<std::string>()) : std::nullopt)
    facts.update({{"version", text},
                  {"release", fmt::format("{}.{}", version->part(0), version->part(1))},
                  {"major", version->part(0)}});
  return facts;
}

void add_cuda_compiler(const Installation& installation, Json& facts) {
  std::optional<Place> nvcc;
  if (const auto found = find_tool(installation, "nvcc", {"CUDA_HOME", "CUDA_PATH"}, "/usr/local/cuda/bin"))
    nvcc = {&installation.tree, *found};
  for (const fs::path site : installation.python_path) {
    for (const fs::path& wheel : installation.package_tree.list(site / "nvidia", "cu[0-9]*")) {
      if (!nvcc && installation.package_tree.exists(wheel / "bin/nvcc"))
        nvcc = {&installation.package_tree, wheel / "bin/nvcc"};
    }
  }
  if (!nvcc) return;
  const Tree& tree = *nvcc->tree;
  const fs::path home = tree.resolve(nvcc->path).value_or("").parent_path().parent_path();
  facts.update({{"nvcc", cuda_program(tree, nvcc->path)},
                {"ptxas", cuda_program(tree, home / "bin/ptxas")},
                {"nvvm", cuda_program(tree, home / "nvvm/bin/cicc")}});
}

// Wheels install the compiler's parts apart. Only PTX of a later release than the assembler's is refused, and
// only an nvcc that is run matters.
bool wheels_write_newer_ptx(const Json& packages, const std::string& nvcc) {
  const auto release = [&](const char* path) {
    const Version version = Version::parse(text_at(packages, path)).value_or(Version());
    return std::pair(version.part(0), version.part(1));
  };
  return packages.contains("nvidia-cuda-nvcc") && matches_any({"", "*-packages/nvidia/*"}, nvcc) &&
         release("/nvidia-nvvm/version") > release("/nvidia-cuda-nvcc/version");
}

// Triton brings its own assembler, and from 3.6 a second one for Blackwell.
Json triton_assembler(const Installation& installation, const Json& facts) {
  const fs::path bundled = text_at(facts, "/triton/folder") / fs::path("backends/nvidia/bin");
  for (const Json& target : facts["targets"]) {
    const std::optional<std::string> needed = first_toolkit_for(target["name"]);
    if (!needed || !bundled.is_absolute()) continue;
    const bool is_second = Version::parse(*needed) >= Version::parse("12.8") &&
                           installation.package_tree.exists(bundled / "ptxas-blackwell");
    const char* variable = is_second ? "TRITON_PTXAS_BLACKWELL_PATH" : "TRITON_PTXAS_PATH";
    const std::string chosen = installation.variable(variable).value_or("");
    // Triton passes over a path that is not there.
    Json ptxas = chosen.empty() ? Json() : cuda_program(installation.tree, chosen);
    if (ptxas.is_null())
      ptxas = cuda_program(installation.package_tree, bundled / (is_second ? "ptxas-blackwell" : "ptxas"));
    if (ptxas.is_null()) continue;
    ptxas.update({{"target", target["name"]}, {"needed", *needed}, {"variable", variable}});
    return ptxas;
  }
  return nullptr;
}

Json hip_compiler(const Installation& installation) {
  const Tree& tree = installation.tree;
  const std::optional<fs::path> hipcc =
      find_tool(installation, "hipcc", {"ROCM_PATH", "HIP_PATH"}, "/opt/rocm/bin");
  if (!hipcc) return nullptr;
  Json facts = {{"path", *hipcc}};
  const fs::path home = tree.resolve(*hipcc).value_or("").parent_path().parent_path();
  for (const char* file : {"bin/.hipVersion", "share/hip/version"}) {
    const auto part = [&](const char* key) { return tree.field(home / file, key, '=').value_or("0"); };
    if (part("HIP_VERSION_MAJOR") != "0")
      facts["version"] =
          join({part("HIP_VERSION_MAJOR"), part("HIP_VERSION_MINOR"), part("HIP_VERSION_PATCH")}, ".");
  }
  return facts;
}

// Triton takes the whole of CC for one program, even when it is empty or holds spaces.
void add_c_compiler(const Installation& installation, Json& facts) {
  const std::optional<std::string> chosen = installation.variable("CC");
  std::optional<fs::path> usual = find_tool(installation, "gcc");
  if (!usual) usual = find_tool(installation, "clang");
  facts["c_compiler"] = nullptr;
  if (const std::optional<fs::path> path = chosen ? find_program(installation, *chosen) : usual)
    facts["c_compiler"] = {{"path", *path}, {"file", installation.tree.resolve(*path).value_or("")}};
  else if (usual)
    facts["c_compiler_without_cc"] = *usual;
}

// A wheel's file name has only the major version, and its package the rest.
Json versioned_library(const std::vector<Place>& folders, const std::string& name, const Json& packages,
                       const std::string& wheel = "") {
  const std::optional<Place> found = best_library(folders, name + ".so*");
  if (!found) return nullptr;
  Json facts = {{"path", found->path}};
  const std::string file = found->path.filename();
  if (!file.starts_with(name + ".so.")) return facts;
  const std::string version = file.substr(name.size() + 4);
  facts["version"] = version;
  for (const std::string& package : {wheel, fmt::format("{}-cu{}", wheel, version)}) {
    if (packages.contains(package) && !contains(version, '.') &&
        text_at(packages[package], "/version").starts_with(version + "."))
      facts["version"] = packages[package]["version"];
  }
  return facts;
}

}  // namespace

std::optional<fs::path> find_tool(const Installation& installation, const std::string& name,
                                  std::initializer_list<const char*> variables, const char* usual) {
  std::vector<fs::path> folders;
  for (const char* variable : variables) {
    if (const auto home = installation.variable(variable); home && !home->empty())
      folders.push_back(*home / fs::path("bin"));
  }
  std::ranges::copy(split(installation.variable("PATH").value_or("/usr/bin:/bin"), ':'),
                    std::back_inserter(folders));
  if (usual != nullptr) folders.emplace_back(usual);
  for (const fs::path& folder : folders) {
    if (installation.tree.exists(folder / name)) return folder / name;
  }
  return std::nullopt;
}

std::optional<fs::path> find_program(const Installation& installation, const std::string& name) {
  if (contains(name, '/') && !name.starts_with('/')) return name;
  const Tree& tree = installation.tree;
  std::optional<fs::path> path = find_tool(installation, name);
  if (name.starts_with('/') && tree.exists(name)) path = name;
  std::error_code error;
  // An empty name finds a folder of PATH.
  if (!path || fs::is_directory(tree.outside(tree.resolve(*path).value_or(*path)), error))
    return std::nullopt;
  return path;
}

Json toolchain_facts(const Installation& installation, const Json& facts) {
  const std::vector<Place> cuda = cuda_folders(installation);
  const std::vector<Place> rocm = rocm_folders(installation);
  const Json& packages = facts["packages"];
  Json result = {{"hipcc", hip_compiler(installation)},
                 {"triton_ptxas", triton_assembler(installation, facts)},
                 {"nvrtc", versioned_library(cuda, "libnvrtc", packages, "nvidia-cuda-nvrtc")},
                 {"cublas", versioned_library(cuda, "libcublas", packages, "nvidia-cublas")},
                 {"hiprtc", versioned_library(rocm, "libhiprtc", packages)},
                 {"rocblas", versioned_library(rocm, "librocblas", packages)},
                 {"hipblaslt", versioned_library(rocm, "libhipblaslt", packages)}};
  add_c_compiler(installation, result);
  add_cuda_compiler(installation, result);
  result["wheels_write_newer_ptx"] = wheels_write_newer_ptx(packages, text_at(result, "/nvcc/path"));
  // Only for these does the machine's nvcc matter.
  std::vector<std::string> users;
  for (const Package& known : known_packages()) {
    if (known.runs_nvcc && packages.contains(known.name)) users.push_back(known.name);
  }
  if (!users.empty()) result["nvcc_users"] = join(users, ", ");
  return result;
}

}  // namespace fmoe
