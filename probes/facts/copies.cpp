#include "probes/facts/copies.hpp"

#include "core/text.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/package_libraries.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

fs::path site_of(const Distribution& copy) { return copy.metadata.parent_path().parent_path(); }

// A copy that an environment's own hides was replaced on purpose. One that hides the environment's own was
// not.
Json hidden_copies(const Installation& installation, const std::vector<NamedDistribution>& all) {
  const std::map<std::string, Distribution> installed(all.begin(), all.end());
  const std::optional<fs::path> own_site = main_site(installation);
  Json hidden = Json::array();
  for (const auto& [name, copy] : all) {
    const Distribution& used = installed.at(name);
    if (!bears_on_moe(name) || copy.version == used.version || site_of(copy) != own_site ||
        site_of(used) == own_site)
      continue;
    hidden.push_back({{"name", name},
                      {"version", copy.version},
                      {"folder", site_of(copy)},
                      {"used_version", used.version},
                      {"used_folder", site_of(used)}});
  }
  return hidden;
}

// Python's own lookup of a version takes whichever folder the file system lists first.
Json leftover_records(const std::vector<NamedDistribution>& all) {
  const std::map<std::string, Distribution> installed(all.begin(), all.end());
  Json leftovers = Json::array();
  for (const auto& [name, copy] : all) {
    const Distribution& used = installed.at(name);
    if (bears_on_moe(name) && site_of(copy) == site_of(used) && copy.version != used.version &&
        !copy.version.empty() && !used.version.empty())
      leftovers.push_back({{"name", name},
                           {"version", copy.version},
                           {"folder", shell_quote(copy.metadata.parent_path().string())},
                           {"used_version", used.version}});
  }
  return leftovers;
}

bool has_native_code(const Tree& tree, const std::string& module, const fs::path& folder) {
  return !kernel_libraries(tree, module, folder).empty() || !startup_libraries(tree, module, folder).empty();
}

// Python imports a folder whether or not an installer put it there, so a source tree hides a wheel too.
Json hiding_checkouts(const Installation& installation, const std::vector<NamedDistribution>& all) {
  const Tree& tree = installation.package_tree;
  const std::optional<fs::path> own_site = main_site(installation);
  if (!own_site) return Json::array();
  std::map<std::string, Json> checkouts;
  for (const Package& known : known_packages()) {
    for (const std::string& module : {known.gpu_code, known.module, known.builder.module}) {
      if (module.empty() || contains(module, '/')) continue;
      const fs::path own = *own_site / module;
      const std::optional<fs::path> used = find_module(installation, module);
      if (!used || !tree.exists(own / "__init__.py") || tree.resolve(*used) == tree.resolve(own)) continue;
      const bool is_installed_there = std::ranges::any_of(all, [&](const NamedDistribution& one) {
        return site_of(one.second) == used->parent_path() && one.second.metadata.filename() == "METADATA";
      });
      const bool is_unbuilt = has_native_code(tree, module, own) && !has_native_code(tree, module, *used);
      if (is_installed_there && !is_unbuilt) continue;
      checkouts[module] = {
          {"module", module}, {"folder", own}, {"used_folder", used->parent_path()}, {"unbuilt", is_unbuilt}};
    }
  }
  Json list = Json::array();
  for (const auto& [module, checkout] : checkouts) list.push_back(checkout);
  return list;
}

struct RecordedLibrary {
  std::string owner;
  std::string version;
  std::string hash_and_size;  // As RECORD has them: "sha256=...,1024".
};

std::map<fs::path, std::vector<RecordedLibrary>> recorded_libraries(
    const Tree& tree, const std::vector<NamedDistribution>& all) {
  std::map<fs::path, std::vector<RecordedLibrary>> libraries;
  for (const auto& [name, copy] : all) {
    const auto record =
        bears_on_moe(name) ? tree.resolve(copy.metadata.parent_path() / "RECORD") : std::nullopt;
    if (std::error_code error; !record || !fs::is_regular_file(tree.outside(*record), error)) continue;
    // A RECORD can list 100,000 files, so only the lines of libraries are taken apart.
    const std::string text = try_read_file(tree.outside(*record)).value_or("");
    for (size_t at = text.find(".so"); at != std::string::npos; at = text.find(".so", at)) {
      const size_t start = text.rfind('\n', at) + 1;
      at = text.find('\n', at);
      const std::string line = trim(text.substr(start, at - start));
      const std::string file = line.substr(0, line.find(','));
      if (!matches_any({"*.so", "*.so.[0-9]*"}, file)) continue;
      std::vector<RecordedLibrary>& owners = libraries[site_of(copy) / file];
      if (owners.empty() || owners.back().owner != name)
        owners.push_back({name, copy.version, line.substr(file.size())});
    }
  }
  return libraries;
}

// Installers let the last wheel overwrite a file that another owns. One entry for each set of owners.
Json overwritten_libraries(const Tree& tree, const std::vector<NamedDistribution>& all, const Json& facts) {
  const std::string cuda = text_at(facts, "/torch/cuda");
  const std::string torchs_suffix = "-cu" + cuda.substr(0, cuda.find('.'));
  Json overwritten = Json::array();
  std::set<std::vector<std::string>> seen;
  for (const auto& [file, owners] : recorded_libraries(tree, all)) {
    std::set<std::string> contents;
    std::vector<std::string> names;
    for (const RecordedLibrary& one : owners) {
      contents.insert(one.hash_and_size);
      names.push_back(one.owner);
    }
    std::ranges::sort(names);
    const bool is_one_file = contents.size() == 1 && contains(*contents.begin(), '=');
    if (owners.size() < 2 || is_one_file || !seen.insert(names).second) continue;
    Json entry = {{"library", file}, {"owners", join(names, " ")}};
    std::error_code error;
    const std::string size =
        "," + std::to_string(fs::file_size(tree.outside(tree.resolve(file).value_or(file)), error));
    const auto is_in_place = [&](const RecordedLibrary& one) { return one.hash_and_size.ends_with(size); };
    for (const RecordedLibrary& one : owners) {
      if (!one.owner.ends_with(torchs_suffix)) continue;
      entry["wanted"] = one.owner + "==" + one.version;
      entry["wanted_is_in_place"] = is_in_place(one) && std::ranges::count_if(owners, is_in_place) == 1;
    }
    overwritten.push_back(entry);
  }
  return overwritten;
}

}  // namespace

Json copy_facts(const Installation& installation, const Json& facts) {
  const std::vector<NamedDistribution> all = all_distributions(installation);
  return {{"hidden", hidden_copies(installation, all)},
          {"leftovers", leftover_records(all)},
          {"checkouts", hiding_checkouts(installation, all)},
          {"overwritten", overwritten_libraries(installation.package_tree, all, facts)}};
}

}  // namespace fmoe
