#include "spec/known_faults.hpp"

#include <filesystem>
#include <span>

#include <fmt/format.h>

#include "core/embedded.hpp"
#include "core/text.hpp"
#include "spec/declaration.hpp"

namespace fmoe {

std::span<const EmbeddedFile> known_fault_lists();

bool KnownFault::explains(const CaseResult& failure, const std::vector<Served>& served) const {
  const auto ran_its_kernel = [&](const Served& one) {
    return one.engine == engine && one.status == ServedStatus::fail && glob_match(kernel, one.kernel);
  };
  if (!kernel.empty() && std::ranges::none_of(served, ran_its_kernel)) return false;
  const auto matches = [&](const std::string& pattern) { return glob_match(pattern, failure.id); };
  return failure.failed() && std::ranges::any_of(cases, matches) && std::ranges::none_of(except, matches) &&
         (!intermittent || failure.intermittent) &&
         (detail.empty() ? failure.status == Status::fail : glob_match(detail, failure.detail));
}

std::string KnownFault::description() const {
  return fmt::format("a known fault of {} {}. {}", engine, join(releases, " and "), symptom);
}

const std::vector<KnownFault>& known_faults() {
  static const std::vector<KnownFault> all = [] {
    std::vector<KnownFault> list;
    for (const EmbeddedFile& file : known_fault_lists()) {
      for (const Json& entry : parse_json(file.text, file.name)) {
        KnownFault& fault = list.emplace_back();
        fault.engine = std::filesystem::path(file.name).parent_path();
        Declaration(entry)
            .required("id", fault.id)
            .required("releases", fault.releases)
            .required("cases", fault.cases)
            .optional("except", fault.except)
            .optional("detail", fault.detail)
            .optional("kernel", fault.kernel)
            .optional("intermittent", fault.intermittent)
            .required("symptom", fault.symptom)
            .required("way_round", fault.way_round)
            .optional("upstream", fault.upstream)
            .finish();
      }
    }
    return list;
  }();
  return all;
}

void note_known_faults(Report& report) {
  for (const KnownFault& fault : known_faults()) {
    const auto count = std::ranges::count_if(
        report.cases, [&](const CaseResult& one) { return fault.explains(one, report.served); });
    if (count == 0 || std::ranges::count(report.findings, fault.id, &Finding::id) > 0) continue;
    Finding note{
        .id = fault.id,
        .message = fmt::format("{} like {}", count_of(count, "failure") + (count == 1 ? " looks" : " look"),
                               fault.description()),
        .fix = fault.way_round,
        .evidence = {{"releases", fault.releases}}};
    if (!fault.upstream.empty()) note.evidence["upstream"] = fault.upstream;
    report.findings.push_back(note);
  }
}

}  // namespace fmoe
