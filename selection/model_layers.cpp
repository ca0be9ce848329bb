#include "selection/model_layers.hpp"

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "selection/verdict.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

const ServeOptions& engine_of_layer(const Report& layer) {
  return serve_options_of(layer.served.at(0).engine);
}

// transformers has no server, and comes along with those that do, whether or not anybody runs its layer.
bool is_of_a_server(const Report& layer) { return !engine_of_layer(layer).commands.empty(); }

// An engine that turns the model down will never serve it.
bool could_be_served(const Report& layer) {
  return is_of_a_server(layer) && !std::ranges::all_of(layer.served, [](const Served& one) {
           return one.status == ServedStatus::unavailable;
         });
}

// A layer that could never have run here is only listed as not checked.
bool weighs_on_verdict(const Report& layer) {
  return layer.verdict != Verdict::unverified || (could_be_served(layer) && layer.backend != "cpu");
}

void add_layer_choices(const Report& layer, Report& report) {
  report.selection.insert(report.selection.end(), layer.selection.begin(), layer.selection.end());
  for (const Choice& choice : layer.selection) {
    const auto device = std::ranges::find(report.devices, choice.device, &DeviceReport::id);
    if (device != report.devices.end()) device->verdict = std::max(device->verdict, choice.verdict);
  }
}

}  // namespace

bool layers_cover_model(const std::vector<Report>& layers) {
  return std::ranges::any_of(layers, allows_start, &Report::verdict) &&
         std::ranges::none_of(layers, [](const Report& layer) {
           return layer.verdict == Verdict::unverified && could_be_served(layer);
         });
}

void add_layers(const std::vector<Report>& layers, Report& report) {
  Judgement whole{.also_unverified = report.also_unverified};
  whole.worsen(report.verdict, report.reason);
  for (const Report& layer : layers) {
    const std::string name = fmt::format("the layer of {}", engine_of_layer(layer).engine);
    report.served.insert(report.served.end(), layer.served.begin(), layer.served.end());
    report.cases.insert(report.cases.end(), layer.cases.begin(), layer.cases.end());
    report.seconds += layer.seconds;
    report.from_record = report.from_record || (layer.from_record && layer.verdict != Verdict::unverified);
    add_new_findings(report.findings, layer.findings);
    if (layer.verdict == Verdict::unverified)
      report.not_checked.push_back({name, layer.reason, Omission::engine});
    for (const NotChecked& omission : layer.not_checked) {
      if (omission.kind == Omission::path) add_once(report.not_checked, omission);
    }
    if (!weighs_on_verdict(layer)) continue;
    whole.worsen(layer.verdict, fmt::format("{}: {}", name, layer.reason));
    whole.note_gap(layer.also_unverified);
    add_layer_choices(layer, report);
  }
  sort_rising(report.not_checked, &NotChecked::kind);
  whole.give_to(report);
}

void require_gradients(bool has_model, const std::vector<Report>& layers, Report& report) {
  std::string why = has_model
                        ? "no layer of transformers or Megatron-Core has been checked with --workload train"
                        : "--workload train needs --model for them";
  for (const Report& layer : layers) {
    if (!engine_of_layer(layer).trains) continue;
    if (layer.verdict != Verdict::unverified) return;
    why = layer.reason;
  }
  Judgement whole{.also_unverified = report.also_unverified};
  whole.worsen(report.verdict, report.reason);
  whole.worsen(Verdict::unverified, "no gradients were judged: " + why);
  whole.give_to(report);
}

}  // namespace fmoe
