#include "probes/facts/source_sign.hpp"

#include <algorithm>

#include "probes/facts/facts.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/declaration.hpp"

namespace fmoe {
namespace {

// torch is known by its version file, as everywhere among the facts.
std::optional<fs::path> module_folder(const Installation& installation, const std::string& module) {
  return find_module(installation, module, module == "torch" ? "version.py" : "__init__.py");
}

}  // namespace

void from_json(const Json& json, SourceSign& sign) {
  Declaration(json.is_string() ? Json{{"module", json}} : json)
      .required("module", sign.module)
      .optional("file", sign.file)
      .optional("words", sign.words)
      .finish();
}

bool shows(const Installation& installation, const SourceSign& sign) {
  if (sign.module.empty()) return false;
  const Tree& tree = installation.package_tree;
  const std::optional<fs::path> folder = module_folder(installation, sign.module);
  if (!folder) return false;
  const fs::path pattern = *folder / sign.file;
  const bool is_glob = sign.file.find('*') != std::string::npos;
  return std::ranges::any_of(
      is_glob ? tree.list(pattern.parent_path(), pattern.filename().string()) : std::vector{pattern},
      [&](const fs::path& file) {
        return sign.words.empty() ? tree.exists(file) : mentions(tree, file, sign.words);
      });
}

bool shows_any(const Installation& installation, const std::vector<SourceSign>& signs) {
  return std::ranges::any_of(signs, [&](const SourceSign& sign) { return shows(installation, sign); });
}

}  // namespace fmoe
