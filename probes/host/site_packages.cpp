#include "probes/host/site_packages.hpp"

#include <span>

#include "core/text.hpp"
#include "core/version.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

std::optional<std::string> quoted_after(const std::string& line, size_t at) {
  const size_t open = line.find_first_of("'\"", at);
  const size_t close = open == std::string::npos ? open : line.find(line[open], open + 1);
  return close == std::string::npos ? std::nullopt : std::optional(line.substr(open + 1, close - open - 1));
}

// setuptools keeps an editable install's place in a line such as MAPPING = {'vllm': '/src/vllm'}.
std::vector<fs::path> editable_places(const Tree& tree, const fs::path& site, const fs::path& name) {
  std::vector<fs::path> places;
  for (const fs::path& finder : tree.list(site, "__editable__*_finder.py")) {
    for (const std::string& line : tree.lines(finder, "MAPPING*=*")) {
      std::string module;
      fs::path rest = name;
      for (const fs::path& part : name) {
        module += (module.empty() ? "" : ".") + part.string();
        rest = rest.lexically_relative(part);
        const size_t key = line.find("'" + module + "':");
        if (key == std::string::npos) continue;
        if (const auto place = quoted_after(line, key + module.size() + 3))
          places.push_back(rest == "." ? fs::path(*place) : *place / rest);
      }
    }
  }
  return places;
}

std::vector<std::string> sites_under(const Tree& tree, const fs::path& prefix) {
  std::vector<std::string> sites;
  for (const char* libraries : {"lib", "lib64"}) {
    for (const fs::path& version : tree.list(prefix / libraries, "python3*")) {
      for (const fs::path& site : tree.list(version, "[sd]i[ts][et]-packages"))
        add_once(sites, tree.resolve(site).value_or(site).string());
    }
  }
  return sites;
}

// Whether the first files that a RECORD lists have the sizes that it gives them.
bool describes_the_files(const fs::path& record) {
  constexpr size_t kMostLines = 500;
  std::error_code error;
  if (!fs::is_regular_file(record, error)) return false;
  std::vector<std::string> lines = split(try_read_file(record).value_or(""), '\n');
  lines.resize(std::min(lines.size(), kMostLines));
  return std::ranges::all_of(lines, [&](const std::string& line) {
    const std::vector<std::string> fields = split(trim(line), ',');
    return fields.size() != 3 ||
           fields[2] == std::to_string(fs::file_size(record.parent_path().parent_path() / fields[0], error));
  });
}

// Greater for a dist-info folder that is whole, then for one that describes the files, then for a later one.
Json liveness_of(const Tree& tree, const fs::path& metadata) {
  const Tree unrecorded(tree.outside("/"));
  const fs::path folder = tree.outside(unrecorded.resolve(metadata.parent_path()).value_or("/"));
  std::error_code error;
  const auto written = fs::last_write_time(folder / metadata.filename(), error).time_since_epoch();
  return std::vector<int64_t>{error ? 0 : 1, describes_the_files(folder / "RECORD") ? 1 : 0, written.count()};
}

// An install over another, as `pip --target` or an image's COPY makes it, leaves both dist-info folders.
void put_live_copies_first(const Tree& tree, std::span<NamedDistribution> site) {
  const auto rank = [&](const std::string& name, const Distribution& copy) {
    const auto measure = [&] { return liveness_of(tree, copy.metadata); };
    // A snapshot must not name the user's other packages.
    const Json liveness =
        bears_on_moe(name) ? tree.remember("liveness of " + copy.metadata.string(), measure) : measure();
    return std::pair(liveness.get<std::vector<int64_t>>(), Version::parse(copy.version));
  };
  std::map<std::string, Distribution*> firsts;
  for (auto& [name, copy] : site) {
    const auto [first, is_new] = firsts.emplace(name, &copy);
    if (!is_new && rank(name, copy) > rank(name, *first->second)) std::swap(copy, *first->second);
  }
}

}  // namespace

std::string normalised_name(const std::string& name) {
  std::string text = lower(name);
  std::ranges::replace_if(
      text, [](char c) { return c == '_' || c == '.'; }, '-');
  return join(split(text, '-'), "-");
}

bool bears_on_moe(const std::string& package) {
  return std::ranges::any_of(known_packages(), [&](const Package& known) {
    return !known.name.empty() && glob_match(known.name, package);
  });
}

