#include "probes/facts/requirements.hpp"

#include <sys/utsname.h>

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/pep440.hpp"
#include "probes/facts/pep508.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

using Installed = std::map<std::string, Distribution>;

// One package's demand on the version of another that is installed.
struct Pin {
  std::string by;
  std::string on;
  std::string specifiers;
};

std::string public_version(const std::string& version) { return version.substr(0, version.find('+')); }

Variables marker_environment(const Installation& installation, const Json& facts) {
  Variables environment = {{"os_name", "posix"},
                           {"sys_platform", "linux"},
                           {"platform_system", "Linux"},
                           {"implementation_name", "cpython"},
                           {"platform_python_implementation", "CPython"}};
  // A copied host is taken for one of this machine's kind unless it has ARM's loader.
  utsname names{};
  uname(&names);
  environment["platform_machine"] =
      installation.tree.exists("/lib/ld-linux-aarch64.so.1") ? "aarch64" : names.machine;
  std::string python = text_at(facts, "/python/version");
  if (const auto site = main_site(installation); site && python.empty())
    python = site->parent_path().filename().string().substr(std::string_view("python").size());
  if (const auto version = Version::parse(python); version && version->part(1) > 0) {
    environment["python_version"] = fmt::format("{}.{}", version->part(0), version->part(1));
    environment["python_full_version"] =
        fmt::format("{}.{}", environment["python_version"], version->part(2));
  }
  return environment;
}

// A METADATA file ends with the package's README, which may quote anything.
std::vector<PythonRequirement> requirements_in(const Tree& tree, const fs::path& metadata) {
  constexpr std::string_view kField = "Requires-Dist:";
  const std::optional<fs::path> file = tree.resolve(metadata);
  const std::string text = file ? try_read_file(tree.outside(*file)).value_or("") : "";
  std::vector<PythonRequirement> requirements;
  for (const std::string& line :
       split(text.substr(0, std::min(text.find("\n\n"), text.find("\r\n\r\n"))), '\n')) {
    if (line.starts_with(kField)) requirements.emplace_back(trim(line.substr(kField.size())));
  }
  return requirements;
}

// Every pin of a GPU package, with the extras that one asks of another, and the pins of torch's own
// companions.
std::vector<Pin> declared_pins(const Tree& tree, const Installed& installed, Variables environment) {
  std::vector<std::pair<std::string, std::string>> askers;  // A package, and one of its extras or "".
  for (const auto& [name, distribution] : installed) {
    if (bears_on_moe(name) || matches_any({"torchvision", "torchaudio"}, name)) askers.emplace_back(name, "");
  }
  std::vector<Pin> pins;
  std::map<std::string, std::vector<PythonRequirement>> declared;
  for (size_t next = 0; next < askers.size(); ++next) {
    const std::string by = askers[next].first;
    environment["extra"] = askers[next].second;
    if (!declared.contains(by)) declared[by] = requirements_in(tree, installed.at(by).metadata);
    std::erase_if(declared[by], [&](const PythonRequirement& wanted) {
      if (!installed.contains(wanted.name) || !wanted.applies_in(environment)) return false;
      for (const std::string& extra : wanted.extras) add_once(askers, std::pair(wanted.name, extra));
      if (!wanted.specifiers.empty()) pins.push_back({by, wanted.name, wanted.specifiers});
      return true;
    });
  }
  return pins;
}

void add_companion_pins(const Installation& installation, const Installed& installed,
                        std::vector<Pin>& pins) {
  for (const auto& [name, distribution] : installed) {
    for (const Package& package : known_packages()) {
      for (const std::string& companion : package.companions) {
        if (glob_match(companion, name) && installed.contains(package.name) &&
            installation.variable(package.companion_waiver).value_or("").empty())
          pins.push_back({package.name, name, "==" + public_version(installed.at(package.name).version)});
      }
    }
  }
}

std::string all_specifiers_on(const std::string& pattern, const std::vector<Pin>& pins) {
  std::vector<std::string> all;
  for (const Pin& pin : pins) {
    if (glob_match(pattern, pin.on)) add_once(all, pin.specifiers);
  }
  return join(all, ",");
}

