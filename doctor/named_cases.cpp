#include "doctor/named_cases.hpp"

#include <set>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "harness/schedule.hpp"
#include "suites/catalog.hpp"
#include "suites/named_cases.hpp"

namespace fmoe {
namespace {

std::set<std::string> planned_case_ids(const std::vector<Track>& tracks) {
  std::set<std::string> ids;
  for (const Track& track : tracks) {
    for (const Phase& phase : track) {
      for (const Lane& lane : phase) {
        for (const Job& job : lane.jobs) ids.insert(job.test->id(job.implementation.name, job.mode));
      }
    }
  }
  return ids;
}

std::string why_not_planned(const CaseId& id, const RunOptions& run) {
  std::vector<std::string> names;
  for (const Implementation& implementation : known_implementations(run)) {
    if (implementation.op != id.op) continue;
    names.push_back(implementation.name);
    if (implementation.name != id.impl) continue;
    if (!is_case_for(implementation, case_named(id, run.model)))
      return fmt::format("the implementation {} takes no case of this kind", id.impl);
    if (!passes_filters(id.text(), run)) return "--only or --skip leaves it out";
    return fmt::format("the implementation {} needs {} installed for --python, and a back end that runs it",
                       id.impl, implementation.engine);
  }
  if (id.impl.starts_with("plugin."))
    return fmt::format("no --plugin gives {} the implementation {}", id.op, id.impl);
  if (names.empty()) return fmt::format("nothing here implements {}; an --adapter can", id.op);
  return fmt::format("unknown implementation '{}', which is none of {}", id.impl, join(names, ", "));
}

}  // namespace

void require_named_cases_planned(const std::vector<Target>& targets, const RunOptions& run) {
  if (run.cases.empty() || std::ranges::none_of(targets, &Target::usable)) return;
  const std::set<std::string> planned = planned_case_ids(plan_run(targets, run));
  for (const std::string& id : run.cases) {
    if (!planned.contains(id))
      throw UsageError(fmt::format("{}, in the case id '{}'", why_not_planned(parse_case_id(id), run), id));
  }
}

void weigh_named_cases(Judgement& judgement, const Report& report, const RunOptions& run) {
  for (const DeviceReport& device : report.devices) {
    for (const std::string& id : run.cases) {
      const auto result = std::ranges::find_if(
          report.cases, [&](const CaseResult& one) { return one.device == device.id && one.id == id; });
      const bool has_result = result != report.cases.end();
      if (has_result && result->status != Status::skip) continue;
      judgement.worsen(Verdict::unverified,
                       fmt::format("{} did not run on {}: {}", id, device.id,
                                   has_result ? result->detail : "this installation lacks that path"));
    }
  }
}

}  // namespace fmoe