std::vector<NamedDistribution> all_distributions(const Installation& installation) {
  const Tree& tree = installation.package_tree;
  std::vector<NamedDistribution> all;
  for (const std::string& folder : installation.python_path) {
    const std::optional<fs::path> site = tree.resolve(folder);
    const size_t earlier = all.size();
    // Listed outside the tree, so that a snapshot does not name the user's other packages.
    for (const fs::path& found :
         site ? list_directory(tree.outside(*site), "*.*-info") : std::vector<fs::path>{}) {
      // Installers name these "name-version", with any dash of the name escaped, but not all of them did.
      const std::string stem = found.stem();
      size_t dash = 0;
      while (dash < stem.size() && !glob_match("-[0-9]*", std::string_view(stem).substr(dash))) ++dash;
      const std::string named = dash < stem.size() ? stem.substr(dash + 1) : "";
      all.push_back(
          {normalised_name(stem.substr(0, dash)),
           {named.substr(0, named.find("-py")),
            folder / found.filename() / (found.extension() == ".egg-info" ? "PKG-INFO" : "METADATA")}});
    }
    put_live_copies_first(tree, std::span(all).subspan(earlier));
  }
  return all;
}

std::map<std::string, Distribution> installed_packages(const Installation& installation) {
  const Tree& tree = installation.package_tree;
  std::map<std::string, Distribution> packages;
  for (auto [name, package] : all_distributions(installation)) {
    if (!bears_on_moe(name) || packages.contains(name) || !tree.exists(package.metadata.parent_path()))
      continue;
    if (package.version.empty())
      package.version = tree.field(package.metadata, "Version", ':').value_or("unknown");
    packages[name] = package;
  }
  return packages;
}

std::optional<fs::path> find_module(const Installation& installation, const fs::path& name,
                                    const fs::path& marker) {
  const Tree& tree = installation.package_tree;
  for (const fs::path site : installation.python_path) {
    if (tree.exists(site / name / marker)) return site / name;
  }
  for (const fs::path site : installation.python_path) {
    for (const fs::path& place : editable_places(tree, site, name)) {
      if (tree.exists(place / marker)) return place;
    }
  }
  return std::nullopt;
}

std::vector<std::string> with_path_files(const Tree& tree, const std::vector<std::string>& sites) {
  std::vector<std::string> path;
  for (const fs::path site : sites) {
    add_once(path, site.string());
    for (const fs::path& file : tree.list(site, "*.pth")) {
      for (const std::string& line : tree.lines(file, "[/.]*")) {
        if (const auto folder = tree.resolve(site / line)) add_once(path, folder->string());
      }
    }
  }
  return path;
}

std::vector<std::string> likely_python_path(const Installation& installation) {
  const Tree& tree = installation.tree;
  std::vector<fs::path> prefixes;
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const std::string prefix = installation.variable(name).value_or(""); !prefix.empty())
      prefixes.emplace_back(prefix);
  }
  for (const fs::path folder : split(installation.variable("PATH").value_or(""), ':')) {
    if (tree.exists(folder / "python3")) prefixes.push_back(folder.parent_path());
  }
  std::vector<std::string> sites = split(installation.variable("PYTHONPATH").value_or(""), ':');
  const auto add = [&](const fs::path& prefix) {
    std::ranges::copy(sites_under(tree, prefix), std::back_inserter(sites));
  };
  const auto active =
      std::ranges::find_if(prefixes, [&](const fs::path& one) { return !sites_under(tree, one).empty(); });
  const bool is_apart = active != prefixes.end() && *active != "/usr";
  const bool sees_system =
      !is_apart || tree.field(*active / "pyvenv.cfg", "include-system-site-packages", '=') == "true";
  const bool is_conda = is_apart && tree.exists(*active / "conda-meta");
  const auto add_users_own = [&] {
    const std::optional<std::string> home = variable("HOME");
    if (!home || variable("PYTHONNOUSERSITE")) return;
    // Each version of Python has its own.
    const fs::path python =
        is_conda ? fs::path(sites_under(tree, *active).front()).parent_path().filename() : "";
    for (const fs::path site : sites_under(tree, fs::path(*home) / ".local")) {
      if (!is_conda || python == site.parent_path().filename()) sites.push_back(site);
    }
  };
  // Only a virtual environment comes before the user's own packages.
  if (is_conda) add_users_own();
  if (is_apart) add(*active);
  if (sees_system) {
    add_users_own();
    add("/usr/local");
    add("/usr");
  }
  return with_path_files(tree, sites);
}

std::optional<std::string> assigned_text(const Tree& tree, const fs::path& file, const std::string& name) {
  for (const std::string& line : tree.lines(file, name + "*=*")) {
    const size_t equals = line.find('=');
    if (trim(line.substr(0, std::min(equals, line.find(':')))) == name)
      return quoted_after(line.substr(0, line.find('#')), equals);
  }
  return std::nullopt;
}

}  // namespace fmoe
