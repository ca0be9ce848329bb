#include "cli/model_layers.hpp"

#include "cli/serve_command.hpp"
#include "core/text.hpp"
#include "doctor/check.hpp"
#include "doctor/setup.hpp"
#include "probes/rules/rules.hpp"
#include "selection/model_layers.hpp"
#include "spec/ggml_backends.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

// A real layer's long batches take a processor hours, and this check did not ask for that engine by name.
constexpr int kMostUnaskedTokensOnCpu = 64;

bool asks_about_layers(const Options& options) {
  return options.model && !options.serve && !options.is_partial();
}

// Those in a Python environment, or else those that run on ggml.
std::vector<std::string> layer_engines(bool on_ggml) {
  std::vector<std::string> names = serving_engine_names();
  std::erase_if(names,
                [&](const std::string& name) { return serve_options_of(name).runs_on_ggml != on_ggml; });
  return names;
}

// Those in a Python environment that have a layer for the workload.
std::vector<std::string> python_engines_for(const Options& options) {
  std::vector<std::string> names = layer_engines(false);
  std::erase_if(names, [&](const std::string& name) {
    return serve_options_of(name).only_trains && options.workload != "train";
  });
  return names;
}

std::vector<std::string> installed_among(std::vector<std::string> engines, const std::string& interpreter) {
  std::vector<std::string> modules;
  modules.reserve(engines.size());
  for (const std::string& engine : engines) modules.push_back(serve_options_of(engine).module);
  const PythonEnvironment python = probe_python(interpreter, modules);
  std::erase_if(engines, [&](const std::string& name) {
    return !python.engines.contains(serve_options_of(name).module);
  });
  return engines;
}

// The engines whose layers are asked about whether or not they are installed.
std::vector<std::string> own_engines_of(const Model& model) {
  return model.layer.is_gguf() ? layer_engines(true) : std::vector<std::string>{};
}

Options options_for_layer(Options options, const std::string& engine, const RecordChoice& choice) {
  options.layer.engine = engine;
  options.adapters.clear();
  if (!serve_options_of(engine).trains) options.workload = "serve";
  const bool runs_on_ggml = serve_options_of(engine).runs_on_ggml;
  if (!runs_on_ggml) options.layer.engine_path.clear();
  if (choice.backend == "cpu" && !runs_on_ggml && options.layer.max_tokens == 0)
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
  saved.variables.merge(ggml_switches_among(layer.variables));
  for (const auto& [engine, arguments] : layer.arguments) {
    std::vector<std::string>& all = saved.arguments[engine];
    if (all != arguments) all.insert(all.end(), arguments.begin(), arguments.end());
    saved.variables[arguments_variable(engine)] = join(all, " ");
  }
}

// The kernels alone cannot vouch for training. A filtered check vouches for nothing anyway.
void require_gradients_if_trained(const Options& options, const std::vector<Report>& layers, Report& report) {
  if (options.workload == "train" && !options.serve && !options.is_partial())
    require_gradients(options.model.has_value(), layers, report);
}

}  // namespace

Report check_or_recall(Options options) {
  if (!options.model || !asks_about_layers(options)) {
    Report report = check_or_recall_one(options);
    require_gradients_if_trained(options, {}, report);
    return report;
  }
  // A bad override or rules file is an error before any work.
  current_overrides();
  load_rules(options.rules);
  const RecordChoice choice = choose_record(as_a_check_takes_them(options));
  std::vector<Report> layers;
  std::vector<std::string> engines = own_engines_of(*options.model);
  std::ranges::copy(installed_among(python_engines_for(options), choice.interpreter),
                    std::back_inserter(engines));
  for (const std::string& engine : engines) {
    const Options of_layer = options_for_layer(options, engine, choice);
    layers.push_back(naming_its_engine(check_or_recall_one(of_layer), of_layer));
  }
  options.model->covered_by_layers = layers_cover_model(layers);
  Report report = check_or_recall_one(options);
  add_layers(layers, report);
  require_gradients_if_trained(options, layers, report);
  return report;
}

Saved saved_with_layers(Options options) {
  if (!options.model || !asks_about_layers(options)) {
    Saved saved = saved_for(options);
    require_gradients_if_trained(options, {}, saved.report);
    return saved;
  }
  const RecordChoice choice = choose_record(options);
  options.backend = choice.backend;
  options.python = choice.interpreter.empty() ? "none" : choice.interpreter;
  std::vector<Saved> recorded;
  std::vector<Report> layers;
  std::vector<std::string> unrecorded;
  const std::vector<std::string> own_engines = own_engines_of(*options.model);
  std::vector<std::string> engines = own_engines;
  std::ranges::copy(python_engines_for(options), std::back_inserter(engines));
  for (const std::string& engine : engines) {
    const Options of_layer = options_for_layer(options, engine, choice);
    const RecordChoice own = choose_record(of_layer);
    if (own.store.load(own.record_name(choice.backend), own.interpreter).record) {
      layers.push_back(naming_its_engine(recorded.emplace_back(saved_for(of_layer)).report, of_layer));
    } else {
      unrecorded.push_back(engine);
    }
  }
  options.model->covered_by_layers = layers_cover_model(layers);
  Saved saved = saved_for(options);
  for (const std::string& engine : unrecorded) {
    if (saved.host.python.engines.contains(engine) || contains(own_engines, engine))
      saved.report.not_checked.push_back(
          {"the layer of " + engine, "run check with this --model", Omission::engine});
  }
  add_layers(layers, saved.report);
  require_gradients_if_trained(options, layers, saved.report);
  for (const Saved& layer : recorded) add_layer_arguments(layer, saved);
  return saved;
}

}  // namespace fmoe
