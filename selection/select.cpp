#include "selection/select.hpp"

#include <cmath>

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

using Group = std::vector<const Outcome*>;

// Less could be noise, and the selection would change with every `bench`.
constexpr double kLeastSpeedUp = 1.1;

// The geometric mean over the benchmarks that both ran. One when there are none.
double speed_up(const Outcome& outcome, const Outcome& over) {
  double logarithms = 0;
  int count = 0;
  for (const auto& [parameters, microseconds] : outcome.microseconds) {
    if (!over.microseconds.contains(parameters) || microseconds <= 0) continue;
    logarithms += std::log(over.microseconds.at(parameters) / microseconds);
    ++count;
  }
  return std::exp(logarithms / std::max(count, 1));
}

class Selector {
 public:
  Selector(const std::vector<Outcome>& outcomes, const Overrides& overrides)
      : m_outcomes(outcomes), m_overrides(overrides) {}

  void choose_own(const Group& group, Choice& choice) const {
    const auto forced = m_overrides.own.find(choice.op);
    choice.forced = forced != m_overrides.own.end();
    std::vector<std::string> reasons;
    if (choice.forced)
      reasons.push_back(fmt::format("{}={} is forced", override_variable(choice.op), forced->second));
    bool rejected_any = false;
    for (const Outcome* outcome : group) {
      const std::string& name = outcome->implementation.name;
      if (choice.impl || (choice.forced ? name != forced->second : outcome->implementation.only_if_forced))
        continue;
      reasons.push_back(describe(*outcome));
      rejected_any = rejected_any || is_rejected(*outcome);
      if (is_usable(*outcome)) choice.impl = name;
    }
    // The other operations were checked with the first handshake that passed, so that one stays.
    if (choice.impl && !choice.forced && choice.op != "handshake") prefer_faster(group, choice, reasons);
    if (choice.impl) {
      choice.variables = {{override_variable(choice.op), *choice.impl}};
      choice.verdict =
          note_other_failures(group, reasons) || rejected_any ? Verdict::degraded : Verdict::safe;
    } else {
      choice.verdict = rejected_any ? Verdict::unsafe : Verdict::unverified;
    }
    if (reasons.empty()) reasons.push_back(describe(*group.front()) + ", but is used only when forced");
    choice.reason = join(reasons, "; ");
  }

  // An engine picks among its entry points by itself, so every one needs a safe path.
  void choose_for_engine(const Group& group, Choice& choice) const {
    Judgement judgement;
    std::vector<std::string> reasons;
    std::vector<std::string> chosen;
    choice.plain_start_safe = true;
    for (const Outcome* entry : entry_points(group)) {
      const Outcome* forced = stand_in(group, *entry, [&](const Outcome& o) { return is_forced(o); });
      const Outcome* path = forced != nullptr ? forced : entry;
      choice.forced = choice.forced || forced != nullptr;
      choice.plain_start_safe = choice.plain_start_safe && is_usable(*entry);
      reasons.push_back(describe(*path));
      if (forced == nullptr && is_rejected(*entry)) {
        if (const Outcome* workaround =
                stand_in(group, *entry, [&](const Outcome& o) { return is_usable(o); })) {
          path = workaround;
          reasons.push_back(describe(*path));
          judgement.worsen(Verdict::degraded, "");
        }
      }
      if (is_usable_without_graphs(*path)) {
        choice.arguments = path->implementation.eager_arguments;
        judgement.worsen(Verdict::degraded, "");
      } else if (!is_usable(*path)) {
        judgement.worsen(is_rejected(*path) ? Verdict::unsafe : Verdict::unverified, "");
      }
      chosen.push_back(path->implementation.name);
      choice.variables.insert(path->implementation.variables.begin(), path->implementation.variables.end());
    }
    if (!choice.arguments.empty()) reasons.emplace_back("right eagerly, so graphs must be off");
    if (note_other_failures(group, reasons)) judgement.worsen(Verdict::degraded, "");
    choice.verdict = judgement.verdict;
    choice.reason = join(reasons, "; ");
    if (allows_start(choice.verdict)) {
      choice.impl = chosen.front();
    } else {
      choice.variables.clear();
      choice.arguments.clear();
    }
  }

