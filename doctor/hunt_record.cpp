#include "doctor/hunt_record.hpp"

#include "core/text.hpp"
#include "selection/outcomes.hpp"

namespace fmoe {
namespace {

size_t failures_in(const std::vector<Outcome>& outcomes) {
  size_t count = 0;
  for (const Outcome& outcome : outcomes) count += outcome.failures.size();
  return count;
}

// The hunt's failures on the device, as the report has weighed them, and its passes of cases that stand.
std::vector<CaseResult> news_for(const DeviceRecord& hunted, const DeviceRecord& known,
                                 const std::vector<CaseResult>& results) {
  std::set<std::pair<std::string, uint64_t>> standing;
  for (const CaseResult& failure : known.at_other_seeds) standing.emplace(failure.id, failure.seed);
  for (const Outcome& outcome : known.outcomes) {
    for (const CaseResult& failure : outcome.failures) standing.emplace(failure.id, failure.seed);
  }
  std::map<std::string, const CaseResult*> weighed;
  for (const Outcome& outcome : hunted.outcomes) {
    for (const CaseResult& failure : outcome.failures) weighed.emplace(failure.id, &failure);
  }
  std::vector<CaseResult> news;
  for (const CaseResult& result : results) {
    if (result.device != hunted.device.id) continue;
    if (result.failed()) {
      // Thousands of pictures would slow every reader of the record.
      news.emplace_back(weighed.contains(result.id) ? *weighed.at(result.id) : result).wrong_at = {};
    } else if (result.status == Status::pass && standing.contains({result.id, result.seed})) {
      news.push_back(result);
    }
  }
  return news;
}

void replace_failures(const std::vector<CaseResult>& cases, const DeviceRecord& hunted, DeviceRecord& known) {
  for (const Outcome& outcome : hunted.outcomes) {
    const Implementation& path = outcome.implementation;
    auto twin = std::ranges::find(known.outcomes, path.key(),
                                  [](const Outcome& one) { return one.implementation.key(); });
    if (twin == known.outcomes.end() && !outcome.failures.empty()) twin = known.outcomes.insert(twin, {path});
    if (twin != known.outcomes.end() && !path.eager_arguments.empty())
      twin->implementation.eager_arguments = path.eager_arguments;
  }
  for (Outcome& outcome : known.outcomes) {
    outcome.failures.clear();
    std::ranges::copy_if(cases, std::back_inserter(outcome.failures), [&](const CaseResult& one) {
      return one.failed() && one.op == outcome.implementation.op && one.impl == outcome.implementation.name;
    });
  }
  std::erase_if(known.outcomes,
                [](const Outcome& one) { return one.passed + one.skipped == 0 && one.failures.empty(); });
}

void update_back_ends(const DeviceRecord& hunted, DeviceRecord& known) {
  for (const Served& result : hunted.served) {
    if (result.status == ServedStatus::fail &&
        std::ranges::count(known.served, result.impl(), &Served::impl) == 0)
      known.served.emplace_back(result).cut_short = true;
  }
  const bool has_find = std::ranges::count(hunted.served, ServedStatus::fail, &Served::status) > 0;
  for (Served& result : known.served) {
    const auto outcome = std::ranges::find(known.outcomes, result.impl(),
                                           [](const Outcome& one) { return one.implementation.name; });
    if (outcome != known.outcomes.end() && !outcome->failures.empty()) {
      // Only a whole envelope of passes leaves nothing unknown behind the failure.
      if (result.status != ServedStatus::fail) result.cut_short = result.status != ServedStatus::pass;
      result.status = ServedStatus::fail;
      result.reason = outcome->failures.front().detail;
    } else if (result.status == ServedStatus::fail) {
      result.status = ServedStatus::unverified;
      result.reason = "its failure no longer shows; run fmoe-doctor check with the same command";
    } else if (result.status == ServedStatus::pass && has_find) {
      result.status = ServedStatus::unverified;
      result.reason =
          "it has not met what a hunt found on another back end; run fmoe-doctor check with the same command";
    }
  }
}

// What the choices make a server run.
Json paths_chosen(const DeviceRecord& known) {
  Json paths;
  for (const Choice& choice : decide(known.device, known.outcomes, {}).choices) {
    if (choice.impl)
      paths[choice.engine + "/" + choice.op] = {*choice.impl, choice.variables, choice.arguments};
  }
  return paths;
}

// A model was covered by the passes of the paths that were selected then.
void withdraw_coverage(Coverage& coverage) {
  const std::string why = "a hunt has changed the selection; check again with that --model";
  for (const std::string& model : std::exchange(coverage.models, {})) coverage.gaps[model] = why;
  for (auto& [engine, own] : coverage.engines) {
    for (const std::string& model : std::exchange(own.models, {})) own.gaps[model] = why;
  }
}

void add_news(std::vector<CaseResult> news, const DeviceRecord& hunted, DeviceRecord& known) {
  // With no check behind it, the device stays incomplete.
  if (known.device.uuid.empty()) {
    known.device = hunted.device;
    known.device.coverage = {};
  }
  known.device.wedged = known.device.wedged || hunted.device.wedged;
  const Json chosen = paths_chosen(known);
  const size_t before = failures_in(known.outcomes);
  const bool has_pass = std::ranges::count(news, Status::pass, &CaseResult::status) > 0;
  known.at_other_seeds = add_standing_failures(hunted.device.id, known.outcomes, news, known.at_other_seeds);
  replace_failures(news, hunted, known);
  if (!hunted.served.empty()) return update_back_ends(hunted, known);
  // The cases that a check left out after a crash have still not run.
  if (has_pass && before > 0 && !known.device.cut_short.empty()) known.complete = false;
  const Json now = paths_chosen(known);
  auto items = now.items();  // Before nlohmann-json 3.11, a constant one has no begin().
  if (std::any_of(items.begin(), items.end(), [&](const auto& path) {
        return !chosen.contains(path.key()) || chosen[path.key()] != path.value();
      }))
    withdraw_coverage(known.device.coverage);
}

}  // namespace

void record_hunt(const std::vector<CaseResult>& results, const Conclusion& conclusion,
                 const Footprint& watched, Recorder& recorder, Report& report) {
  const auto news_in = [&](const Record& record, const DeviceRecord& hunted) {
    const auto known = record.devices.find(hunted.device.uuid);
    return news_for(hunted, known == record.devices.end() ? DeviceRecord{} : known->second, results);
  };
  const auto has_news = [&](const DeviceRecord& hunted) {
    return !news_in(recorder.earlier(), hunted).empty();
  };
  const auto edit = [&](Record& record) {
    for (const DeviceRecord& hunted : conclusion.devices) {
      if (std::vector<CaseResult> news = news_in(record, hunted); !news.empty())
        add_news(std::move(news), hunted, record.devices[hunted.device.uuid]);
    }
  };
  const bool is_needed = std::ranges::any_of(conclusion.devices, has_news);
  const bool recorded = recorder.amend(report, watched, is_needed ? RecordStore::Edit(edit) : nullptr);
  if (report.hunt) report.hunt->recorded = recorded;
}

}  // namespace fmoe
