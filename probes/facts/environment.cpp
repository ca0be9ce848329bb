#include "probes/facts/environment.hpp"

#include "core/text.hpp"

namespace fmoe {
namespace {

// uv's environments have no pip, and a bare `pip` is another's unless this one is active.
std::string pip_command(const Installation& installation, const std::string& kind, const fs::path& prefix) {
  const bool is_active =
      installation.variable(kind == "conda" ? "CONDA_PREFIX" : "VIRTUAL_ENV") == prefix.string();
  if (kind == "uv") return is_active ? "uv pip" : "VIRTUAL_ENV=" + shell_quote(prefix.string()) + " uv pip";
  return is_active || kind == "system" ? "pip" : shell_quote((prefix / "bin/python").string()) + " -m pip";
}

}  // namespace

std::optional<fs::path> main_site(const Installation& installation) {
  const std::vector<std::string> added = split(installation.variable("PYTHONPATH").value_or(""), ':');
  std::optional<fs::path> site;
  for (const std::string& folder : installation.python_path) {
    if (!glob_match("*/python3*/*-packages", folder)) continue;
    if (!contains(added, folder) && !glob_match("*/.local/lib/python3*", folder)) return folder;
    if (!site) site = folder;
  }
  return site;
}

fs::path prefix_of(const fs::path& site) { return site.parent_path().parent_path().parent_path(); }

Json environment_facts(const Installation& installation) {
  Json facts = {{"path", installation.python_path}, {"pip", "pip"}};
  const std::optional<fs::path> site = main_site(installation);
  if (!site) return facts;
  const Tree& tree = installation.package_tree;
  const fs::path prefix = prefix_of(*site);
  const char* kind = tree.exists(prefix / "conda-meta") ? "conda" : "system";
  if (tree.exists(prefix / "pyvenv.cfg")) kind = tree.field(prefix / "pyvenv.cfg", "uv", '=') ? "uv" : "venv";
  facts.update({{"kind", kind}, {"prefix", prefix}, {"pip", pip_command(installation, kind, prefix)}});
  return facts;
}

}  // namespace fmoe
