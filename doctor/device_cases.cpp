#include "doctor/device_cases.hpp"

#include "core/error.hpp"
#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {

DeviceCases::DeviceCases(const std::string& device, std::vector<CaseResult>& results,
                         const std::optional<Model>& requested, bool with_unlisted)
    : m_cases(all_cases(requested)),
      m_models(presets_and(requested)),
      m_requested(requested ? requested->name : "") {
  std::map<std::pair<std::string_view, std::string_view>, const Case*> by_parameters;
  for (const Case& test : m_cases) by_parameters[{test.op, test.parameters}] = &test;
  for (CaseResult& result : results) {
    if (result.device != device) continue;
    const std::string parameters = result.id.substr(result.id.rfind('/') + 1);
    const auto found = by_parameters.find({result.op, parameters});
    const Case* test = found == by_parameters.end() ? nullptr : found->second;
    if (test == nullptr && with_unlisted) test = parse_unlisted(result.op, parameters);
    if (test != nullptr) m_results[result.op + "/" + result.impl].push_back({test, &result});
  }
}

const Case* DeviceCases::parse_unlisted(const std::string& op, const std::string& parameters) {
  const Suite* suite = find_suite(op);
  const std::string key = op + "/" + parameters;
  try {
    if (suite != nullptr && !m_unlisted.contains(key)) m_unlisted.emplace(key, suite->parse(parameters));
  } catch (const UsageError&) {
    return nullptr;
  }
  return suite == nullptr ? nullptr : &m_unlisted.at(key);
}

std::vector<const Case*> DeviceCases::cases_of(const std::string& model) const {
  std::vector<const Case*> own;
  for (const Case& test : m_cases) {
    if (contains(test.models, model)) own.push_back(&test);
  }
  return own;
}

const std::vector<DeviceCases::Entry>& DeviceCases::results_of(const Implementation& implementation) const {
  static const std::vector<Entry> none;
  const auto found = m_results.find(implementation.key());
  return found == m_results.end() ? none : found->second;
}

}  // namespace fmoe
