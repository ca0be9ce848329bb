#include "doctor/training.hpp"

#include <fmt/format.h>

#include "doctor/diagnose.hpp"
#include "probes/behaviour/transformer_engine.hpp"
#include "probes/facts/facts.hpp"
#include "probes/rules/rules.hpp"
#include "spec/serve_options.hpp"
#include "suites/train/gradient_trial.hpp"

namespace fmoe {

std::optional<std::string> why_untrainable(const Layout& layout, const Model& model) {
  if (!layout.trains) return std::nullopt;
  if (!serve_options_of(layout.engine).trains)
    return "it computes no gradients; transformers and megatron do";
  if (layout.tp > 1 && !layout.ep)
    return "gradients are judged only on ranks that hold whole experts, with --ep";
  for (const Model& kind : one_model_for_each_kind(model)) {
    if (kind.layer.experts % layout.tp != 0)
      return fmt::format("{} ranks cannot share out {} experts", layout.tp, kind.layer.experts);
    if (auto beyond = why_gradients_are_beyond_us(kind.layer)) return beyond;
  }
  return std::nullopt;
}

void add_gradients(const Layout& layout, uint64_t seed, BlockTrials& trials) {
  if (!layout.trains) return;
  for (const auto& trial : trials) trial->gradients = std::make_shared<GradientTrial>(*trial, seed);
}

std::optional<int> layer_of_named_case(const std::string& id, const Layout& layout, const Model& model) {
  if (is_training_step(id)) return parse_training_step(parse_case_id(id), layout, model.layer.experts).layer;
  Layout called = layout;
  // A block that is trained is called whole.
  if (layout.trains) called.tp = 1;
  return parse_layer_call(parse_case_id(id), called).layer;
}

void add_training_findings(const Request& request, const Setup& setup, Report& report) {
  const Tree here("/");
  const Installation installation{here, process_variables(), here, setup.host.python.path};
  Report examined{.facts = package_facts(installation)};
  const Interpreter parser{setup.host.python.executable, std::max(run_options(request).timeout_seconds, 60.0),
                           true};
  const Json facts = transformer_engine_facts(installation, examined.facts["packages"], parser);
  if (facts.is_null()) return;
  report.facts["transformer_engine"] = examined.facts["transformer_engine"] = facts;
  examined.facts["request"] = {{"command", "check"}, {"workload", "train"}};
  std::vector<Json> rules = load_rules({});
  std::erase_if(rules, [](const Json& rule) { return !text_at(rule, "/id").starts_with("te-"); });
  add_findings(std::move(rules), setup.backend != "cpu", examined);
  report.findings.insert(report.findings.end(), examined.findings.begin(), examined.findings.end());
}

}  // namespace fmoe
