#include "doctor/served_record.hpp"

#include "core/text.hpp"
#include "selection/outcomes.hpp"
#include "selection/served.hpp"

namespace fmoe {
namespace {

// A start that failed before the engine chose has no back end to stand under. Any later choice replaces it.
void drop_nameless_results(DeviceRecord& before, const std::vector<Served>& results) {
  for (const Served& result : results) {
    if (!result.is_default) continue;
    Served nameless = result;
    nameless.backend.clear();
    std::erase_if(before.served, [&](const Served& one) { return one.impl() == nameless.impl(); });
    std::erase_if(before.outcomes,
                  [&](const Outcome& one) { return one.implementation.name == nameless.impl(); });
  }
}

// A record has one level, which an earlier pass at a lower one must not inherit.
void void_shallower_passes(DeviceRecord& before, Level level) {
  for (Served& result : before.served) {
    if (before.level >= level || result.status != ServedStatus::pass) continue;
    result.status = ServedStatus::unverified;
    result.reason =
        "it last passed beside a check at the " + name_of(before.level) + " level; check it again";
  }
}

void add_earlier_results(std::vector<Served>& results, const std::vector<Served>& earlier) {
  for (Served before : earlier) {
    const auto now = std::ranges::find(results, before.impl(), &Served::impl);
    if (now == results.end()) {
      const auto is_new_default = [&](const Served& one) {
        return one.is_default && one.eager == before.eager;
      };
      before.is_default = before.is_default && std::ranges::none_of(results, is_new_default);
      results.push_back(before);
      continue;
    }
    now->is_default = now->is_default || before.is_default;
    if (now->status != ServedStatus::pass || before.status != ServedStatus::pass) continue;
    now->covers_default_tokens = now->covers_default_tokens || before.covers_default_tokens;
    now->max_tokens = std::max(now->max_tokens, before.max_tokens);
  }
}

std::vector<NotChecked> layer_omissions(const Report& report, const ServeCommand& command,
                                        const DeviceReport& device) {
  std::vector<NotChecked> all;
  if (!device.not_run.empty()) all.push_back({device.id, device.not_run, Omission::device, device.id});
  for (const CaseResult& result : report.cases) {
    if (result.device == device.id && result.status == Status::skip && result.id.ends_with("compiled=yes"))
      add_once(all, {result.impl + " under torch.compile", result.detail, Omission::path, device.id});
    if (result.device == device.id && result.status == Status::skip && glob_match("*,ranks=*", result.id))
      add_once(all, {result.impl + " with routes of another rank", result.detail, Omission::path, device.id});
  }
  if (report.backend == "cpu") all.push_back({"GPUs", "the engine ran on the processor"});
  if (report.backend == "vulkan" && device.evidence != "hardware")
    all.push_back({"GPUs", "the Vulkan driver ran on the processor"});
  if (report.partial)
    all.push_back({"cases outside the filters", "--only, --skip or --case leaves them out"});
  if (report.level == Level::quick) all.push_back({"most batch sizes", "--level is quick"});
  if (command.layout.tp > 1) all.push_back({"collectives", "the ranks ran in turn on one device"});
  if (command.layout.trains && command.layout.tp == 1)
    all.push_back({"the sums of gradients over ranks", "--tp N --ep checks those of transformers"});
  if (command.layout.trains)
    all.push_back(
        {"auxiliary losses", "output_router_logits in config.json checks the logits that they get"});
  all.push_back({"attention", "the checkpoint holds only the MoE block"});
  all.push_back({"the installation's rules", "fmoe-doctor probe applies them"});
  return all;
}

}  // namespace

Conclusion conclude_served(Report& report, const ServeCommand& command, const std::vector<Served>& results,
                           const Record& earlier, const std::vector<NotChecked>& of_model) {
  Conclusion conclusion;
  for (const DeviceReport& device : std::exchange(report.devices, {})) {
    DeviceRecord before =
        earlier.devices.contains(device.uuid) ? earlier.devices.at(device.uuid) : DeviceRecord{};
    DeviceRecord now{.device = device,
                     .complete = true,
                     .checked = report.created,
                     .level = report.level,
                     .findings = report.findings};
    std::ranges::copy_if(results, std::back_inserter(now.served),
                         [&](const Served& one) { return one.device == device.id; });
    drop_nameless_results(before, now.served);
    void_shallower_passes(before, report.level);
    add_earlier_results(now.served, before.served);
    now.at_other_seeds =
        add_standing_failures(device.id, before.outcomes, report.cases, before.at_other_seeds);
    for (Served& result : now.served) {
      const Implementation path{
          .op = "layer", .name = result.impl(), .role = Role::entry, .engine = result.engine};
      for (const Outcome& outcome : tally(device.id, {path}, report.cases)) {
        now.outcomes.push_back(outcome);
        if (outcome.failures.empty() || result.status == ServedStatus::fail) continue;
        result.status = ServedStatus::fail;
        result.reason = outcome.failures.front().detail;
      }
    }
    now.not_checked = layer_omissions(report, command, device);
    now.not_checked.insert(now.not_checked.begin(), of_model.begin(), of_model.end());
    conclusion.devices.push_back(std::move(now));
  }
  const Judgement whole = judge_served(command, conclusion.devices, report);
  whole.give_to(report);
  return conclusion;
}

}  // namespace fmoe
