#include "cli/model_layers.hpp"

#include "cli/serve_command.hpp"
#include "core/text.hpp"
#include "doctor/check.hpp"
#include "doctor/setup.hpp"
#include "probes/rules/rules.hpp"
#include "selection/model_layers.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

// A real layer's long batches take a processor hours, and this check did not ask for that engine by name.
constexpr int kMostUnaskedTokensOnCpu = 64;

bool asks_about_layers(const Options& options) {
  return options.model && !options.serve && !options.is_partial();
}

Options options_for_layer(Options options, const std::string& engine, const RecordChoice& choice) {
  options.layer.engine = engine;
  options.adapters.clear();
  if (choice.backend == "cpu" && options.layer.max_tokens == 0)
    options.layer.max_tokens = kMostUnaskedTokensOnCpu;
  choose_what_is_served(options, std::nullopt);
  return options;
}

Report check_or_recall_one(const Options& options) {
  if (std::optional<Report> saved = verdict_that_holds(options)) return *saved;
  return perform_check(options);
}

// A stale record, or a host with no device, gives no entry that would name the engine.
Report naming_its_engine(Report layer, const Options& options) {
  if (layer.served.empty() && options.serve) {
    layer.served.push_back(options.serve->untried(""));
    layer.served.back().reason = layer.reason;
  }
  return layer;
}

void add_layer_arguments(const Saved& layer, Saved& saved) {
  for (const auto& [engine, arguments] : layer.arguments) {
    std::vector<std::string>& all = saved.arguments[engine];
    if (all != arguments) all.insert(all.end(), arguments.begin(), arguments.end());
    saved.variables[arguments_variable(engine)] = join(all, " ");
  }
}

}  // namespace

Report check_or_recall(Options options) {
  if (!options.model || !asks_about_layers(options)) return check_or_recall_one(options);
  // A bad override or rules file is an error before any work.
  current_overrides();
  load_rules(options.rules);
  const RecordChoice choice = choose_record(as_a_check_takes_them(options));
  std::vector<Report> layers;
  for (const auto& [engine, folder] : probe_python(choice.interpreter, serving_engine_names()).engines) {
    const Options of_layer = options_for_layer(options, engine, choice);
    layers.push_back(naming_its_engine(check_or_recall_one(of_layer), of_layer));
  }
  options.model->covered_by_layers = layers_cover_model(layers);
  Report report = check_or_recall_one(options);
  add_layers(layers, report);
  return report;
}

Saved saved_with_layers(Options options) {
  if (!options.model || !asks_about_layers(options)) return saved_for(options);
  const RecordChoice choice = choose_record(options);
  options.backend = choice.backend;
  options.python = choice.interpreter.empty() ? "none" : choice.interpreter;
  std::vector<Saved> recorded;
  std::vector<Report> layers;
  std::vector<std::string> unrecorded;
  for (const std::string& engine : serving_engine_names()) {
    const Options of_layer = options_for_layer(options, engine, choice);
    if (choice.store.load(choose_record(of_layer).record_name(choice.backend), choice.interpreter).record) {
      layers.push_back(naming_its_engine(recorded.emplace_back(saved_for(of_layer)).report, of_layer));
    } else {
      unrecorded.push_back(engine);
    }
  }
  options.model->covered_by_layers = layers_cover_model(layers);
  Saved saved = saved_for(options);
  for (const std::string& engine : unrecorded) {
    if (saved.host.python.engines.contains(engine))
      saved.report.not_checked.push_back(
          {"the layer of " + engine, "run check with this --model", Omission::engine});
  }
  add_layers(layers, saved.report);
  for (const Saved& layer : recorded) add_layer_arguments(layer, saved);
  return saved;
}

}  // namespace fmoe
