#include "probes/behaviour/requirements.hpp"

#include <sys/utsname.h>

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/copies.hpp"
#include "probes/facts/environment.hpp"
#include "probes/facts/facts.hpp"
#include "probes/host/site_packages.hpp"
#include "spec/engine.hpp"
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

// Globs over distributions.
std::vector<std::string> gpu_package_names() {
  std::vector<std::string> names = {"cuda-*"};
  for (const Package& known : known_packages()) {
    for (const std::string& name :
         {known.name, known.gpu_code, known.checks_torch_build ? known.module : ""}) {
      if (!name.empty()) add_once(names, normalised_name(name));
    }
  }
  return names;
}

bool is_engine(const std::string& distribution) {
  return std::ranges::any_of(builtin_engines(), [&](const Engine& engine) {
    return !engine.packages.empty() && engine.packages.front().name == distribution;
  });
}

// What fmoe_worker/probes/requirements.py is asked.
Json question_about(const Installation& installation, const Host& host) {
  const std::vector<NamedDistribution> all = all_distributions(installation);
  Installed installed(all.begin(), all.end());
  std::erase_if(installed, [&](const auto& one) { return is_passed_over(installation, one.first); });
  // Read through a tree of its own, so that a snapshot does not name the user's other packages.
  const Tree unrecorded(installation.package_tree.outside("/"));
  const auto outside = [&](const fs::path& path) {
    const std::optional<fs::path> real = unrecorded.resolve(path);
    return real ? unrecorded.outside(*real).string() : "";
  };
  Json question = {{"installed", Json::object()},
                   {"gpu_packages", gpu_package_names()},
                   {"companions", companion_pins(installation, installed)},
                   {"environment", marker_environment(installation, host.python.version)},
                   {"sites", Json::array()},
                   {"may_import_from_sites", !host.python.executable.empty()}};
  for (const std::string& site : installation.python_path) question["sites"].push_back(outside(site));
  for (const auto& [name, distribution] : installed) {
    question["installed"][name] = {{"version", distribution.version},
                                   {"metadata", outside(distribution.metadata)},
                                   {"bears_on_moe", bears_on_moe(name)},
                                   {"is_engine", is_engine(name)}};
  }
  const auto declares = [&](const auto& one) {
    return mentions(unrecorded, one.second.metadata, "Requires-Dist:");
  };
  question["is_needed"] =
      !question["companions"].empty() ||
      (std::ranges::any_of(installed, [](const auto& one) { return bears_on_moe(one.first); }) &&
       std::ranges::any_of(installed, declares));
  return question;
}

// The module of a distribution that is known to have one.
std::string module_of(const std::string& distribution) {
  const auto known = std::ranges::find(known_packages(), distribution, &Package::name);
  return known == known_packages().end() ? "" : known->module;
}

// Images leave declared packages out on purpose, so only those that an engine's MoE kernels run on are
// certain.
bool cannot_work_without(const std::string& asker, const std::string& module) {
  const auto known = std::ranges::find(known_packages(), asker, &Package::name);
  return is_engine(asker) &&
         (module == "torch" || module == "triton" || (module == "tvm_ffi" && known->builder.through_tvm_ffi));
}

// One entry for each package that asks.
Json absent_requirements(const Installation& installation, const Json& judged) {
  Json absent = Json::array();
  const Json by_asker = judged.value("absent", Json::object());
  for (const auto& [asker, wanted] : by_asker.items()) {
    std::vector<std::string> names;
    std::vector<std::string> arguments;
    bool is_essential = false;
    for (const auto& [name, argument] : wanted.items()) {
      // Another distribution, or a source tree, may supply the module.
      const std::string module = module_of(name);
      const bool is_supplied = !module.empty() && (find_module(installation, module) ||
                                                   find_module(installation, module, "version.py"));
      if (is_supplied || is_passed_over(installation, name)) continue;
      names.push_back(name);
      arguments.push_back(argument);
      is_essential = is_essential || cannot_work_without(asker, module);
    }
    if (!names.empty())
      absent.push_back({{"by", asker},
                        {"names", join(names, ", ")},
                        {"to_install", join(arguments, " ")},
                        {"essential", is_essential}});
  }
  return absent;
}

// A wheel from PyPI has its build's tag only in version.py.
Json builds_for_another_torch(const Installation& installation, const Json& facts) {
  Json builds = Json::array();
  const std::string vendor = text_at(facts, "/torch/vendor");
  const std::string cuda = text_at(facts, "/torch/cuda");
  const std::string torchs_tag = vendor == "amd" ? "rocm" : "cu" + cuda.substr(0, cuda.find('.'));
  if (vendor != "amd" && vendor != "nvidia") return builds;
  const std::vector<NamedDistribution> all = all_distributions(installation);
  for (const Package& known : known_packages()) {
    if (!known.checks_torch_build) continue;
    const auto listed = std::ranges::find(all, known.module, &NamedDistribution::first);
    std::string version = listed == all.end() ? "" : listed->second.version;
    if (const auto folder = find_module(installation, known.module, "version.py"))
      version =
          assigned_text(installation.package_tree, *folder / "version.py", "__version__").value_or(version);
    if (matches_any({"*+cu[0-9]*", "*+rocm*"}, version) && !glob_match("*+" + torchs_tag + "*", version))
      builds.push_back(
          {{"name", known.module}, {"version", version}, {"release", version.substr(0, version.find('+'))}});
  }
  return builds;
}

}  // namespace

std::future<Json> judge_requirements(const Installation& installation, const Host& host,
                                     const Interpreter& parser) {
  if (installation.tree.is_snapshot()) return {};
  return std::async(std::launch::async | std::launch::deferred,
                    [parser, question = question_about(installation, host)]() -> Json {
                      if (question["is_needed"] == false)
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
    Json result = copy_facts(installation, facts);
    result["other_builds"] = builds_for_another_torch(installation, facts);
    if (judged.contains("error")) {
      result["unread"] = judged["error"];
      return result;
    }
    result["absent"] = absent_requirements(installation, judged);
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
