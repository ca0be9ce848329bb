#include "selection/trigger.hpp"

#include <charconv>
#include <cmath>
#include <set>

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr size_t kMostTriggers = 6;
constexpr size_t kMostConditions = 3;
// In nats: about the logarithm of the number of conditions that are tried.
constexpr double kLeastEvidence = 8;
// What a remainder, or a product of two sizes, must explain beyond a plain parameter.
constexpr double kPriceOfDerived = 2;
constexpr size_t kMostEnds = 200;

// An episode keeps its other parameters, so its cases are one piece of evidence about those.
bool changes_within_episode(std::string_view parameter) {
  return contains(std::array{"T", "T*k", "ids", "rows", "values", "pool", "mode"}, parameter);
}

// A number that a case has: a parameter, its remainder, or whether it has some value.
struct Measure {
  std::string parameter;
  int modulus = 0;
  std::string word;

  auto operator<=>(const Measure&) const = default;
};

struct Sample {
  const CaseResult* result;
  Variables parameters;
  std::string batch;  // Both modes of a case have the same.
  std::string layer;  // All the cases of an episode have the same.
};

std::optional<int64_t> whole_number(std::string_view text) {
  int64_t value = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  return parsed.ec == std::errc() && parsed.ptr == text.end() ? std::optional(value) : std::nullopt;
}

Sample sample_of(const CaseResult* result) {
  Sample sample{result, {{"mode", name_of(result->mode)}}, result->id.substr(result->id.rfind('/') + 1)};
  for (const std::string& pair : split(sample.batch, ',')) {
    const std::string name = pair.substr(0, pair.find('='));
    // The pool follows from T.
    if (name != "pool") sample.parameters[name] = pair.substr(pair.find('=') + 1);
    if (!changes_within_episode(name)) sample.layer += pair + ",";
  }
  // An engine's layer is one long episode.
  if (result->op == "layer") sample.layer = sample.batch;
  if (sample.parameters.contains("T") && sample.parameters.contains("k")) {
    const int64_t tokens = whole_number(sample.parameters["T"]).value_or(0);
    sample.parameters["T*k"] = std::to_string(tokens * whole_number(sample.parameters["k"]).value_or(0));
  }
  return sample;
}

// -1 for a number that the case does not have.
int64_t measure_of(const Sample& sample, const Measure& measure) {
  const auto found = sample.parameters.find(measure.parameter);
  const std::string_view text = found == sample.parameters.end() ? std::string_view() : found->second;
  if (!measure.word.empty()) return text == measure.word ? 1 : 0;
  const int64_t value = whole_number(text).value_or(-1);
  return measure.modulus > 0 && value >= 0 ? value % measure.modulus : value;
}

std::set<Measure> measures_of(const std::vector<const Sample*>& samples) {
  std::set<Measure> all;
  for (const Sample* sample : samples) {
    if (!sample->result->failed()) continue;
    for (const auto& [name, text] : sample->parameters) {
      if (!whole_number(text)) {
        all.insert({name, 0, text});
        continue;
      }
      for (const int modulus : {0, 2, 4, 8, 16, 32, 64, 128}) all.insert({name, modulus});
    }
  }
  return all;
}

struct Condition {
  Measure measure;
  int64_t least = 0;
  int64_t most = 0;
  double evidence = 0;

  bool holds_for(const Sample* sample) const {
    const int64_t value = measure_of(*sample, measure);
    return value >= least && value <= most;
  }

  std::string text() const {
    const auto& [name, modulus, word] = measure;
    if (!word.empty()) return fmt::format("{} is {}{}", name, least == 0 ? "not " : "", word);
    const std::string subject = modulus > 0 ? fmt::format("{} mod {}", name, modulus) : name;
    return least == most ? fmt::format("{} is {}", subject, least)
                         : fmt::format("{} is {} to {}", subject, least, most);
  }
};

struct Counts {
  double failed = 0;
  double passed = 0;

  Counts operator-(const Counts& other) const { return {failed - other.failed, passed - other.passed}; }
  double rate() const { return failed / (failed + passed); }
  double log_likelihood() const {
    return failed == 0 || passed == 0 ? 0 : failed * std::log(rate()) + passed * std::log(1 - rate());
  }
};