// When one package pins an exact version that others exclude, no version meets them all. The installer is
// then given that version and the others' names, so that it finds releases of theirs that fit.
std::string what_to_install(const std::string& name, const std::vector<Pin>& pins) {
  for (const Pin& exact : pins) {
    if (exact.on != name || !exact.specifiers.starts_with("==")) continue;
    const std::string version = exact.specifiers.substr(2);
    if (!Version::parse(version)) continue;
    std::vector<std::string> at_odds;
    for (const Pin& other : pins) {
      if (other.on == name && meets_specifiers(version, other.specifiers) == false)
        add_once(at_odds, other.by);
    }
    if (!at_odds.empty()) return shell_quote(name + exact.specifiers) + " " + join(at_odds, " ");
  }
  return shell_quote(name + all_specifiers_on(name, pins));
}

// NVIDIA's libraries stay compatible within a major version, and engines' images upgrade them past torch's
// pins.
bool is_compatible_upgrade(const Pin& pin, const std::string& installed) {
  const auto wanted = Version::parse(pin.specifiers.substr(std::min<size_t>(2, pin.specifiers.size())));
  const auto found = Version::parse(installed);
  return matches_any({"nvidia-cu[bfprs]*", "nvidia-cuda-*", "nvidia-cudnn-cu*", "nvidia-nccl*",
                      "nvidia-nvshmem*", "nvidia-nvjitlink*", "nvidia-nvtx*"},
                     pin.on) &&
         pin.specifiers.starts_with("==") && wanted && found && found->part(0) == wanted->part(0) &&
         *found > *wanted;
}

Json unmet_pins(const Installed& installed, const std::vector<Pin>& pins, const Json& facts) {
  Json unmet = Json::array();
  for (const Pin& pin : pins) {
    const std::string& version = installed.at(pin.on).version;
    // A rule of its own compares that pin with the Triton that is imported.
    const bool has_own_rule = pin.by == "torch" && pin.on == text_at(facts, "/torch/triton_pin/name");
    if (has_own_rule || meets_specifiers(version, pin.specifiers) != false) continue;
    unmet.push_back({{"by", join({pin.by, installed.at(pin.by).version}, " ")},
                     {"name", pin.on},
                     {"specifiers", pin.specifiers},
                     {"version", version},
                     {"to_install", what_to_install(pin.on, pins)},
                     {"compatible_upgrade", is_compatible_upgrade(pin, version)}});
  }
  return unmet;
}

// A copy that an environment's own hides was replaced on purpose. One that hides the environment's own was
// not.
Json hidden_copies(const Installation& installation, const Installed& installed,
                   const std::vector<NamedDistribution>& all) {
  const std::optional<fs::path> own_site = main_site(installation);
  const auto site_of = [](const Distribution& copy) { return copy.metadata.parent_path().parent_path(); };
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

}  // namespace

Json requirement_facts(const Installation& installation, const Json& facts) {
  const std::vector<NamedDistribution> all = all_distributions(installation);
  const Installed installed(all.begin(), all.end());
  // Read through a tree of its own, so that a snapshot does not name the user's other packages.
  const Tree unrecorded(installation.package_tree.outside("/"));
  std::vector<Pin> pins = declared_pins(unrecorded, installed, marker_environment(installation, facts));
  add_companion_pins(installation, installed, pins);
  Json result = {{"unmet", unmet_pins(installed, pins, facts)},
                 {"hidden", hidden_copies(installation, installed, all)}};
  // The releases that were compiled with, and do not fold a histogram.
  const std::string triton_pins =
      join({all_specifiers_on("triton", pins), all_specifiers_on("pytorch-triton*", pins),
            all_specifiers_on("triton-rocm", pins)},
           ",");
  for (const char* version : {"3.6.0", "3.7.1", "3.9.0"}) {
    if (meets_specifiers(version, triton_pins) == true) result["triton_without_fold"] = version;
  }
  return result;
}

}  // namespace fmoe
