#include "reports/gate.hpp"

#include <set>

#include <fmt/format.h>

#include "core/sorting.hpp"
#include "core/text.hpp"
#include "reports/gate_findings.hpp"
#include "reports/gate_requirements.hpp"
#include "reports/served.hpp"
#include "reports/stack.hpp"
#include "reports/summary.hpp"

namespace fmoe {
namespace {

// Those that fail the gate are listed first.
auto place_of(ChangeKind kind) {
  using enum ChangeKind;
  constexpr std::array kOrder = {failure, fallback, missing, requirement, verdict, fix, known_failure, note};
  return std::ranges::find(kOrder, kind) - kOrder.begin();
}

// Another vendor's GPU can stand in for the baseline's. An emulated one cannot.
bool comparable(const DeviceReport& a, const DeviceReport& b) {
  return a.id.starts_with("cpu") == b.id.starts_with("cpu") &&
         (a.evidence == b.evidence || a.evidence.empty() || b.evidence.empty());
}

// An engine changes its default back end between releases, and a way round is not tried once the default is
// mended. Neither is a loss if the same layout passed a check that was as thorough.
bool is_superseded(const Served& before, const Report& baseline, const Report& report,
                   const std::string& device) {
  bool has_successor = false;
  for (const Served& after : report.served) {
    if (after.device != device || layout_name(after) != layout_name(before)) continue;
    if (after.impl() == before.impl()) return false;
    has_successor = has_successor || (after.status == ServedStatus::pass &&
                                      (after.covers_default_tokens || after.max_tokens >= before.max_tokens));
  }
  return has_successor && !report.partial && report.level >= baseline.level;
}

// One device against its counterpart in the baseline. An empty id stands for a device that is not there.
class DeviceComparison {
 public:
  DeviceComparison(const Report& baseline, const std::string& was, const Report& report,
                   const std::string& is, const std::vector<std::string>& best_first)
      : m_device(is.empty() ? was : is),
        m_best_first(best_first),
        m_failures_are_accepted(report.has_only_accepted_failures()) {
    std::set<std::string> superseded;
    for (const Served& before : baseline.served) {
      if (before.device == was && is_superseded(before, baseline, report, is))
        superseded.insert(before.impl());
    }
    for (const CaseResult& result : baseline.cases) {
      if (result.op == "layer" && superseded.contains(result.impl)) continue;
      if (result.device == was) keep_worst(m_cases[result.id].first, result);
    }
    for (const CaseResult& result : report.cases) {
      if (result.device == is) keep_worst(m_cases[result.id].second, result);
    }
    compare_cases();
    for (const Choice& before : baseline.selection) {
      if (before.device != was) continue;
      const auto after = std::ranges::find_if(report.selection, [&](const Choice& choice) {
        return choice.device == is && choice.op == before.op && choice.engine == before.engine;
      });
      compare_choice(before, after == report.selection.end() ? nullptr : &*after);
    }
  }

  std::vector<Change> changes;

 private:
  using Transition = std::pair<ChangeKind, std::string_view>;

  static void keep_worst(const CaseResult*& kept, const CaseResult& result) {
    if (kept == nullptr || result.status > kept->status) kept = &result;
  }

  static std::optional<Transition> transition(const CaseResult* before, const CaseResult* after) {
    using enum ChangeKind;
    const bool failed = before != nullptr && before->failed();
    const bool passed = before != nullptr && before->status == Status::pass;
    if (after != nullptr && after->failed()) {
      if (!after->accepted.empty()) return Transition(known_failure, "fails, which is accepted");
      if (!failed) return Transition(failure, "now fails");
      return Transition(known_failure,
                        after->status == before->status ? "still fails" : "still fails, in another way");
    }
    if (after != nullptr && after->status == Status::pass)
      return failed ? std::optional(Transition(fix, "is fixed")) : std::nullopt;
    if (failed) return Transition(note, "failed, and now did not run");
    if (!passed) return std::nullopt;
    return Transition(missing,
                      after != nullptr ? "passed, and is now skipped" : "passed, and is now missing");
  }

  // One change for each implementation and transition, with the first case as its example.
  void compare_cases() {
    std::map<std::string, size_t> places;
    std::vector<std::string> examples;
    for (const auto& [id, pair] : m_cases) {
      const auto [before, after] = pair;
      const std::optional<Transition> change = transition(before, after);
      if (!change) continue;
      const CaseResult& result = after != nullptr ? *after : *before;
      const std::string message = fmt::format("{}/{} {}", result.op, result.impl, change->second);
      const bool blocks = Change{change->first}.fails_gate();
      const auto [place, is_new] = places.try_emplace(message, changes.size());
      if (is_new) {
        changes.push_back({change->first, m_device, message});
        examples.push_back(blocks && after != nullptr && !after->detail.empty() ? "; " + after->detail : "");
      }
      changes[place->second].cases.emplace_back(id);
      if (change->first == ChangeKind::missing) m_ops_with_missing_cases.insert(result.op);
      if (before != nullptr && before->failed()) m_failed_before.insert(result.op + "/" + result.impl);
    }
    for (size_t i = 0; i < changes.size(); ++i)
      changes[i].message += fmt::format(" ({}{})", count_of(changes[i].cases.size(), "case"), examples[i]);
  }

