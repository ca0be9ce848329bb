#pragma once

#include "spec/model.hpp"
#include "suites/case.hpp"

namespace fmoe {

// One device's results, each beside the case that it is of. It points into `results`.
class DeviceCases {
 public:
  struct Entry {
    const Case* test;
    CaseResult* result;
  };

  DeviceCases(const std::string& device, std::vector<CaseResult>& results,
              const std::optional<Model>& requested, bool with_unlisted = false);

  // The presets and the requested model. One whose layers differ is there once for each kind of layer.
  const std::vector<Model>& models() const { return m_models; }
  bool is_requested(const std::string& model) const { return model == m_requested; }

  // The cases at the model's own shape, whether they ran or not.
  std::vector<const Case*> cases_of(const std::string& model) const;

  // Unless `with_unlisted`, leaves out a result whose case is not in the catalogue, such as a hunt's.
  const std::vector<Entry>& results_of(const Implementation& implementation) const;

 private:
  // Null for an id that is no case's, such as a benchmark's.
  const Case* parse_unlisted(const std::string& op, const std::string& parameters);

  const std::vector<Case>& m_cases;
  std::map<std::string, Case> m_unlisted;  // By "op/parameters".
  std::vector<Model> m_models;
  std::string m_requested;
  std::map<std::string, std::vector<Entry>> m_results;  // By "op/impl".
};

}  // namespace fmoe
