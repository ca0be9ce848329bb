#include "doctor/omissions.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "doctor/coverage.hpp"

namespace fmoe {
namespace {

bool is_filtered(const Request& request) {
  return !request.only.empty() || !request.skip.empty() || !request.cases.empty();
}

std::string why_engine_was_not_run(const Request& request, const Setup& setup) {
  if (std::ranges::none_of(setup.targets, &Target::usable)) return "no device could be exercised";
  if (setup.targets.front().emulated())
    return fmt::format("engines' kernels need a GPU, and the {} back end only emulates one", setup.backend);
  return is_filtered(request) ? "the filters leave none of its cases" : "none of its paths could be run";
}

void add_engine_omissions(const Request& request, const Setup& setup, const std::vector<CaseResult>& cases,
                          std::vector<NotChecked>& all) {
  for (const auto& [engine, folder] : setup.host.python.engines) {
    const CaseResult* skipped = nullptr;
    bool ran = false;
    for (const CaseResult& result : cases) {
      if (!result.impl.starts_with(engine + ".")) continue;
      ran = ran || result.status != Status::skip;
      if (skipped == nullptr) skipped = &result;
    }
    if (ran) continue;
    const std::string why = skipped != nullptr ? skipped->detail : why_engine_was_not_run(request, setup);
    all.push_back({engine, "installed, but " + std::string(skipped != nullptr ? "skipped: " : "") + why,
                   Omission::engine});
  }
  if (setup.host.python.executable.empty() || !setup.host.python.error.empty())
    all.push_back({"engines", "no Python interpreter was asked for them"});
}

void add_uncovered_models(const DeviceReport& device, std::vector<NotChecked>& all) {
  for (const auto& [engine, coverage] : device.coverage.engines) {
    std::vector<std::string> models;
    for (const auto& [model, why] : coverage.gaps) models.push_back(model);
    if (models.empty()) continue;
    all.push_back({engine == kOwnKernels ? "some models on our kernels" : "some models on " + engine,
                   fmt::format("no passes cover {}", join(models, ", ")), Omission::models, device.id});
  }
}

}  // namespace

std::string subject_of(const Unrun& path) {
  return path.op.empty() ? path.engine : path.op + "/" + path.impl;
}

std::vector<NotChecked> host_omissions(const Request& request, const Setup& setup,
                                       const std::vector<CaseResult>& cases) {
  std::vector<NotChecked> all;
  add_engine_omissions(request, setup, cases, all);
  for (const Target& visible : setup.discovery.targets) {
    const auto is_it = [&](const Target& target) { return target.report.id == visible.report.id; };
    if (std::ranges::any_of(setup.targets, is_it)) continue;
    all.push_back(
        {visible.report.id,
         request.devices.empty() ? "it is an integrated GPU beside a card" : "--device leaves it out",
         Omission::device});
  }
  if (setup.backend == "cpu") all.push_back({"GPUs", "the cpu back end only emulates one"});
  if (setup.targets.empty()) all.push_back({"GPUs", setup.discovery.error, Omission::device});
  if (is_filtered(request))
    all.push_back({"cases outside the filters", "--only, --skip or --case leaves them out"});
  if (request.level == Level::quick) all.push_back({"the standard level's cases", "--level is quick"});
  if (request.workload == "train" && is_filtered(request))
    all.push_back({"a layer's gradients", "a filtered check has them only with --engine", Omission::engine});
  for (const char* part : {"attention", "collectives"})
    all.push_back({part, "fmoe-doctor checks only the MoE layer, on one device at a time"});
  return all;
}

std::vector<NotChecked> device_omissions(const DeviceReport& device, const std::vector<Outcome>& outcomes,
                                         const std::vector<Unrun>& unrun) {
  if (!device.not_run.empty()) return {{device.id, device.not_run, Omission::device, device.id}};
  std::vector<NotChecked> all;
  for (const Unrun& path : unrun) {
    if (path.device != device.id) continue;
    const Omission kind = path.leaves_unverified ? Omission::cases : Omission::path;
    add_once(all, {subject_of(path), path.why, path.op.empty() ? Omission::engine : kind, device.id});
  }
  for (const Outcome& outcome : outcomes) {
    const std::string key = outcome.implementation.key();
    if (outcome.skipped == 0 || std::ranges::count(all, key, &NotChecked::what) > 0) continue;
    const auto& [eagerly, on_replay] = outcome.why_skipped;
    const std::string& why = eagerly.empty() ? on_replay : eagerly;
    if (outcome.passed == 0 && outcome.failures.empty()) {
      all.push_back({key, why, Omission::path, device.id});
    } else {
      all.push_back({"some cases of " + key, fmt::format("{} skipped; the first: {}", outcome.skipped, why),
                     Omission::cases, device.id});
    }
  }
  add_uncovered_models(device, all);
  return all;
}

}  // namespace fmoe
