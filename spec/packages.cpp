#include "spec/packages.hpp"

#include "core/embedded.hpp"
#include "core/sorting.hpp"
#include "spec/declaration.hpp"
#include "spec/engine.hpp"

namespace fmoe {

std::span<const EmbeddedFile> package_lists();

void from_json(const Json& json, Builder& builder) {
  Declaration(json)
      .required("name", builder.name)
      .required("module", builder.module)
      .optional("marker", builder.marker)
      .optional("through_tvm_ffi", builder.through_tvm_ffi)
      .optional("prebuilt", builder.prebuilt)
      .optional("nvcc_variable", builder.nvcc_variable)
      .optional("header", builder.header)
      .optional("oldest_nvcc", builder.oldest_nvcc)
      .optional("only_for", builder.only_for)
      .optional("is_optional", builder.is_optional)
      .optional("runs_ninja", builder.runs_ninja)
      .optional("is_only_tried", builder.is_only_tried)
      .finish();
}

void from_json(const Json& json, Package& package) {
  Declaration(json)
      .optional("name", package.name)
      .optional("shown", package.shown)
      .optional("runs_nvcc", package.runs_nvcc)
      .optional("gpu_code", package.gpu_code)
      .optional("loose_code", package.loose_code)
      .optional("module", package.module)
      .optional("loaded_code", package.loaded_code)
      .optional("checks_torch_build", package.checks_torch_build)
      .optional("builder", package.builder)
      .optional("companions", package.companions)
      .optional("companion_waiver", package.companion_waiver)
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

std::vector<Builder> known_builders() {
  std::vector<Builder> builders;
  for (const Package& package : known_packages()) {
    if (!package.builder.name.empty()) builders.push_back(package.builder);
  }
  // A finding names the first that meets its fault, so those that an engine cannot do without come first.
  sort_rising(builders, &Builder::is_optional);
  return builders;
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
