#include "harness/layer_kinds.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr std::string_view kBackendJoiner = "_and_";

auto gravity_of(ServedStatus status) {
  using enum ServedStatus;
  constexpr std::array kOrder = {pass, unverified, unavailable, fail};
  return std::ranges::find(kOrder, status) - kOrder.begin();
}

void add_kind(const LayerOutcome& kind, int layer, LayerOutcome& whole) {
  Served& all = whole.served;
  const Served& one = kind.served;
  const std::string reason = fmt::format("in layer {}, {}", layer, one.reason);
  all.cut_short = all.cut_short || one.cut_short ||
                  (one.status != ServedStatus::pass && one.status != ServedStatus::fail);
  if (gravity_of(one.status) > gravity_of(all.status)) {
    all.cut_short = all.cut_short || all.status != ServedStatus::pass;
    all.status = one.status;
    all.reason = reason;
  } else if (all.status == ServedStatus::pass) {
    all.reason += "; " + reason;
  }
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
  if (trials.size() == 1) return run_layer(attempt, *trials.front(), target, given, worker);
  RunOptions options = given;
  if (options.hunt && options.hunt->seconds) *options.hunt->seconds /= static_cast<double>(trials.size());
  // The first kind's back end no longer tells whether the whole has been run.
  attempt.already_run.clear();
  LayerOutcome whole = run_layer(attempt, *trials.front(), target, options, worker);
  if (whole.served.backend.empty() || whole.served.status == ServedStatus::unavailable) return whole;
  std::vector<std::string> backends = {whole.served.backend};
  // Also after a failure, which would otherwise stand under another name than a later pass.
  for (size_t i = 1; i < trials.size() && !worker.wedged; ++i) {
    const int layer = trials[i]->layer().indices.front();
    attempt.layer = layer;
    const LayerOutcome kind = run_layer(attempt, *trials[i], target, options, worker);
    add_kind(kind, layer, whole);
    if (!kind.served.backend.empty()) add_once(backends, kind.served.backend);
  }
  rename_backend(join(backends, kBackendJoiner), whole);
  return whole;
}

}  // namespace fmoe
