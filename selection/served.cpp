#include "selection/served.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "selection/verdict.hpp"
#include "spec/expert_parallelism.hpp"
#include "spec/ggml_backends.hpp"

namespace fmoe {
namespace {

bool reaches_longest_batch(const Served& result, const ServeCommand& command) {
  return command.max_tokens == 0 ? result.covers_default_tokens : result.max_tokens >= command.max_tokens;
}

bool vouches_for(const Served& result, const ServeCommand& command) {
  return result.status == ServedStatus::pass && reaches_longest_batch(result, command);
}

// Empty unless a part of the model was left out, which no pass of the rest can vouch for.
std::string gap_in_model(const DeviceRecord& known) {
  const auto part = std::ranges::find(known.not_checked, Omission::models, &NotChecked::kind);
  return part == known.not_checked.end() ? "" : fmt::format("{} was not checked: {}", part->what, part->why);
}

// Empty unless the command's own back end failed, and more failures may lie among cases that did not run.
std::string gap_behind_failure(const ServeCommand& command, const DeviceRecord& known) {
  const Served* own = result_for(command, known.served);
  if (own == nullptr || own->status != ServedStatus::fail) return "";
  if (!known.complete || own->cut_short)
    return own->impl() + " did not run all of its cases; check --accept goes on past wrong values";
  if (!reaches_longest_batch(*own, command))
    return fmt::format("{} was checked only up to {} tokens; see --max-tokens", own->impl(), own->max_tokens);
  return gap_in_model(known);
}

// The first way to start the engine that has passed on every device, with graphs if there is one.
const Served* way_round(const ServeCommand& command, const std::vector<DeviceRecord>& devices) {
  for (const bool eager : {command.eager, true}) {
    for (const Served& candidate : devices.front().served) {
      const auto has_passed_it = [&](const DeviceRecord& known) {
        const auto twin = std::ranges::find(known.served, candidate.impl(), &Served::impl);
        return twin != known.served.end() && vouches_for(*twin, command);
      };
      // `env` and `run` can set a variable, but take none away.
      if (backend_on_device(command, candidate.backend, candidate.device) != candidate.backend) continue;
      if (candidate.eager == eager && std::ranges::all_of(devices, has_passed_it)) return &candidate;
    }
  }
  return nullptr;
}

// `other` is a back end that passed, if any did.
std::string failure_and_way_round(const std::string& name, const Served& failed, const Served* other) {
  const std::string start =
      other == nullptr ? "" : "start it with " + start_words(other->variables, other->arguments);
  if (failed.reason.starts_with(kOnlyUnderExpertParallelism)) {
    return fmt::format("{} failed {}; to train without that, --accept the failure or upgrade{}", name,
                       kOnlyUnderExpertParallelism, start.empty() ? "" : ", or " + start);
  }
  return name + (start.empty() ? " failed, and nothing else passed" : " failed; " + start);
}

Choice choose_for_command(const ServeCommand& command, const DeviceRecord& known, const Served* other) {
  Choice choice{.device = known.device.id, .op = "layer", .engine = command.layout.engine};
  const Served* own = result_for(command, known.served);
  const std::string name = own != nullptr && !own->backend.empty() ? own->backend : command.layout.engine;
  if (known.device.wedged) {
    choice.verdict = Verdict::unsafe;
    choice.reason = "a worker on " + known.device.id + " survived SIGKILL";
  } else if (own == nullptr) {
    choice.reason =
        known.device.not_run.empty()
            ? "no check has tried this back end and mode; run fmoe-doctor check with the same command"
            : known.device.id + " was not checked: " + known.device.not_run;
  } else if (vouches_for(*own, command)) {
    choice.impl = own->impl();
    choice.reason = fmt::format("{} passed {}", name, own->reason);
    choice.variables = own->variables;
    choice.plain_start_safe = true;
    choice.verdict = Verdict::safe;
  } else if (own->status == ServedStatus::pass) {
    choice.reason = fmt::format("{} was checked only up to {} tokens", name, own->max_tokens);
  } else if (own->status != ServedStatus::fail) {
    choice.reason = fmt::format("{} is {}: {}", name, name_of(own->status), own->reason);
  } else if (other == nullptr) {
    choice.reason = failure_and_way_round(name, *own, other);
    const auto passed_too_few = [&](const Served& one) {
      return one.status == ServedStatus::pass && !reaches_longest_batch(one, command);
    };
    if (std::ranges::any_of(known.served, passed_too_few))
      choice.reason = name + " failed, and no other has passed up to the longest batch";
    choice.verdict = Verdict::unsafe;
  } else {
    choice.impl = other->impl();
    choice.arguments = other->arguments;
    choice.variables = other->variables;
    choice.reason = failure_and_way_round(name, *own, other);
    choice.verdict = Verdict::degraded;
  }
  if (const std::string gap = gap_in_model(known); !gap.empty() && allows_start(choice.verdict)) {
    return {.device = choice.device,
            .op = choice.op,
            .engine = choice.engine,
            .reason = choice.reason + "; but " + gap};
  }
  return choice;
}

}  // namespace

std::string served_record_name(const std::string& backend, const ServeCommand& command) {
  const Layout& layout = command.layout;
  Json identity = {command.layer_digest, layout.model, layout.tp, layout.ep, layout.arguments};
  if (layout.ggml) identity.push_back(*layout.ggml);
  if (layout.trains) identity.push_back("train");
  return fmt::format("{}+{}+{:.12}", layout.ggml ? kGgmlRecords : backend, layout.engine,
                     digest(dump_json(identity)));
}

const Served* result_for(const ServeCommand& command, const std::vector<Served>& results) {
  const auto found = std::ranges::find_if(results, [&](const Served& result) {
    const std::string backend = backend_on_device(command, command.backend, result.device);
    return result.eager == command.eager && (backend.empty() ? result.is_default : result.backend == backend);
  });
  return found == results.end() ? nullptr : &*found;
}

Judgement judge_served(const ServeCommand& command, const std::vector<DeviceRecord>& devices,
                       Report& report) {
  Judgement whole;
  if (devices.empty()) return {Verdict::unverified, "no device could be exercised"};
  const Served* other = way_round(command, devices);
  for (const DeviceRecord& known : devices) {
    const Choice& choice = report.selection.emplace_back(choose_for_command(command, known, other));
    report.devices.emplace_back(known.device).verdict = choice.verdict;
    whole.worsen(choice.verdict, choice.reason);
    whole.note_gap(gap_behind_failure(command, known));
    weigh_findings(whole, known.findings);
    add_new_findings(report.findings, known.findings);
    for (Served result : known.served) {
      result.device = known.device.id;
      report.served.push_back(result);
    }
    for (const NotChecked& omission : known.not_checked) add_once(report.not_checked, omission);
  }
  return whole;
}

}  // namespace fmoe
