#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/facts.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

using Distributions = std::map<std::string, Distribution>;

constexpr std::array kTritonNames = {"triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm"};

// From a line such as `Requires-Dist: triton (==3.6.0) ; platform_system == "Linux"`.
void add_triton_pin(const Tree& tree, const fs::path& metadata, Json& facts) {
  for (std::string line : tree.lines(metadata, "Requires-Dist:*triton*==*")) {
    std::erase_if(line, [](char c) { return c == ' ' || c == '(' || c == ')'; });
    const std::string requirement = line.substr(0, line.find(';')).substr(line.find(':') + 1);
    const std::vector<std::string> parts = split(requirement, '=');
    if (parts.size() == 2 && contains(kTritonNames, parts[0]) && Version::parse(parts[1]))
      facts["triton_pin"] = {{"name", parts[0]}, {"version", parts[1]}};
  }
}

Json torch_facts(const Installation& installation, const Distributions& packages) {
  const Tree& tree = installation.package_tree;
  const std::optional<fs::path> folder = find_module(installation, "torch", "version.py");
  if (!folder) return nullptr;
  const fs::path file = *folder / "version.py";
  const auto version = assigned_text(tree, file, "__version__");
  if (!version) {
    tree.mark_unknown(file, "it has no __version__");
    return Json::object();
  }
  Json facts = {{"version", *version}};
  for (const char* name : {"cuda", "hip", "rocm"}) set_if_known(facts, name, assigned_text(tree, file, name));
  // The version's own tag proves nothing: PyPI's CUDA build has none, and nor do some ROCm builds.
  facts["vendor"] = facts.contains("hip") ? "amd" : (facts.contains("cuda") ? "nvidia" : "none");
  if (const auto cuda = Version::parse(facts.value("cuda", ""))) facts["cuda_major"] = cuda->part(0);
  if (!packages.contains("torch")) return facts;
  add_triton_pin(tree, packages.at("torch").metadata, facts);
  // ROCm's multi-architecture wheels have each GPU's code in a package of its own.
  if (!tree.lines(packages.at("torch").metadata, "Provides-Extra:*device-gfx*").empty())
    facts["device_packages"] = true;
  return facts;
}

// Where a distribution's interpreter, a virtual environment's base or conda would keep it.
std::optional<bool> has_python_header(const Installation& installation, const fs::path& site) {
  const std::string name = site.parent_path().filename();
  if (!glob_match("python3.*", name)) return std::nullopt;
  const Tree& tree = installation.package_tree;
  std::vector<fs::path> prefixes = {prefix_of(site), "/usr", "/usr/local"};
  if (const auto home = tree.field(prefix_of(site) / "pyvenv.cfg", "home", '='))
    prefixes.push_back(fs::path(*home).parent_path());
  return std::ranges::any_of(prefixes, [&](const fs::path& base) {
    const fs::path header = base / "include" / name / "Python.h";
    // This machine's /usr says nothing about a copied host's.
    return installation.tree.exists(header) || (base == prefixes.front() && tree.exists(header));
  });
}

Json triton_facts(const Installation& installation, const Distributions& packages) {
  std::vector<std::string> owners;
  std::ranges::copy_if(kTritonNames, std::back_inserter(owners),
                       [&](const char* name) { return packages.contains(name); });
  const std::optional<fs::path> folder = find_module(installation, "triton");
  if (owners.empty() && !folder) return nullptr;
  Json facts = {{"owners", join(owners, " ")}, {"owner_count", owners.size()}};
  if (!owners.empty()) facts["version"] = packages.at(owners.front()).version;
  if (!folder) return facts;
  // With several owners, the files are those of whichever came last.
  const fs::path source = *folder / "__init__.py";
  const auto version = assigned_text(installation.package_tree, source, "__version__");
  if (!version) installation.package_tree.mark_unknown(source, "it has no __version__");
  set_if_known(facts, "version", version);
  set_if_known(facts, "python_header", has_python_header(installation, folder->parent_path()));
  facts.update({{"folder", *folder}, {"python", folder->parent_path().parent_path().filename()}});
  return facts;
}

// The modules that a distribution installs. Only those whose name does not say are read: a RECORD can be
// huge.
Json modules_of(const Tree& tree, const std::string& name, const fs::path& record) {
  if (!matches_any({"sgl*-*", "kt-kernel", "amd-aiter", "amd-mori", "llama-cpp-python"}, name))
    return nullptr;
  return tree.summarise("modules in", record, [](const fs::path& real) {
    std::set<std::string> modules;
    for (const std::string& line : split(read_file(real), '\n')) {
      const size_t slash = line.find('/');
      if (slash != std::string::npos && line.substr(slash).starts_with("/__init__.py,"))
        modules.insert(line.substr(0, slash));
    }
    return Json(modules);
  });
}

}  // namespace

bool mentions(const Tree& tree, const fs::path& file, const std::string& word) {
  return tree.summarise(word.c_str(), file, [&](const fs::path& real) -> Json {
    return read_file(real).find(word) != std::string::npos;
  }) == true;
}

Json package_facts(const Installation& installation) {
  const Distributions found = installed_packages(installation);
  Json packages = Json::object();
  for (const auto& [name, package] : found) {
    packages[name] = {{"version", package.version}};
    const Tree& tree = installation.package_tree;
    const fs::path folder = package.metadata.parent_path();
    // The file can hold a URL with a password, so a snapshot gets only this answer.
    if (mentions(tree, folder / "direct_url.json", "\"editable\"")) packages[name]["editable"] = true;
    if (const Json modules = modules_of(tree, name, folder / "RECORD"); modules.is_array())
      packages[name]["modules"] = modules;
    // A source build has the same name, and a platform's tag.
    if (name == "transformer-engine" && tree.field(folder / "WHEEL", "Tag", ':') == "py3-none-any")
      packages[name]["pure_python"] = true;
  }
  const Json torch = torch_facts(installation, found);
  const Json triton = triton_facts(installation, found);
  return {{"packages", packages},
          {"environment", environment_facts(installation)},
          {"torch", torch},
          {"triton", triton},
          {"freetoken", freetoken_facts(installation, torch, triton)}};
}

}  // namespace fmoe
