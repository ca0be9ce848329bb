#include "harness/layer_kinds.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "harness/ggml/settings.hpp"
#include "harness/training_runner.hpp"
#include "spec/expert_parallelism.hpp"

namespace fmoe {
namespace {

constexpr std::string_view kBackendJoiner = "_and_";

auto gravity_of(ServedStatus status) {
  using enum ServedStatus;
  constexpr std::array kOrder = {pass, unverified, unavailable, fail};
  return std::ranges::find(kOrder, status) - kOrder.begin();
}

// Least for a kind in which no case passed, which has no such name.
auto looseness_of(const std::string& inputs) {
  return inputs.empty() ? -1 : reference::looseness_of(from_name<InputType>(inputs));
}

std::vector<OnCpu> placements_on(const Target& target, const ServeCommand& command,
                                 const BlockTrials& trials) {
  if (!target.ggml) return {OnCpu::nothing};
  int last_layer = 0;
  for (const auto& trial : trials) last_layer = std::max(last_layer, trial->layer().indices.back());
  return ggml::placements(ggml::read_settings(command.layout.arguments), last_layer);
}

std::string where_it_ran(const LayerAttempt& attempt) {
  std::vector<std::string> parts;
  if (attempt.layer) parts.push_back(fmt::format("in layer {}", *attempt.layer));
  if (attempt.on_cpu != OnCpu::nothing)
    parts.push_back(fmt::format("with the {} on the CPU", name_of(attempt.on_cpu)));
  return join(parts, " ");
}

// One line for all that passed, since a GGUF model can have a dozen kinds, each in three places.
void sum_up_passes(size_t kinds, const std::vector<OnCpu>& placements, const RunOptions& options,
                   LayerOutcome& whole) {
  if (whole.served.status != ServedStatus::pass) return;
  std::string& reason = whole.served.reason = describe_passes(whole, options);
  if (kinds > 1) reason += fmt::format(", in {} kinds of layer", kinds);
  std::vector<std::string> on_cpu;
  for (const OnCpu part : placements) {
    if (part != OnCpu::nothing) on_cpu.emplace_back(name_of(part));
  }
  if (on_cpu.empty()) return;
  reason += fmt::format(", {}with the {} on the CPU", contains(placements, OnCpu::nothing) ? "also " : "",
                        join(on_cpu, " or the "));
}

void add_kind(const LayerOutcome& kind, const LayerAttempt& attempt, LayerOutcome& whole) {
  Served& all = whole.served;
  const Served& one = kind.served;
  const std::string reason = where_it_ran(attempt) + ", " + one.reason;
  all.cut_short = all.cut_short || one.cut_short ||
                  (one.status != ServedStatus::pass && one.status != ServedStatus::fail);
  if (gravity_of(one.status) > gravity_of(all.status)) {
    all.cut_short = all.cut_short || all.status != ServedStatus::pass;
    all.status = one.status;
    all.reason = reason;
  } else if (all.status == ServedStatus::pass) {
    all.reason += "; " + reason;
  } else if (one.status != ServedStatus::pass && all.reason.starts_with(kOnlyUnderExpertParallelism) &&
             !one.reason.starts_with(kOnlyUnderExpertParallelism)) {
    // The whole is then not known to be right on one rank.
    all.reason = fmt::format("{}; in its first kind of layer, {}", reason, all.reason);
  }
  all.inputs = std::ranges::max(all.inputs, one.inputs, {}, looseness_of);
  all.passed += one.passed;
  whole.cases.insert(whole.cases.end(), kind.cases.begin(), kind.cases.end());
  whole.uses_graphs = whole.uses_graphs || kind.uses_graphs;
}

void rename_backend(const std::string& name, LayerOutcome& outcome) {
  outcome.served.backend = name;
  for (CaseResult& result : outcome.cases) {
    result.impl = outcome.served.impl();
    result.id = CaseId{result.op, result.impl, result.mode, parse_case_id(result.id).parameters}.text();
  }
}

}  // namespace

std::vector<Model> one_model_for_each_kind(const Model& model) {
  std::vector<Model> models(model.other_layers.size() + 1, model);
  for (size_t i = 1; i < models.size(); ++i) models[i].layer = model.other_layers[i - 1];
  return models;
}

bool is_mixed_backend(const std::string& name) { return name.find(kBackendJoiner) != std::string::npos; }

LayerOutcome run_every_kind(LayerAttempt attempt, const BlockTrials& trials, const Target& target,
                            const RunOptions& given, LayerWorker& worker) {
  const auto run_kind = attempt.command.layout.trains ? run_training : run_layer;
  const std::vector<OnCpu> placements = placements_on(target, attempt.command, trials);
  const size_t count = placements.size() * trials.size();
  attempt.on_cpu = placements.front();
  if (trials.size() == 1 && placements == std::vector{OnCpu::nothing})
    return run_kind(attempt, *trials.front(), target, given, worker);
  RunOptions options = given;
  if (options.hunt && options.hunt->seconds) *options.hunt->seconds /= static_cast<double>(count);
  // The first kind's back end no longer tells whether the whole has been run.
  if (count > 1) attempt.already_run.clear();
  LayerOutcome whole = run_kind(attempt, *trials.front(), target, options, worker);
  if (whole.served.backend.empty() || whole.served.status == ServedStatus::unavailable) return whole;
  options.times_layers = false;
  std::vector<std::string> backends = {whole.served.backend};
  // Also after a failure, which would otherwise stand under another name than a later pass.
  for (size_t i = 1; i < count && !worker.wedged; ++i) {
    const BlockTrial& trial = *trials[i / placements.size()];
    if (i >= placements.size()) attempt.layer = trial.layer().indices.front();
    attempt.on_cpu = placements[i % placements.size()];
    const LayerOutcome kind = run_kind(attempt, trial, target, options, worker);
    add_kind(kind, attempt, whole);
    if (!kind.served.backend.empty()) add_once(backends, kind.served.backend);
  }
  if (!attempt.command.layout.trains) sum_up_passes(trials.size(), placements, options, whole);
  rename_backend(join(backends, kBackendJoiner), whole);
  return whole;
}

}  // namespace fmoe