  bool is_better(const std::string& candidate, const std::string& incumbent) const {
    const auto rank = std::ranges::find(m_best_first, candidate);
    const auto other = std::ranges::find(m_best_first, incumbent);
    if (rank != m_best_first.end() && other != m_best_first.end()) return rank < other;
    // From a release with other implementations: the baseline may have passed this one over for failing.
    return m_failed_before.contains(candidate);
  }

  void compare_choice(const Choice& before, const Choice* after) {
    const auto add = [&](ChangeKind kind, const std::string& what) {
      // A selection must avoid a failure, accepted or not.
      if (kind == ChangeKind::fallback && m_failures_are_accepted && !after->forced &&
          after->verdict != Verdict::safe && after->verdict != Verdict::unverified)
        kind = ChangeKind::known_failure;
      changes.push_back({kind, m_device, subject_of(before) + " " + what});
    };
    if (after == nullptr) {
      if (before.impl && !m_ops_with_missing_cases.contains(before.op))
        add(ChangeKind::missing, "had a selection, and is now missing");
    } else if (before.impl != after->impl) {
      const std::string was = before.impl.value_or("none");
      const std::string is = after->impl.value_or("none");
      // Timings differ between hosts. Had the other one failed, its cases would say so.
      if (after->by_speed)
        return add(ChangeKind::note, fmt::format("went from {} to {}, which is faster", was, is));
      if (before.op == "layer" && before.verdict == Verdict::safe && after->verdict == Verdict::safe)
        return add(ChangeKind::note, fmt::format("went from {} to {}, which passes too", was, is));
      const bool is_mended = before.op == "layer" && after->verdict < before.verdict;
      const bool better = after->impl && (!before.impl || is_mended ||
                                          is_better(before.op + "/" + is, before.op + "/" + was));
      if (better && before.by_speed)
        return add(ChangeKind::note, fmt::format("went from {}, which was chosen for speed, to {}", was, is));
      add(better ? ChangeKind::fix : ChangeKind::fallback,
          fmt::format("{} from {} to {}{}", better ? "moved up" : "fell back", was, is,
                      after->forced ? ", which is forced" : ""));
    } else if (after->impl && describe_needs(before) != describe_needs(*after)) {
      const bool needs_less = std::ranges::includes(before.variables, after->variables) &&
                              (after->arguments.empty() || after->arguments == before.arguments);
      const std::string needs = describe_needs(*after);
      add(needs_less ? ChangeKind::fix : ChangeKind::fallback,
          needs.empty() ? "no longer needs " + describe_needs(before) : "now needs " + needs);
    }
  }