// The range of the measure that best separates the failures from the passes.
Condition best_range(const Measure& measure, const std::vector<const Sample*>& samples) {
  std::map<int64_t, Counts> by_value;
  for (const Sample* sample : samples) {
    Counts& counts = by_value[measure_of(*sample, measure)];
    ++(sample->result->failed() ? counts.failed : counts.passed);
  }
  struct End {
    int64_t value;
    Counts below, through;
  };
  std::vector<End> ends;
  Counts all;
  for (const auto& [value, counts] : by_value) {
    const Counts below = std::exchange(all, {all.failed + counts.failed, all.passed + counts.passed});
    if (counts.failed > 0 && value >= 0) ends.push_back({value, below, all});
  }
  // Inside a run of failures there is no better end than the run's own.
  std::vector<End> kept;
  for (size_t i = 0; i < ends.size(); ++i) {
    const bool is_inside =
        i > 0 && i + 1 < ends.size() && ends[i - 1].below.passed == ends[i + 1].through.passed;
    if (!is_inside && (i % (1 + ends.size() / kMostEnds) == 0 || i + 1 == ends.size()))
      kept.push_back(ends[i]);
  }
  Condition best{measure};
  for (size_t first = 0; first < kept.size(); ++first) {
    for (size_t last = first; last < kept.size(); ++last) {
      const Counts inside = kept[last].through - kept[first].below;
      const double gain = inside.log_likelihood() + (all - inside).log_likelihood() - all.log_likelihood();
      if (inside.rate() > all.rate() && gain > best.evidence)
        best = {measure, kept[first].value, kept[last].value, gain};
    }
  }
  return best;
}

std::optional<Condition> best_condition(const std::vector<const Sample*>& samples) {
  std::optional<Condition> best;
  for (const Measure& measure : measures_of(samples)) {
    Condition range = best_range(measure, samples);
    if (range.evidence < kLeastEvidence) continue;
    std::set<std::string_view> independent;
    double failures = 0;
    for (const Sample* sample : samples) {
      if (!sample->result->failed() || !range.holds_for(sample)) continue;
      independent.insert(changes_within_episode(measure.parameter) ? sample->batch : sample->layer);
      ++failures;
    }
    range.evidence *= static_cast<double>(independent.size()) / failures;
    if (measure.modulus > 0 || measure.parameter == "T*k") range.evidence -= kPriceOfDerived;
    if (range.evidence > (best ? best->evidence : kLeastEvidence)) best = range;
  }
  return best;
}

Trigger trigger_of(const std::vector<Condition>& conditions, const std::vector<const Sample*>& inside) {
  std::vector<std::string> texts;
  for (Condition condition : conditions) {
    // A later condition may have cut into this one's range.
    std::swap(condition.least, condition.most);
    for (const Sample* sample : inside) {
      if (!sample->result->failed()) continue;
      condition.least = std::min(condition.least, measure_of(*sample, condition.measure));
      condition.most = std::max(condition.most, measure_of(*sample, condition.measure));
    }
    add_once(texts, condition.text());
  }
  Trigger trigger{join(texts, ", and ")};
  for (const Sample* sample : inside) {
    if (sample->result->failed()) trigger.failures.push_back(sample->result);
  }
  trigger.passed_there = inside.size() - trigger.failures.size();
  return trigger;
}

}  // namespace

std::vector<Trigger> find_triggers(const std::vector<const CaseResult*>& failures,
                                   const std::vector<const CaseResult*>& passes) {
  std::vector<Sample> samples;
  for (const auto* results : {&failures, &passes})
    std::ranges::transform(*results, std::back_inserter(samples), sample_of);
  std::vector<const Sample*> left;
  left.reserve(samples.size());
  for (const Sample& sample : samples) left.push_back(&sample);
  std::vector<Trigger> triggers;
  for (size_t explained = 0; explained < failures.size(); explained += triggers.back().failures.size()) {
    std::vector<const Sample*> inside = left;
    std::vector<Condition> conditions;
    while (conditions.size() < kMostConditions && triggers.size() + 1 < kMostTriggers) {
      const std::optional<Condition> next = best_condition(inside);
      if (!next) break;
      conditions.push_back(*next);
      std::erase_if(inside, [&](const Sample* sample) { return !next->holds_for(sample); });
    }
    triggers.push_back(trigger_of(conditions, inside));
    const std::set<const Sample*> taken(inside.begin(), inside.end());
    std::erase_if(left, [&](const Sample* sample) { return taken.contains(sample); });
  }
  return triggers;
}

}  // namespace fmoe
