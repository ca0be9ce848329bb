#include "probes/facts/builders.hpp"

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/facts.hpp"
#include "probes/facts/nvidia_targets.hpp"
#include "probes/facts/source_sign.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

struct ToolkitChoice {
  fs::path home;
  std::string chosen_by;
  bool is_named = false;  // By a variable, which every builder takes literally.
};

// All of them look as torch does. An empty CUDA_HOME is passed over, and an empty CUDA_PATH is not.
ToolkitChoice builders_toolkit(const Installation& installation) {
  if (const std::string home = installation.variable("CUDA_HOME").value_or(""); !home.empty())
    return {home, "CUDA_HOME", true};
  if (const auto home = installation.variable("CUDA_PATH")) return {*home, "CUDA_PATH", true};
  if (const auto nvcc = find_tool(installation, "nvcc"))
    return {nvcc->parent_path().parent_path(), "the nvcc on PATH"};
  return {"/usr/local/cuda", "default"};
}

// The toolkit's folders, the system's, and those that variables add.
bool finds_header(const Installation& installation, const fs::path& home, const std::string& header) {
  const Tree& tree = installation.tree;
  std::vector<fs::path> folders = {"/usr/include", "/usr/local/include"};
  // nvcc adds the folders beside its own file, which a link or a wrapper may lead away from.
  for (const fs::path& top :
       {home, tree.resolve(home / "bin/nvcc").value_or("").parent_path().parent_path()}) {
    folders.push_back(top / "include");
    for (const fs::path& target : tree.list(top / "targets")) folders.push_back(target / "include");
  }
  for (const char* name : {"CPATH", "CPLUS_INCLUDE_PATH"})
    std::ranges::copy(split(installation.variable(name).value_or(""), ':'), std::back_inserter(folders));
  for (const char* name : {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "FLASHINFER_EXTRA_CUDAFLAGS"}) {
    for (const std::string& word : split(installation.variable(name).value_or(""), ' ')) {
      if (contains(word, '/')) folders.emplace_back(word.substr(word.find('/')));
    }
  }
  return std::ranges::any_of(folders, [&](const fs::path& folder) { return tree.exists(folder / header); });
}

std::optional<fs::path> environment_bin_with(const Installation& installation, const std::string& program) {
  const std::optional<fs::path> site = main_site(installation);
  if (!site || contains(program, '/')) return std::nullopt;
  const fs::path bin = prefix_of(*site) / "bin";
  return installation.package_tree.exists(bin / program) ? std::optional(bin) : std::nullopt;
}

// The environment's bin, if only that has the program and PATH leaves it out.
std::optional<fs::path> inactive_bin_with(const Installation& installation, const std::string& program) {
  std::optional<fs::path> bin = environment_bin_with(installation, program);
  if (!bin || find_tool(installation, program) ||
      contains(split(installation.variable("PATH").value_or(""), ':'), bin->string()))
    return std::nullopt;
  return bin;
}

// A CXX that names no program is among the bad variables.
bool finds_cxx(const Installation& installation) {
  return installation.variable("CXX") || finds_program(installation, "c++") ||
         finds_program(installation, "g++");
}

bool is_in_use(const Installation& installation, const Builder& builder, const Json& targets) {
  const bool has_gpu = targets.empty() || std::ranges::any_of(targets, [&](const Json& target) {
                         return glob_match(builder.only_for, text_at(target, "/name"));
                       });
  const bool has_own_nvcc = !installation.variable(builder.nvcc_variable).value_or("").empty();
  return has_gpu && !has_own_nvcc && !builder.is_only_tried && builder_folder(installation, builder);
}

// From 1.0, SGLang takes the nvcc that its wheels install when the host has none.
bool falls_back_to_wheels(const Installation& installation, const Builder& builder) {
  const std::optional<fs::path> folder = find_module(installation, builder.module);
  return folder && mentions(installation.package_tree, *folder / "kernels/jit/utils/compile/toolchain.py",
                            "_pip_cuda_home");
}

void add_missing_parts(const Installation& installation, const Builder& builder, const fs::path& home,
                       Json& facts) {
  const auto add = [&](const char* kind, const std::string& name) {
    Json& list = facts[kind];
    const auto known = std::ranges::find(list, Json(name), [](const Json& part) { return part["name"]; });
    if (known == list.end()) list.push_back({{"name", name}, {"builder", builder.name}});
  };
  for (const std::string& header : {std::string("cuda_runtime.h"), builder.header}) {
    if (!header.empty() && !finds_header(installation, home, header)) add("missing_headers", header);
  }
  if (builder.runs_ninja && !finds_program(installation, "ninja")) add("missing_programs", "ninja");
  if (const auto bin = inactive_bin_with(installation, "ninja");
      bin && builder.runs_ninja && !facts.contains("ninja_off_path"))
    facts["ninja_off_path"] = {{"builder", builder.name}, {"folder", shell_quote(bin->string())}};
  if (!finds_cxx(installation)) add("missing_programs", "g++");
}

void add_unknown_target(const Builder& builder, const Json& nvcc, const Json& targets, Json& facts) {
  const std::optional<Version> version = Version::parse(text_at(nvcc, "/version"));
  for (const Json& target : targets) {
    const std::string first = first_toolkit_for(target["name"]).value_or("0");
    const std::string needed =
        Version::parse(first) > Version::parse(builder.oldest_nvcc) ? first : builder.oldest_nvcc;
    if (version && version < Version::parse(needed) && !facts.contains("nvcc_too_old"))
      facts["nvcc_too_old"] = {{"builder", builder.name}, {"target", target["name"]}, {"needed", needed}};
  }
}