  std::string describe(const Outcome& outcome) const {
    const std::string& name = outcome.implementation.name;
    if (!outcome.failures.empty())
      return fmt::format("{} failed {}", name, count_of(outcome.failures.size(), "case"));
    if (const auto callee = failed_callee(outcome))
      return fmt::format("{} calls {}, which failed", name, *callee);
    const auto& [eagerly, on_replay] = outcome.why_skipped;
    if (outcome.passed == 0)
      return fmt::format("{} skipped every case ({})", name, eagerly.empty() ? on_replay : eagerly);
    std::vector<std::string> notes = outcome.notes;
    if (skipped_every_replay(outcome)) notes.push_back("none replayed: " + on_replay);
    if (outcome.implementation.needs_replay && outcome.replayed == 0 && on_replay.empty())
      notes.emplace_back("none replayed");
    return fmt::format("{} passed {}{}", name, count_of(outcome.passed, "case"),
                       notes.empty() ? "" : " (" + join(notes, "; ") + ")");
  }

  bool is_rejected(const Outcome& outcome) const {
    return !outcome.failures.empty() || failed_callee(outcome);
  }
  bool is_usable(const Outcome& outcome) const {
    return outcome.passed > 0 && !is_rejected(outcome) &&
           !(outcome.implementation.needs_replay && outcome.replayed == 0);
  }

 private:
  void prefer_faster(const Group& group, Choice& choice, std::vector<std::string>& reasons) const {
    const Outcome* first =
        *std::ranges::find(group, choice.impl, [](const Outcome* o) { return o->implementation.name; });
    const Outcome* best = first;
    for (const Outcome* other : group) {
      if (is_usable(*other) && !other->implementation.only_if_forced &&
          speed_up(*other, *best) >= kLeastSpeedUp)
        best = other;
    }
    if (best == first) return;
    choice.impl = best->implementation.name;
    choice.by_speed = true;
    reasons.push_back(
        fmt::format("{}, and is {:.1f} times as fast", describe(*best), speed_up(*best, *first)));
  }

  static bool skipped_every_replay(const Outcome& outcome) {
    return outcome.replayed == 0 && !outcome.why_skipped.at(static_cast<size_t>(Mode::replay)).empty();
  }

  bool is_usable_without_graphs(const Outcome& outcome) const {
    const Implementation& own = outcome.implementation;
    if (!is_rejected(outcome) || own.eager_arguments.empty() || outcome.passed == outcome.replayed)
      return false;
    return std::ranges::all_of(m_outcomes, [&](const Outcome& other) {
      const bool matters = &other == &outcome || contains(own.uses, other.implementation.key());
      return !matters || std::ranges::all_of(other.failures, &CaseResult::in_graph);
    });
  }

  std::optional<std::string> failed_callee(const Outcome& caller) const {
    for (const Outcome& other : m_outcomes) {
      const std::string key = other.implementation.key();
      if (!other.failures.empty() && contains(caller.implementation.uses, key)) return key;
    }
    return std::nullopt;
  }

  bool is_forced(const Outcome& workaround) const {
    return std::ranges::includes(m_overrides.engine_switches, workaround.implementation.variables);
  }

  // When a filter leaves no entry point, whatever ran speaks for the engine.
  static Group entry_points(const Group& group) {
    Group entries = group;
    std::erase_if(entries,
                  [](const Outcome* outcome) { return outcome->implementation.role != Role::entry; });
    return entries.empty() ? group : entries;
  }

  template <typename Accept>
  static const Outcome* stand_in(const Group& group, const Outcome& entry, Accept accept) {
    for (const Outcome* outcome : group) {
      if (outcome->implementation.replaces == entry.implementation.name && accept(*outcome)) return outcome;
    }
    return nullptr;
  }

  bool note_other_failures(const Group& group, std::vector<std::string>& reasons) const {
    bool any = false;
    for (const Outcome* outcome : group) {
      if (outcome->failures.empty()) continue;
      add_once(reasons, describe(*outcome));
      any = true;
    }
    return any;
  }

  const std::vector<Outcome>& m_outcomes;
  const Overrides& m_overrides;
};

// The outcomes as one model meets them.
class ReachedOutcomes {
 public:
  ReachedOutcomes(const std::vector<Outcome>& outcomes, const std::string& model) : m_model(model) {
    const auto has_unreached = [&](const Outcome& outcome) { return count_unreached(outcome) > 0; };
    if (std::ranges::none_of(outcomes, has_unreached)) return;
    for (Outcome outcome : outcomes) {
      const size_t dropped =
          std::erase_if(outcome.failures, [&](const CaseResult& one) { return !reaches(one); });
      if (dropped == 0 || outcome.passed > 0 || !outcome.failures.empty())
        m_outcomes.push_back(std::move(outcome));
    }
  }

