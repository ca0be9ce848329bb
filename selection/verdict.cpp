#include "selection/verdict.hpp"

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "spec/ggml_types.hpp"

namespace fmoe {
namespace {

// A model outside the coverage is unverified.
void weigh_model(Judgement& judgement, const DeviceReport& device, const Model& model) {
  // This comes first: such a model may share its name with one that is covered.
  std::string why = model.beyond_our_kernels +
                    ", which our own kernels cannot check, and no engine's layer has passed for it";
  if (model.beyond_our_kernels.empty()) {
    if (contains(device.coverage.models, model.name)) return;
    const auto gap = device.coverage.gaps.find(model.name);
    why =
        gap == device.coverage.gaps.end() ? "run fmoe-doctor with that --model, and no filter" : gap->second;
  }
  judgement.worsen(Verdict::unverified,
                   fmt::format("{} is not covered on {}: {}", model.name, device.id, why));
}

}  // namespace

std::string weighed_model(const DeviceReport& device, const std::optional<Model>& model) {
  if (!model || !model->beyond_our_kernels.empty()) return "";
  const Coverage& coverage = device.coverage;
  return contains(coverage.models, model->name) || coverage.gaps.contains(model->name) ? model->name : "";
}

void add_new_findings(std::vector<Finding>& findings, const std::vector<Finding>& more) {
  for (const Finding& finding : more) {
    const auto is_same = [&](const Finding& other) {
      return other.id == finding.id && other.severity == finding.severity && other.message == finding.message;
    };
    if (std::ranges::none_of(findings, is_same)) findings.push_back(finding);
  }
}

Judgement judge_device(const DeviceRecord& known, const Overrides& overrides,
                       const std::optional<Model>& model, Report& report) {
  DeviceReport& device = report.devices.emplace_back(known.device);
  const Decision decision = decide(device, known.outcomes, overrides, weighed_model(device, model));
  Judgement judgement = decision.judgement;
  device.verdict = judgement.verdict;
  if (model && !model->covered_by_layers) weigh_model(judgement, device, *model);
  weigh_findings(judgement, known.findings);

  report.selection.insert(report.selection.end(), decision.choices.begin(), decision.choices.end());
  add_new_findings(report.findings, known.findings);
  for (NotChecked omission : known.not_checked) {
    if (!omission.device.empty()) omission.device = device.id;
    add_once(report.not_checked, omission);
  }
  for (const NotChecked& part : model ? unchecked_gguf_parts(*model) : std::vector<NotChecked>{})
    add_once(report.not_checked, part);
  sort_rising(report.not_checked, &NotChecked::kind);
  return judgement;
}

}  // namespace fmoe
