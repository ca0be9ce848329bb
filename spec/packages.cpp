#include "spec/packages.hpp"

#include "core/embedded.hpp"
#include "spec/declaration.hpp"
#include "spec/engine.hpp"

namespace fmoe {

std::span<const EmbeddedFile> package_lists();

void from_json(const Json& json, Package& package) {
  Declaration(json)
      .optional("name", package.name)
      .optional("shown", package.shown)
      .optional("runs_nvcc", package.runs_nvcc)
      .optional("gpu_code", package.gpu_code)
      .optional("loose_code", package.loose_code)
      .finish();
}

const std::vector<Package>& known_packages() {
  static const std::vector<Package> all = [] {
    auto list = parse_json(package_lists().front().text, "packages.json").get<std::vector<Package>>();
    for (const Engine& engine : builtin_engines())
      list.insert(list.end(), engine.packages.begin(), engine.packages.end());
    return list;
  }();
  return all;
}

std::vector<std::string> shown_packages(Shown screen) {
  std::vector<std::string> names;
  for (const Package& package : known_packages()) {
    if (package.shown == Shown::always) names.push_back(package.name);
  }
  for (const Package& package : known_packages()) {
    if (package.shown == Shown::by_probe && screen == Shown::by_probe) names.push_back(package.name);
  }
  return names;
}

}  // namespace fmoe
