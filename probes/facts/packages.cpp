#include "core/text.hpp"
#include "probes/facts/facts.hpp"
#include "probes/python.hpp"

namespace fmoe {
namespace {

// The first folder on the path that has the module.
std::optional<fs::path> find_module(const Installation& installation, const std::string& name) {
  for (const fs::path folder : installation.python_path) {
    if (installation.package_tree.exists(folder / name / "__init__.py")) return folder / name;
  }
  return std::nullopt;
}

// From a line such as `cuda: Optional[str] = '13.0'`. Nothing for None.
std::optional<std::string> assigned_text(const std::string& source, const std::string& name) {
  for (const std::string& line : split(source, '\n')) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos || trim(line.substr(0, std::min(equals, line.find(':')))) != name)
      continue;
    const size_t open = line.find_first_of("'\"", equals);
    if (open != std::string::npos)
      return line.substr(open + 1, std::min<size_t>(line.find(line[open], open + 1) - open - 1, 80));
  }
  return std::nullopt;
}

Json torch_facts(const Installation& installation) {
  for (const fs::path folder : installation.python_path) {
    const std::string source = installation.package_tree.read(folder / "torch/version.py").value_or("");
    const auto version = assigned_text(source, "__version__");
    if (!version) continue;
    Json facts = {{"version", *version}};
    for (const char* name : {"cuda", "hip", "rocm"}) set_if_known(facts, name, assigned_text(source, name));
    // The version's own tag proves nothing: PyPI's CUDA build has none, and nor do some ROCm builds.
    facts["vendor"] = facts.contains("hip") ? "amd" : (facts.contains("cuda") ? "nvidia" : "none");
    return facts;
  }
  return nullptr;
}

// Where a distribution's interpreter, a virtual environment's base or conda would keep it.
std::optional<bool> has_python_header(const Installation& installation, const fs::path& site) {
  const std::string name = site.parent_path().filename();
  if (!glob_match("python3.*", name)) return std::nullopt;
  const fs::path prefix = site.parent_path().parent_path().parent_path();
  const Tree& tree = installation.package_tree;
  std::vector<fs::path> prefixes = {prefix, "/usr", "/usr/local"};
  if (const auto home = tree.field(prefix / "pyvenv.cfg", "home", '='))
    prefixes.push_back(fs::path(*home).parent_path());
  return std::ranges::any_of(prefixes, [&](const fs::path& base) {
    return tree.exists(base / "include" / name / "Python.h") ||
           installation.tree.exists(base / "include" / name / "Python.h");
  });
}

Json triton_facts(const Installation& installation, const Json& packages) {
  std::vector<std::string> owners;
  for (const char* name : {"triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm"}) {
    if (packages.contains(name)) owners.emplace_back(name);
  }
  if (owners.empty()) return nullptr;
  Json facts = {{"owners", join(owners, " ")},
                {"owner_count", owners.size()},
                {"version", packages[owners.front()]["version"]}};
  const std::optional<fs::path> folder = find_module(installation, "triton");
  if (!folder) return facts;
  // With several owners, the files are those of whichever came last.
  set_if_known(
      facts, "version",
      assigned_text(installation.package_tree.read(*folder / "__init__.py").value_or(""), "__version__"));
  set_if_known(facts, "python_header", has_python_header(installation, folder->parent_path()));
  facts["python"] = folder->parent_path().parent_path().filename();
  return facts;
}

Json freetoken_facts(const Installation& installation) {
  const std::optional<fs::path> folder = find_module(installation, "freetoken");
  if (!folder) return nullptr;
  const std::string source =
      installation.package_tree.read(*folder / "kernel/triton/moe_align.py").value_or("");
  // It tries sgl_kernel before it reads the variable, and then never reaches Triton's histogram.
  const bool has_sgl_kernel = find_module(installation, "sgl_kernel").has_value();
  return {{"aligns_with_triton", !has_sgl_kernel},
          {"honours_align_switch",
           !has_sgl_kernel && source.find("FREETOKEN_MOE_ALIGN_IMPL") != std::string::npos}};
}

}  // namespace

Json package_facts(const Installation& installation) {
  Json packages = Json::object();
  for (const auto& [name, version] :
       installed_packages(installation.package_tree, installation.python_path)) {
    if (bears_on_moe(name)) packages[name] = {{"version", version}};
  }
  return {{"packages", packages},
          {"torch", torch_facts(installation)},
          {"triton", triton_facts(installation, packages)},
          {"freetoken", freetoken_facts(installation)}};
}

}  // namespace fmoe
