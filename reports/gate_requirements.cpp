#include "reports/gate_requirements.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

// A kernel could pass by taking only empty or tiny batches, and declining all that a server would send it.
bool passed_real_batches(const CaseGroup& group) {
  constexpr long kFewTokens = 8;
  long most_offered = 0;
  long most_passed = 0;
  for (const CaseResult* result : group.cases) {
    const std::string parameters = "," + result->id.substr(result->id.rfind('/') + 1);
    const size_t at = parameters.find(",T=");
    const long tokens = at == std::string::npos ? 0 : std::strtol(&parameters[at + 3], nullptr, 10);
    most_offered = std::max(most_offered, tokens);
    if (result->status == Status::pass) most_passed = std::max(most_passed, tokens);
  }
  return most_passed > kFewTokens || (most_offered <= kFewTokens && (most_passed > 0 || most_offered == 0));
}

}  // namespace

std::optional<std::string> why_unmet(const Requirement& required, const Report& report,
                                     const std::string& device) {
  const bool is_ours = !contains(required.impl, '.');
  std::string why = report.from_record ? "it is not selected" : "it did not run";
  for (const Choice& choice : report.selection) {
    if (choice.device != device || choice.op != required.op) continue;
    const bool is_chosen = choice.impl == required.impl && choice.arguments.empty();
    // An engine's path may be chosen in spite of a failure that is out of reach, so its cases decide below.
    if (is_chosen && (is_ours || report.from_record)) why.clear();
    if (!is_chosen && is_ours && choice.engine.empty())
      why = fmt::format("{} is selected ({})", choice.impl.value_or("nothing"), choice.reason);
  }
  for (const CaseGroup& group : group_cases(report)) {
    if (is_ours || group.device != device || group.op != required.op || group.impl != required.impl) continue;
    if (!group.failures.empty()) return "it failed " + count_of(group.failures.size(), "case");
    if (group.passed == 0) return "it skipped every case";
    why = passed_real_batches(group) ? "" : "it declined every real batch";
  }
  return why.empty() ? std::nullopt : std::optional(why);
}

}  // namespace fmoe