  // Chooses again where failures out of reach decided `choice`. Returns what the choice means for the device.
  Verdict reconsider(const Group& whole, const Overrides& overrides, Choice& choice) const {
    std::vector<std::string> unreached;
    for (const Outcome* outcome : whole) {
      if (const size_t count = count_unreached(*outcome); count > 0) {
        unreached.push_back(fmt::format("{} failed {} that {}", outcome->implementation.name,
                                        count_of(count, "case"),
                                        m_model.empty() ? "no preset reaches" : m_model + " cannot reach"));
      }
    }
    // A switch that avoids the failure altogether is still worth setting.
    if (unreached.empty() || (allows_start(choice.verdict) && choice.arguments.empty()))
      return choice.verdict;
    Group group;
    for (const Outcome& outcome : m_outcomes) {
      if (outcome.implementation.op == choice.op && outcome.implementation.engine == choice.engine)
        group.push_back(&outcome);
    }
    choice.reason = join(unreached, "; ");
    // The operation has no right path, and the model has no use for it.
    if (group.empty()) return Verdict::degraded;
    Choice again{.device = choice.device, .op = choice.op, .engine = choice.engine};
    Selector(m_outcomes, overrides).choose_for_engine(group, again);
    again.verdict = std::max(again.verdict, Verdict::degraded);
    again.reason = allows_start(again.verdict) ? choice.reason + "; " + again.reason
                                               : again.reason + "; " + choice.reason;
    choice = again;
    return choice.verdict;
  }

 private:
  bool reaches(const CaseResult& failure) const {
    return m_model.empty() ? failure.reached_by_presets : !contains(failure.out_of_reach_of, m_model);
  }

  size_t count_unreached(const Outcome& outcome) const {
    return std::ranges::count_if(outcome.failures, [&](const CaseResult& one) { return !reaches(one); });
  }

  const std::string& m_model;
  std::vector<Outcome> m_outcomes;
};

}  // namespace

Decision decide(const DeviceReport& device, const std::vector<Outcome>& outcomes, const Overrides& overrides,
                const std::string& model) {
  const Selector selector(outcomes, overrides);
  const ReachedOutcomes reached(outcomes, model);
  Decision decision;
  Judgement& judgement = decision.judgement;
  if (device.wedged) judgement.worsen(Verdict::unsafe, "a worker on " + device.id + " survived SIGKILL");
  if (!device.not_run.empty())
    judgement.worsen(Verdict::unverified, device.id + " was not checked: " + device.not_run);
  if (!device.hindered.empty()) judgement.worsen(Verdict::unverified, device.hindered);
  judgement.note_gap(device.cut_short);
  if (outcomes.empty()) judgement.worsen(Verdict::unverified, "nothing ran on " + device.id);

  std::vector<std::pair<std::string, std::string>> keys;
  std::map<std::pair<std::string, std::string>, Group> groups;
  for (const Outcome& outcome : outcomes) {
    const Implementation& implementation = outcome.implementation;
    if (implementation.role != Role::plugin) {
      add_once(keys, std::pair(implementation.engine, implementation.op));
      groups[{implementation.engine, implementation.op}].push_back(&outcome);
    } else if (!selector.is_usable(outcome)) {
      judgement.worsen(selector.is_rejected(outcome) ? Verdict::unsafe : Verdict::unverified,
                       implementation.op + ": " + selector.describe(outcome));
    }
  }
  for (const auto& key : keys) {
    Choice choice{.device = device.id, .op = key.second, .engine = key.first};
    choice.engine.empty() ? selector.choose_own(groups[key], choice)
                          : selector.choose_for_engine(groups[key], choice);
    const Verdict weight =
        choice.engine.empty() ? choice.verdict : reached.reconsider(groups[key], overrides, choice);
    judgement.worsen(weight, choice.op + ": " + choice.reason);
    if (weight == Verdict::unsafe) decision.fatal.push_back(choice);
    if (device.wedged)
      choice = {.device = device.id,
                .op = choice.op,
                .engine = choice.engine,
                .reason = judgement.reason,
                .verdict = Verdict::unsafe};
    decision.choices.push_back(choice);
  }
  return decision;
}

bool has_passed(const Outcome& outcome, const std::vector<Outcome>& all) {
  return Selector(all, {}).is_usable(outcome);
}

void weigh_findings(Judgement& judgement, const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    if (finding.severity == Severity::error && judgement.verdict != Verdict::unverified) {
      judgement.worsen(Verdict::unsafe, finding.message);
    }
  }
}

std::optional<std::string> handshake_for(const std::vector<Outcome>& outcomes, const Overrides& overrides) {
  for (const Choice& choice : decide({}, outcomes, overrides).choices) {
    if (choice.op == "handshake" && choice.engine.empty()) return choice.impl.value_or("eager");
  }
  const auto forced = overrides.own.find("handshake");
  return forced == overrides.own.end() ? std::nullopt : std::optional(forced->second);
}

}  // namespace fmoe
