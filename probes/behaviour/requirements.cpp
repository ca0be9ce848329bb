#include "probes/behaviour/requirements.hpp"

#include <sys/utsname.h>

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/facts.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

using Installed = std::map<std::string, Distribution>;

// The releases that were compiled with, and do not fold a histogram.
constexpr std::array kTritonsWithoutFold = {"3.6.0", "3.7.1", "3.9.0"};

Variables marker_environment(const Installation& installation, std::string python) {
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
  if (const auto site = main_site(installation); site && python.empty())
    python = site->parent_path().filename().string().substr(std::string_view("python").size());
  if (const auto version = Version::parse(python); version && version->part(1) > 0) {
    environment["python_version"] = fmt::format("{}.{}", version->part(0), version->part(1));
    environment["python_full_version"] =
        fmt::format("{}.{}", environment["python_version"], version->part(2));
  }
  return environment;
}

// Each as the package that asks, the one that it asks for, and the specifier.
Json companion_pins(const Installation& installation, const Installed& installed) {
  Json pins = Json::array();
  for (const auto& [name, distribution] : installed) {
    for (const Package& owner : known_packages()) {
      const auto names_it = [&name = name](const std::string& companion) {
        return glob_match(companion, name);
      };
      if (std::ranges::none_of(owner.companions, names_it) || !installed.contains(owner.name) ||
          !installation.variable(owner.companion_waiver).value_or("").empty())
        continue;
      const std::string& version = installed.at(owner.name).version;
      pins.push_back(Json::array({owner.name, name, "==" + version.substr(0, version.find('+'))}));
    }
  }
  return pins;
}

// What fmoe_worker/probes/requirements.py is asked.
Json question_about(const Installation& installation, const Host& host) {
  const std::vector<NamedDistribution> all = all_distributions(installation);
  const Installed installed(all.begin(), all.end());
  // Read through a tree of its own, so that a snapshot does not name the user's other packages.
  const Tree unrecorded(installation.package_tree.outside("/"));
  const auto outside = [&](const fs::path& path) {
    const std::optional<fs::path> real = unrecorded.resolve(path);
    return real ? unrecorded.outside(*real).string() : "";
  };
  Json question = {{"installed", Json::object()},
                   {"askers", Json::array()},
                   {"companions", companion_pins(installation, installed)},
                   {"environment", marker_environment(installation, host.python.version)},
                   {"sites", Json::array()},
                   {"may_import_from_sites", !host.python.executable.empty()}};
  for (const std::string& site : installation.python_path) question["sites"].push_back(outside(site));
  for (const auto& [name, distribution] : installed) {
    question["installed"][name] = {{"version", distribution.version},
                                   {"metadata", outside(distribution.metadata)},
                                   {"bears_on_moe", bears_on_moe(name)}};
    if ((bears_on_moe(name) || matches_any({"torchvision", "torchaudio"}, name)) &&
        mentions(unrecorded, distribution.metadata, "Requires-Dist:"))
      question["askers"].push_back(name);
  }
  return question;
}

// A copy that an environment's own hides was replaced on purpose. One that hides the environment's own was
// not.
Json hidden_copies(const Installation& installation) {
  const std::vector<NamedDistribution> all = all_distributions(installation);
  const Installed installed(all.begin(), all.end());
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

std::future<Json> judge_requirements(const Installation& installation, const Host& host,
                                     const Interpreter& parser) {
  if (installation.tree.is_snapshot()) return {};
  return std::async(std::launch::async | std::launch::deferred,
                    [parser, question = question_about(installation, host)]() -> Json {
                      if (question["askers"].empty() && question["companions"].empty())
                        return {{"unmet", Json::array()}, {"excluded_tritons", Json::array()}};
                      if (parser.executable.empty())
                        return {{"error", "there is no Python to evaluate them"}};
                      Json asked = question;
                      asked["tritons"] = kTritonsWithoutFold;
                      return ask_python(parser, "requirements", asked);
                    });
}

Json requirement_facts(const Installation& installation, const Json& facts, std::future<Json> judgement) {
  return kept_whole(installation, "the requirements", [&] {
    const Json judged = judgement.get();
    Json result = {{"hidden", hidden_copies(installation)}};
    if (judged.contains("error")) {
      result["unread"] = judged["error"];
      return result;
    }
    result["unmet"] = Json::array();
    for (const Json& pin : judged.at("unmet")) {
      // A rule of its own compares that pin with the Triton that is imported.
      const bool has_own_rule = text_at(pin, "/by").starts_with("torch ") &&
                                text_at(pin, "/name") == text_at(facts, "/torch/triton_pin/name");
      if (!has_own_rule) result["unmet"].push_back(pin);
    }
    for (const char* version : kTritonsWithoutFold) {
      if (!contains(judged.at("excluded_tritons"), version)) result["triton_without_fold"] = version;
    }
    return result;
  });
}

}  // namespace fmoe
