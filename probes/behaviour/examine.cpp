#include "probes/behaviour/examine.hpp"

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "probes/behaviour/builder_trials.hpp"
#include "probes/behaviour/devices.hpp"
#include "probes/behaviour/python_probes.hpp"
#include "probes/behaviour/requirements.hpp"
#include "probes/behaviour/transformer_engine.hpp"
#include "probes/facts/facts.hpp"

namespace fmoe {
namespace {

// Under WSL the cap has been anywhere from 500 MB up. Elsewhere a refusal comes at once or never.
size_t pin_bound_mib(const Json& system, size_t devices) {
  const size_t wanted = system.value("wsl", false) ? 8192 : 128;
  return std::min(wanted, system.value("available_mib", size_t{4096}) / 4 / devices);
}

// The first AMD one, since only those are known to fold.
std::string target_for_triton(const Json& facts, const Examination& examination) {
  for (const Json& target : facts["targets"]) {
    if (text_at(target, "/name").starts_with("gfx")) return target["name"];
  }
  return examination.targets.empty() ? "" : text_at(facts["targets"][0], "/name");
}

// Independent of each other, so they run side by side.
class Probes {
 public:
  void add(const std::string& name, std::function<Json()> probe) {
    m_probes.emplace_back(name, std::move(probe));
  }

  Json run() const {
    std::vector<Json> answers(m_probes.size());
    parallel_for(answers.size(), answers.size(), [&](size_t i) { answers[i] = m_probes[i].second(); });
    Json facts = Json::object();
    for (size_t i = 0; i < answers.size(); ++i) facts[m_probes[i].first] = answers[i];
    return facts;
  }

 private:
  std::vector<std::pair<std::string, std::function<Json()>>> m_probes;
};

Json try_behaviour(const Installation& installation, const Host& host, const Examination& examination,
                   const Json& facts, const Json& driver) {
  const Interpreter python{.executable = host.python.executable,
                           .timeout_seconds = std::max(examination.timeout_seconds, 5.0),
                           .cache_directory = examination.cache_directory};
  Probes probes;
  const auto ask = [&](const char* name, const Json& request) {
    if (examination.compiles && !python.executable.empty())
      probes.add(name, [=] { return ask_python(python, name, request); });
  };
  if (const std::string target = text_at(facts, "/triton/target"); !target.empty())
    ask("triton", {{"target", target}});
  DeviceTrials trials{text_at(driver, "/backend"), host.hip.runtime, {}, 0, python.timeout_seconds};
  for (const Json& device : driver.is_null() ? Json::array() : driver.at("devices")) {
    if (device.at("usable") == true && examination.opens_devices)
      trials.indices.push_back(device.at("index"));
  }
  const bool has_gpu =
      facts["system"]["gpu_count"] > 0 || (!driver.is_null() && !driver.at("devices").empty());
  if (!facts["triton"].is_null() && has_gpu) {
    const std::string libcuda =
        text_at(facts, "/torch/vendor") == "amd" ? "" : text_at(facts, "/nvidia/libcuda/folder");
    ask("c_compiler", {{"libcuda_folder", libcuda}});
  }
  if (examination.opens_devices && examination.compiles && !python.executable.empty()) {
    probes.add("builders", [python, builds = builder_trials(installation, facts)] {
      return try_builders(python, builds);
    });
  }
  if (trials.indices.empty()) {
    // As on a login node or in an image's build. The other packages may rightly need a driver to be imported.
    if (examination.opens_devices && !facts["torch"].is_null()) ask("stack", Json::object());
    return probes.run();
  }
  trials.pin_bound_mib = pin_bound_mib(facts["system"], trials.indices.size());
  const bool torch_fits = text_at(facts, "/torch/vendor") == (trials.backend == "hip" ? "amd" : "nvidia");
  if (torch_fits) ask("stack", {{"index", trials.indices.front()}});
  const std::string nvcc = text_at(facts, "/toolchain/nvcc/path");
  if (trials.backend == "cuda" && !nvcc.empty() && facts["toolchain"].contains("nvcc_users"))
    ask("nvcc", {{"nvcc", nvcc}, {"target", driver.at("devices").at(0).at("target")}});
  // First and alone, since a GPU in exclusive mode takes one process at a time.
  Json seen = try_devices(trials);
  seen.update(probes.run());
  return seen;
}

std::vector<std::string> targets_of(const Json& driver) {
  std::vector<std::string> targets;
  for (const Json& device : driver.is_null() ? Json::array() : driver.at("devices"))
    add_once(targets, device.at("target").get<std::string>());
  return targets;
}

// Compiling and running each can show it.
void settle_histogram(const Json& behaviour, Json& triton) {
  for (const char* path : {"/triton/folds", "/stack/histogram_wrong"}) {
    if (const Json::json_pointer seen(path); behaviour.contains(seen))
      triton["histogram_folds"] = triton.value("histogram_folds", false) || behaviour[seen] == true;
  }
}

// A module that this release of its package does not have is no fault, nor is one that no engine imports.
Json failed_imports(const Installation& installation, const Json& imports) {
  Json failed = Json::array();
  for (const auto& [module, outcome] : imports.items()) {
    const bool is_absent =
        glob_match("*No module named '" + glob_escape(module) + "'*", text_at(outcome, ""));
    if (outcome != "loaded" && !is_absent &&
        !is_passed_over(installation, module.substr(0, module.find('.'))))
      failed.push_back({{"module", module}, {"error", outcome}});
  }
  return failed;
}

}  // namespace

Json examine(const Installation& installation, const Host& host, const Examination& examination) {
  const Tree& tree = installation.tree;
  const Interpreter parser{examination.parser, examination.timeout_seconds, true};
  std::future<Json> judgement = judge_requirements(installation, host, parser);
  Json facts = installation_facts(installation, host, examination.targets);
  const Json driver = tree.remember(
      "the driver", [&] { return examination.driver.valid() ? examination.driver.get() : Json(); });
  // The driver knows better than a table. What was read is remembered, so this is quick.
  std::vector<std::string> guessed;
  for (const Json& target : facts["targets"]) guessed.push_back(target["name"]);
  if (examination.targets.empty() && !targets_of(driver).empty() && targets_of(driver) != guessed)
    facts = installation_facts(installation, host, targets_of(driver));
  facts["ggml"] = ggml_facts(installation, facts, examination.ggml_path);
  const std::string triton_target = target_for_triton(facts, examination);
  if (!facts["triton"].is_null() && !triton_target.empty()) facts["triton"]["target"] = triton_target;

  Json behaviour = tree.remember("behaviour for " + triton_target, [&] {
    return try_behaviour(installation, host, examination, facts, driver);
  });
  if (!driver.is_null()) {
    behaviour[text_at(driver, "/backend") + "_works"] = !driver.at("devices").empty();
    behaviour["driver_error"] = driver.at("error");
  }
  if (!facts["triton"].is_null()) settle_histogram(behaviour, facts["triton"]);
  if (const Json::json_pointer imports("/stack/imports"); behaviour.contains(imports))
    behaviour["failed_imports"] = failed_imports(installation, behaviour[imports]);
  facts["behaviour"] = behaviour;
  facts["requirements"] = requirement_facts(installation, facts, std::move(judgement));
  facts["transformer_engine"] = transformer_engine_facts(installation, facts["packages"], parser);
  facts["unknown"] = unknown_facts(installation);
  return facts;
}

}  // namespace fmoe
