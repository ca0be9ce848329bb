#include "doctor/reach.hpp"

#include "core/text.hpp"

namespace fmoe {
namespace {

// The keys of a case's shape that a model fixes, and by which an engine chooses its code.
constexpr std::array kFixedByModel = {"format", "activation", "weight_on_input",
                                      "kind",   "groups",     "renormalize"};

class ModelReach {
 public:
  ModelReach(const DeviceCases& cases, const std::string& name) {
    for (const Case* test : cases.cases_of(name)) {
      for (const char* key : kFixedByModel) {
        if (test->shape.contains(key)) add_once(m_values[key], test->shape[key]);
      }
    }
  }

  bool rules_out(const Case& test, bool intermittent) const {
    // Every model's batches go through the alignment and the handshakes.
    if (!matches_any({"router", "experts_*", "cpu_experts_*"}, test.op)) return false;
    return std::ranges::any_of(m_values, [&](const auto& fixed) {
      // A race shows in some cases by chance, so its case says nothing about the rest of that operation.
      if (intermittent && fixed.first != "format") return false;
      return test.shape.contains(fixed.first) && !contains(fixed.second, test.shape[fixed.first]);
    });
  }

 private:
  std::map<std::string, std::vector<Json>> m_values;
};

}  // namespace

void mark_reach(const DeviceCases& cases, const std::vector<Implementation>& implementations) {
  std::map<std::string, std::vector<DeviceCases::Entry>> by_engine;
  for (const Implementation& path : implementations) {
    if (!path.engine.empty())
      std::ranges::copy(cases.results_of(path), std::back_inserter(by_engine[path.engine]));
  }
  std::map<std::string, ModelReach> models;
  for (const Model& model : cases.models()) {
    if (model.beyond_our_kernels.empty()) models.try_emplace(model.name, cases, model.name);
  }
  for (const auto& [engine, entries] : by_engine) {
    for (const DeviceCases::Entry& failure : entries) {
      if (!failure.result->failed()) continue;
      bool a_preset_reaches = false;
      bool a_preset_is_spared = false;
      for (const auto& model : models) {
        const bool ruled_out = model.second.rules_out(*failure.test, failure.result->intermittent);
        const bool spared =
            ruled_out && std::ranges::any_of(entries, [&](const DeviceCases::Entry& other) {
              return other.result->status == Status::pass && !model.second.rules_out(*other.test, false);
            });
        std::erase(failure.result->out_of_reach_of, model.first);
        if (spared) failure.result->out_of_reach_of.push_back(model.first);
        if (std::ranges::count(model_presets(), model.first, &Model::name) == 0) continue;
        a_preset_reaches = a_preset_reaches || !ruled_out;
        a_preset_is_spared = a_preset_is_spared || spared;
      }
      failure.result->reached_by_presets = a_preset_reaches || !a_preset_is_spared;
    }
  }
}

}  // namespace fmoe
