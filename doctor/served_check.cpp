#include "doctor/served_check.hpp"

#include <future>
#include <mutex>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "doctor/backend_search.hpp"
#include "doctor/check.hpp"
#include "doctor/draft_model.hpp"
#include "doctor/served_record.hpp"
#include "doctor/training.hpp"
#include "doctor/watched.hpp"
#include "selection/outcomes.hpp"
#include "spec/ggml_types.hpp"
#include "spec/serve_options.hpp"
#include "suites/layer/ggml_block.hpp"

namespace fmoe {
namespace {

// A processor's back ends decode the experts to 16 bits, and hold a second copy while they merge them.
// ggml keeps them as they are, and its worker reads one projection at a time.
std::optional<std::string> why_too_large_for_processor(const MoeLayer& layer) {
  const size_t needed = layer.is_gguf()
                            ? ggml_bytes_of(layer) * 5 / 3
                            : size_t{2} * 2 * 3 * layer.experts * layer.expert_width() * layer.intermediate;
  const size_t free = available_host_memory().value_or(SIZE_MAX);
  if (needed <= free) return std::nullopt;
  return fmt::format("on the processor its layer needs {} MiB of memory, and {} MiB are free", needed >> 20,
                     free >> 20);
}

std::optional<std::string> why_ggml_is_undrivable(const Layout& layout, const GgmlInstallation& ggml,
                                                  const Model& model, const Setup& setup) {
  if (!model.layer.is_gguf()) return "it takes GGUF models, and " + model.name + " is none";
  if (!ggml.obstacle.empty()) return ggml.obstacle;
  if (!setup.discovery.error.empty()) return setup.discovery.error;
  if (layout.tp > 1) return "it has no ranks";
  return std::nullopt;
}

// A fault in these must be found even though another kind of a GGUF model's cannot be drawn. The first is
// such a kind only if they all are, and stays to give the reason.
std::vector<Model> kinds_to_check(const Model& model) {
  std::vector<Model> kinds = one_model_for_each_kind(model);
  std::erase_if(kinds, [&](const Model& kind) {
    return kind.layer != model.layer && !unchecked_gguf_parts(kind.layer).empty();
  });
  return kinds;
}

std::optional<std::string> why_undrivable(const ServeCommand& command, const Model& model,
                                          const Setup& setup) {
  const ServeOptions& engine = serve_options_of(command.layout.engine);
  if (auto why = why_untrainable(command.layout, model)) return why;
  if (const std::optional<GgmlInstallation>& ggml = command.layout.ggml) {
    if (auto why = why_ggml_is_undrivable(command.layout, *ggml, model, setup)) return why;
  } else if (model.layer.is_gguf() && !engine.takes_gguf) {
    return "only llama_cpp's and freetoken's layers are built from a GGUF file";
  } else if (setup.host.python.executable.empty()) {
    return "there is no Python interpreter to run it in";
  }
  // A stand-in for the GPU, such as Triton's interpreter, is the one way to try such an engine without one.
  if (setup.targets.front().emulated() && !engine.runs_on_cpu && variable("TRITON_INTERPRET") != "1")
    return "its kernels need a GPU";
  for (const Model& kind : kinds_to_check(model)) {
    if (auto beyond = why_layer_is_beyond_us(kind)) return beyond;
  }
  return setup.targets.front().emulated() ? why_too_large_for_processor(model.layer) : std::nullopt;
}

struct DrawnLayers {
  BlockTrials trials;
  std::optional<std::string> obstacle;
};

DrawnLayers draw_layers(const Layout& layout, const Model& model, const Target& target, uint64_t seed) {
  try {
    BlockTrials trials;
    for (Model& kind : kinds_to_check(model)) {
      kind.layer.on_ggml_gpu = takes_ggml_gpu_kernels(kind.layer, target);
      trials.push_back(std::make_unique<BlockTrial>(kind, seed, target.request.cache_directory));
    }
    add_gradients(layout, seed, trials);
    return {std::move(trials)};
  } catch (const std::bad_alloc&) {
    return {.obstacle = "there is not enough host memory to draw its experts"};
  } catch (const std::runtime_error& error) {
    return {.obstacle = error.what()};
  } catch (const std::invalid_argument& error) {
    return {.obstacle = error.what()};
  }
}

// One for each target. The checkpoint and its reference are made once, while the engine is imported. The
// devices then run side by side, and share what it compiles.
std::vector<SearchResults> search_on_each(const ServeCommand& command, const Model& model, const Setup& setup,
                                          const RunOptions& run, const Recorder& recorder) {
  std::vector<SearchResults> results(setup.targets.size());
  if (std::ranges::none_of(setup.targets, &Target::usable)) return results;
  const std::optional<std::string> undrivable = why_undrivable(command, model, setup);
  run.progress(0, 1, "drawing the weights of " + model.name);
  const std::shared_future<DrawnLayers> drawing = std::async(std::launch::async | std::launch::deferred, [&] {
    return undrivable ? DrawnLayers{.obstacle = undrivable}
                      : draw_layers(command.layout, model, setup.targets.front(), run.seed);
  });
  FirstRuns first_runs;
  parallel_for(results.size(), results.size(), [&](size_t i) {
    const Target& target = setup.targets[i];
    if (!target.usable()) return;
    LayerWorker worker(target, run.python, command.layout.engine, command.layout.ggml);
    if (results.size() > 1) worker.share_compiles(first_runs);
    if (!undrivable) worker.start_early();
    const DrawnLayers& drawn = drawing.get();
    if (!drawn.obstacle) {
      results[i] = search_backends(command, drawn.trials, target, run,
                                   recorder.earlier_outcomes(target.report.uuid), worker);
    } else {
      results[i] = {.served = {command.untried(target.report.id)}, .wedged = worker.wedged};
      results[i].served.back().reason = *drawn.obstacle;
    }
  });
  run.progress(0, 0, "");
  return results;
}

void require_usable_filters(const Request& request, const Model& model, const ServeCommand& command) {
  if (request.inject || !request.plugins.empty() || !request.adapters.empty())
    throw UsageError(
        "--inject, --plugin and --adapter are for kernels, and do not go with an engine's layer");
  for (const std::string& id : request.cases) {
    if (!id.starts_with("layer/")) throw UsageError("--case " + id + " is no case of an engine's layer");
    const std::optional<int> layer = layer_of_named_case(id, command.layout, model);
    const auto is_that_kind = [&](const MoeLayer& kind) { return kind.indices.front() == layer; };
    if (layer && std::ranges::none_of(model.other_layers, is_that_kind))
      throw UsageError("--case " + id + ": layer must be the first of one of the model's rarer kinds");
  }
}

}  // namespace

std::string repeat_layer_command(const Request& request, const ServeCommand& command, const RunOptions& run,
                                 const CaseResult& failure, const Served& served) {
  const std::vector<std::string> device = split(failure.device, ':');
  const Layout& layout = command.layout;
  std::vector<std::string> words = {request.program,
                                    "check",
                                    "--backend",
                                    device[0],
                                    layout.ggml ? "--engine-path" : "--python",
                                    layout.ggml ? layout.ggml->path : run.python,
                                    "--model",
                                    request.model_as_given};
  const auto add = [&](const std::vector<std::string>& more) {
    words.insert(words.end(), more.begin(), more.end());
  };
  if (device[0] != "cpu") add({"--device", device[1]});
  if (run.seed != 0) add({"--seed", std::to_string(run.seed)});
  if (request.timeout) add({"--timeout", fmt::to_string(*request.timeout)});
  if (request.allow_busy) add({"--allow-busy"});
  if (layout.tp > 1) add({"--tp", std::to_string(layout.tp)});
  if (layout.ep) add({"--ep"});
  if (layout.trains) add({"--workload", "train"});
  if (command.max_tokens > 0) add({"--max-tokens", std::to_string(command.max_tokens)});
  // Not every engine takes the name of its own choice.
  if (!served.is_default && !served.backend.empty() && !is_mixed_backend(served.backend))
    add({"--moe-backend", served.backend});
  // A replay, or a crash, may need the calls and graphs that came before it.
  const bool stands_alone =
      failure.status == Status::fail && failure.mode == Mode::eager && !failure.intermittent;
  if (stands_alone) {
    add({"--case", failure.id});
  } else if (contains(run.cases, failure.id)) {
    for (const std::string& id : run.cases) add({"--case", id});
  } else {
    add({"--level", name_of(run.level), "--fail-fast"});
  }
  const ServeOptions& engine = serve_options_of(layout.engine);
  if (layout.arguments.empty() && !served.eager) {
    add({"--engine", layout.engine});
  } else {
    add({"--"});
    add(layout.ggml ? std::vector{layout.ggml->path} : engine.commands.at(0));
    add(layout.arguments);
    add(engine.arguments_for("", served.eager));
  }
  for (std::string& word : words) word = shell_quote(word);
  return join(words, " ");
}

Setup set_up_for_layer(const Request& request, const ServeCommand& command) {
  if (!request.model) throw UsageError("--engine needs --model");
  require_usable_filters(request, *request.model, command);
  return set_up(request);
}

LayerResults run_layer_cases(const Request& request, const ServeCommand& command, const Setup& setup,
                             const Recorder& recorder, Report& report) {
  if (!request.model) throw UsageError("--engine needs --model");
  LayerResults all{.options = run_options(request), .unchecked = unchecked_gguf_parts(*request.model)};
  if (const auto draft = unchecked_draft_model(command.layout)) all.unchecked.push_back(*draft);
  all.options.python = setup.host.python.executable;
  all.options.cases = request.cases;
  all.options.times_layers = request.times_layers;
  all.options.finds_every_failure = !request.acceptances.empty();
  all.options.stop_at_first_failure = request.fail_fast;
  RunOptions run = all.options;
  std::mutex one_at_a_time;
  run.progress = [&](size_t done, size_t total, const std::string& what) {
    const std::lock_guard lock(one_at_a_time);
    request.progress(done, total, what);
  };
  for (const Target& target : setup.targets)
    add_standing_failures(target.report.id, recorder.earlier_outcomes(target.report.uuid),
                          run.earlier_failures);
  std::vector<SearchResults> results = search_on_each(command, *request.model, setup, run, recorder);
  for (size_t i = 0; i < results.size(); ++i) {
    for (CaseResult& result : results[i].cases) {
      if (result.failed())
        result.reproduce = repeat_layer_command(
            request, command, run, result, *std::ranges::find(results[i].served, result.impl, &Served::impl));
      report.cases.push_back(result);
    }
    all.served.insert(all.served.end(), results[i].served.begin(), results[i].served.end());
    report.devices.emplace_back(setup.targets[i].report).wedged = results[i].wedged;
    all.footprint.add(results[i].footprint);
  }
  return all;
}

Report perform_served_check(const Request& request, const ServeCommand& command) {
  const Clock::time_point start = Clock::now();
  const Setup setup = set_up_for_layer(request, command);
  Report report = empty_report(request, setup);
  if (command.layout.trains) add_training_findings(request, setup, report);
  Recorder recorder(request, setup, current_fingerprint(setup.host));
  const LayerResults results = run_layer_cases(request, command, setup, recorder, report);
  recorder.finish(report, watched_for_layer(results.footprint), [&](const Record& earlier) {
    return conclude_served(report, command, results.served, earlier, results.unchecked);
  });
  report.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  return report;
}

Report perform_layer_bench(Request request, ServeCommand command) {
  command.tries_every_backend = true;
  request.times_layers = true;
  Report report = perform_served_check(request, command);
  const bool has_times =
      std::ranges::any_of(report.served, [](const Served& result) { return !result.microseconds.empty(); });
  if (allows_start(report.verdict) && !has_times) {
    report.verdict = Verdict::unverified;
    report.reason = "nothing was timed";
  }
  return report;
}

}  // namespace fmoe