  std::string m_device;
  const std::vector<std::string>& m_best_first;
  bool m_failures_are_accepted;
  std::map<std::string_view, std::pair<const CaseResult*, const CaseResult*>> m_cases;
  std::set<std::string> m_ops_with_missing_cases;
  std::set<std::string> m_failed_before;
};

// Pairs of a baseline's device id and a report's: by id, then in order. Spare devices are held to the
// baseline's first, so that a baseline from one GPU gates a host with eight.
std::vector<std::pair<std::string, std::string>> pair_devices(const Report& baseline, const Report& report) {
  std::vector<const DeviceReport*> unpaired;
  for (const DeviceReport& device : baseline.devices) {
    // One that the baseline could not check would hold its counterpart to nothing.
    if (has_results(baseline, device.id)) unpaired.push_back(&device);
  }
  const std::vector<const DeviceReport*> checked = unpaired;
  std::vector<std::pair<std::string, std::string>> pairs(report.devices.size());
  for (const bool by_id : {true, false}) {
    for (size_t i = 0; i < report.devices.size(); ++i) {
      const DeviceReport& device = report.devices[i];
      const auto twin = std::ranges::find_if(unpaired, [&](const DeviceReport* other) {
        return comparable(*other, device) && (!by_id || other->id == device.id);
      });
      pairs[i].second = device.id;
      if (!pairs[i].first.empty() || twin == unpaired.end()) continue;
      pairs[i].first = (*twin)->id;
      unpaired.erase(twin);
    }
  }
  for (size_t i = 0; i < report.devices.size(); ++i) {
    for (const DeviceReport* other : checked) {
      if (pairs[i].first.empty() && comparable(*other, report.devices[i])) pairs[i].first = other->id;
    }
  }
  for (const DeviceReport* device : unpaired) pairs.emplace_back(device->id, "");
  return pairs;
}

// One change for all of the device's, and one for each engine that lost a model of its own.
void compare_coverage(const Report& baseline, const std::string& was, const Report& report,
                      const std::string& is, std::vector<Change>& changes) {
  const auto before = std::ranges::find(baseline.devices, was, &DeviceReport::id);
  const auto after = std::ranges::find(report.devices, is, &DeviceReport::id);
  if (before == baseline.devices.end() || after == report.devices.end()) return;
  std::vector<std::string> named;
  const auto compare = [&](std::vector<std::string> lost, const EngineCoverage& now,
                           const std::string& whose) {
    std::erase_if(lost, [&](const std::string& model) {
      return contains(now.models, model) || contains(named, model);
    });
    if (lost.empty()) return;
    named.insert(named.end(), lost.begin(), lost.end());
    const auto gap = now.gaps.find(lost.front());
    // A pass that was lost for another reason shows among the cases.
    changes.push_back({report.has_only_accepted_failures() ? ChangeKind::known_failure : ChangeKind::missing,
                       is,
                       fmt::format("no longer covered{}: {}{}", whose, join(lost, ", "),
                                   gap == now.gaps.end() ? "" : " (" + gap->second + ")")});
  };
  const Coverage& now = after->coverage;
  compare(before->coverage.models, {now.models, now.gaps}, "");
  for (const auto& [engine, coverage] : before->coverage.engines)
    compare(coverage.models, now.engines.contains(engine) ? now.engines.at(engine) : EngineCoverage{},
            " on " + engine);
}

bool is_wedged(const Report& report, const std::string& id) {
  const auto device = std::ranges::find(report.devices, id, &DeviceReport::id);
  return device != report.devices.end() && device->wedged;
}

GateResult compare_reports(const Report& baseline, const Report& report,
                           const std::vector<std::string>& best_first) {
  GateResult gate{changes_between(stack_of(baseline), stack_of(report))};
  for (const auto& [was, is] : pair_devices(baseline, report)) {
    std::vector<Change> changes = DeviceComparison(baseline, was, report, is, best_first).changes;
    compare_coverage(baseline, was, report, is, changes);
    if (is_wedged(report, is) && !is_wedged(baseline, was))
      changes.push_back({ChangeKind::verdict, is, "a worker on this device now survives SIGKILL"});
    if (is.empty()) {
      Change gone{ChangeKind::missing, was, "the device is missing"};
      for (const Change& change : changes)
        gone.cases.insert(gone.cases.end(), change.cases.begin(), change.cases.end());
      if (std::ranges::any_of(changes, &Change::fails_gate)) gate.changes.push_back(gone);
    } else {
      gate.changes.insert(gate.changes.end(), changes.begin(), changes.end());
    }
  }
  std::ranges::move(compare_findings(baseline.findings, report.findings), std::back_inserter(gate.changes));
  // Such as a model that is not covered, or a new GPU that could not be exercised.
  if (gate.passed() && report.verdict > std::max(baseline.verdict, Verdict::degraded)) {
    gate.changes.push_back({ChangeKind::verdict, "",
                            fmt::format("the verdict went from {} to {}: {}", name_of(baseline.verdict),
                                        name_of(report.verdict), report.reason)});
  }
  const std::string cause = describe_stack_changes(gate.stack, 3);
  for (Change& change : gate.changes) {
    if (!cause.empty() && change.kind != ChangeKind::known_failure) change.message.insert(0, cause + ": ");
  }
  return gate;
}

}  // namespace

bool has_results(const Report& report, const std::string& device) {
  return std::ranges::any_of(report.cases, [&](const CaseResult& result) {
    return result.device == device && result.status != Status::skip;
  });
}

std::optional<GateResult> apply_gate(const GateRules& rules, const Report& report) {
  if (!rules.baseline && rules.requirements.empty()) return std::nullopt;
  GateResult gate =
      rules.baseline ? compare_reports(*rules.baseline, report, rules.best_first) : GateResult{};
  for (const Requirement& required : rules.requirements) {
    const auto unmet = [&](const std::string& device, const std::string& why) {
      gate.changes.push_back({ChangeKind::requirement, device,
                              fmt::format("{}={} is required, but {}", required.op, required.impl, why)});
    };
    if (report.devices.empty()) unmet("", "no device was checked");
    for (const DeviceReport& device : report.devices) {
      if (const auto why = why_unmet(required, report, device.id)) unmet(device.id, *why);
    }
  }
  if (rules.strict && report.verdict != Verdict::safe && gate.passed()) {
    gate.changes.push_back(
        {ChangeKind::verdict, "", "--strict accepts only safe, and this is " + name_of(report.verdict)});
  }
  sort_rising(gate.changes, [](const Change& change) { return place_of(change.kind); });
  return gate;
}

}  // namespace fmoe
