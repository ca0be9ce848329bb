#include "harness/shared_failures.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

bool explains(const CaseResult& alone, const CaseResult& shared) {
  // What crashes, hangs or writes past its buffers can harm any neighbour.
  const bool loses_workers = alone.status != Status::fail;
  const bool writes_astray = glob_match("*wrote *, outside its * elements*", alone.detail);
  if (loses_workers || writes_astray || (alone.op == shared.op && alone.impl == shared.impl)) return true;
  return alone.op == "handshake" && matches_any({"cpu_experts_*", "hybrid"}, shared.op);
}

}  // namespace

Unexplained unexplained(const std::vector<Merger::Entry>& shared_failures, const CaseResult& first,
                        std::vector<CaseResult> separate, bool is_wedged) {
  const std::vector<Implementation> ours = own_implementations();
  std::erase_if(separate, [&](const CaseResult& result) {
    return result.device != first.device || !result.failed() ||
           std::ranges::count(ours, result.op + "/" + result.impl, &Implementation::key) == 0;
  });
  Unexplained left;
  for (const Merger::Entry& entry : shared_failures) {
    const CaseResult& failure = entry.result;
    if (std::ranges::any_of(separate, [&](const CaseResult& alone) { return explains(alone, failure); }))
      continue;
    // Any later loss is the first one's doing, or our own.
    const bool came_first = first.failed() && failure.id == first.id;
    const bool is_wrong = failure.status == Status::fail;
    if (is_wrong || (came_first && is_wedged)) {
      left.failures.push_back(entry);
      left.failures.back().result.detail +=
          " (beside other cases in one process, of which any may be the cause)";
    }
    if (left.doubt || !(is_wrong || came_first)) continue;
    const std::string why = fmt::format(
        "{} {} beside other cases in one process ({}), and separate workers found no cause; "
        "FMOE_WORKERS=separate uses only those",
        failure.id, is_wrong ? "was wrong" : "lost its worker", failure.detail);
    left.doubt = Unrun{failure.device, "", failure.op, failure.impl, why, true};
  }
  return left;
}

}  // namespace fmoe
