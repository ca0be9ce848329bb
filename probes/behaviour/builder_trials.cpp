#include "probes/behaviour/builder_trials.hpp"

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "probes/facts/builders.hpp"
#include "python/embedded_worker.hpp"

namespace fmoe {

std::vector<Json> builder_trials(const Installation& installation, const Json& facts) {
  const std::string vendor = text_at(facts, "/torch/vendor");
  std::vector<Json> trials;
  std::vector<std::string> names;
  for (const Builder& builder : known_builders()) {
    const std::optional<fs::path> package = builder_folder(installation, builder);
    if (!package || is_prebuilt(installation, builder)) continue;
    for (const Json& target : facts["targets"]) {
      const std::string name = target["name"];
      if (contains(names, builder.name) || !glob_match(builder.only_for, name) ||
          vendor != (name.starts_with("gfx") ? "amd" : "nvidia"))
        continue;
      names.push_back(builder.name);
      trials.push_back(
          {{"name", builder.name}, {"target", name}, {"package", *package}, {"header", builder.header}});
    }
  }
  return trials;
}

Json try_builders(const Interpreter& python, const std::vector<Json>& trials) {
  std::vector<Json> answers(trials.size());
  // A process each, since a builder reads its variables once, on import.
  parallel_for(trials.size(), trials.size(), [&](size_t i) {
    Json request = trials[i];
    request["cache"] = python.cache_directory;
    answers[i] = ask_python_worker(engine_worker_command(python.executable), "builder", request,
                                   python.timeout_seconds);
  });
  Json tried = Json::array();
  for (size_t i = 0; i < trials.size(); ++i) {
    // The builder has no work on this host.
    if (answers[i].empty()) continue;
    answers[i].update({{"name", trials[i]["name"]}, {"target", trials[i]["target"]}});
    tried.push_back(answers[i]);
  }
  return tried;
}

}  // namespace fmoe