// nvcc only drives other programs, which wheels and conda's packages install apart. Its profile says where it
// looks for them, so a toolkit with another layout, such as Debian's or Nix's, is not judged.
std::optional<std::string> missing_nvcc_part(const Installation& installation, const fs::path& home) {
  const Tree& tree = installation.tree;
  const fs::path bin = tree.resolve(home / "bin/nvcc").value_or("").parent_path();
  const auto looks_in = [&](const char* folder) { return mentions(tree, bin / "nvcc.profile", folder); };
  if (!looks_in("$(TOP)/nvvm/bin") && !looks_in("$(TOP)/$(_NVVM_BRANCH_)/bin")) return std::nullopt;
  std::vector<fs::path> tops = tree.list(bin.parent_path() / "targets");
  tops.push_back(bin.parent_path());
  if (std::ranges::none_of(tops, [&](const fs::path& top) { return tree.exists(top / "nvvm/bin/cicc"); }) &&
      !tree.exists(bin / "cicc") && !find_tool(installation, "cicc"))
    return "cicc";
  if (!tree.exists(bin / "ptxas") && !find_tool(installation, "ptxas")) return "ptxas";
  return std::nullopt;
}

// The ROCm that AITER would take, if that has no hipcc. A folder that is not there is among the bad
// variables.
std::optional<fs::path> rocm_without_hipcc(const Installation& installation) {
  const Tree& tree = installation.tree;
  for (const char* name : {"ROCM_HOME", "ROCM_PATH"}) {
    const fs::path home = installation.variable(name).value_or("");
    if (!home.empty())
      return tree.exists(home) && !tree.exists(home / "bin/hipcc") ? std::optional(home) : std::nullopt;
  }
  if (finds_program(installation, "hipcc") || tree.exists("/opt/rocm/bin/hipcc") ||
      find_module(installation, "_rocm_sdk_devel", "bin/hipcc"))
    return std::nullopt;
  return "/opt/rocm";
}

Json rocm_builder_facts(const Installation& installation) {
  for (const Builder& builder : known_builders()) {
    if (!builder.only_for.starts_with("gfx") || builder.is_optional || !builder_folder(installation, builder))
      continue;
    if (const auto home = rocm_without_hipcc(installation))
      return {{"without_hipcc", {{"builder", builder.name}, {"rocm", *home}}}};
  }
  return nullptr;
}

}  // namespace

bool finds_program(const Installation& installation, const std::string& name) {
  return find_program(installation, name) || environment_bin_with(installation, name);
}

std::optional<fs::path> builder_folder(const Installation& installation, const Builder& builder) {
  if (builder.through_tvm_ffi && !find_module(installation, "tvm_ffi")) return std::nullopt;
  // The marker counts only in the copy that is imported, and not in one that it hides.
  const std::optional<fs::path> folder = find_module(installation, builder.module);
  return folder && installation.package_tree.exists(*folder / builder.marker) ? folder : std::nullopt;
}

bool is_prebuilt(const Installation& installation, const Builder& builder) {
  return !builder.prebuilt.empty() && find_module(installation, builder.prebuilt, ".");
}

Json builder_facts(const Installation& installation, const Json& facts) {
  if (facts["amd"]["compute_count"] > 0 && text_at(facts, "/torch/vendor") == "amd")
    return rocm_builder_facts(installation);
  if (facts["nvidia"]["gpu_count"] == 0 || text_at(facts, "/torch/vendor") != "nvidia") return nullptr;
  const ToolkitChoice toolkit = builders_toolkit(installation);
  const bool has_nvcc = toolkit.home.is_absolute() && installation.tree.exists(toolkit.home / "bin/nvcc");
  Json result = {{"toolkit", toolkit.home},
                 {"chosen_by", toolkit.chosen_by},
                 {"missing_headers", Json::array()},
                 {"missing_programs", Json::array()}};
  std::vector<std::string> names;
  std::vector<std::string> without_nvcc;
  bool runs_nvcc = false;
  for (const Builder& builder : known_builders()) {
    // Of the entries for a builder's releases, the first that fits describes it.
    if (contains(names, builder.name) || !is_in_use(installation, builder, facts["targets"])) continue;
    names.emplace_back(builder.name);
    if (is_prebuilt(installation, builder)) continue;
    if (has_nvcc) {
      add_missing_parts(installation, builder, toolkit.home, result);
      runs_nvcc = true;
      add_unknown_target(builder, facts["toolchain"].value("nvcc", Json()), facts["targets"], result);
    } else if (toolkit.is_named || !(builder.is_optional || falls_back_to_wheels(installation, builder))) {
      without_nvcc.emplace_back(builder.name);
    }
  }
  if (names.empty()) return nullptr;
  result["names"] = join(names, ", ");
  if (runs_nvcc) set_if_known(result, "missing_nvcc_part", missing_nvcc_part(installation, toolkit.home));
  if (without_nvcc.empty()) return result;
  result["without_nvcc"] = join(without_nvcc, ", ");
  if (contains(without_nvcc, "FlashInfer") &&
      shows(installation, {"vllm", "entrypoints/cli/download_kernels.py", ""}))
    result["kernel_download"] = "vllm download-kernels";
  if (const auto other = find_tool(installation, "nvcc", {}, "/usr/local/cuda/bin"))
    result["other_toolkit"] = other->parent_path().parent_path();
  return result;
}

}  // namespace fmoe
