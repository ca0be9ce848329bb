#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/check.hpp"
#include "doctor/named_cases.hpp"
#include "doctor/reproduce/subject.hpp"
#include "harness/case_runner.hpp"
#include "harness/schedule.hpp"
#include "suites/catalog.hpp"
#include "suites/named_cases.hpp"

namespace fmoe {
namespace {

// Of the inputs of the earlier cases that a script is first given.
constexpr size_t kMostHistoryBytes = size_t{128} << 20;

class KernelSubject final : public FaultSubject {
 public:
  KernelSubject(const Request& request, const Setup& setup, const Report& report, const CaseResult& failure)
      : m_report(report),
        m_named(request.cases),
        m_failure(failure),
        m_target(setup.targets.front()),
        m_run(check_run_options(request, setup)) {
    // The report shows that its engine ran on this back end, whatever a new check would choose.
    const std::string engine = failure.impl.substr(0, failure.impl.find('.'));
    if (setup.host.python.engines.contains(engine)) add_once(m_run.engines, engine);
    m_run.cases = {canonical_case_id(failure.id)};
    require_named_cases_planned(setup.targets, m_run);
    for (const Track& track : plan_run(setup.targets, m_run)) {
      for (const Phase& phase : track) {
        for (const Lane& lane : phase) {
          // The cpu back end runs a case at each wave size, and the detail names the one that failed.
          const bool is_named = !lane.variant.empty() && failure.detail.starts_with(lane.variant);
          if (m_lane.jobs.empty() || is_named) m_lane = lane;
        }
      }
    }
    for (const Implementation& one : known_implementations(m_run)) {
      if (one.name != failure.impl) continue;
      m_implementations[one.op] = one;
      m_lane.open["needed"].push_back(one.key());
    }
  }

  CaseResult run(const CaseId& id) override {
    CaseResult result{
        .id = id.text(), .device = m_failure.device, .op = id.op, .impl = id.impl, .mode = id.mode};
    try {
      const Case& test = case_named(id, m_run.model);
      const Implementation& implementation = m_implementations.at(id.op);
      if (!is_case_for(implementation, test)) return result;
      result.id = test.id(id.impl, id.mode);
      const std::unique_ptr<Trial> trial = test.prepare(m_run.seed, test.parameters);
      CaseRunner runner(worker(), m_resident_key, m_lane.timeout_seconds);
      try {
        runner.run(test, implementation, *trial, result);
      } catch (const WorkerLost& lost) {
        if (!result.failed()) result.detail = lost.what();
        if (!result.failed()) result.status = lost.timed_out ? Status::timeout : Status::crash;
        stop();
      }
      if (runner.has_crashed()) stop();
      m_visits[result.id] = {runner.rounding(), result.calls};
    } catch (const std::runtime_error& error) {
      result.detail = error.what();
      if (dynamic_cast<const UsageError*>(&error) == nullptr) stop();
    }
    return result;
  }

  void stop() override { m_worker.reset(); }

  // The reference's time grows with the batch.
  int most_tokens(int failing_tokens) const override { return std::max(4 * failing_tokens, 256); }

  std::vector<ScriptForm> script_forms() const override {
    if (!m_lane.is_python) return {};
    return {ScriptForm::one_call, ScriptForm::every_call, ScriptForm::guarded};
  }

  std::vector<ScriptStep> steps_before(const CaseResult& failure) const override {
    std::vector<ScriptStep> steps = passes_before(m_report, m_named, failure);
    size_t bytes = 0;
    const auto too_old = std::find_if(steps.rbegin(), steps.rend(), [&](const ScriptStep& step) {
      bytes += case_named(step.id, m_run.model).signature.bytes();
      return bytes > kMostHistoryBytes;
    });
    return {too_old.base(), steps.end()};
  }

  Json write_data(const std::vector<ScriptStep>& steps, ScriptForm form, const fs::path& folder) override {
    if (form == ScriptForm::one_call && (steps.size() > 1 || m_failure.intermittent)) return nullptr;
    Json plan = start_plan(m_target, m_lane.engine);
    plan["form"] = form == ScriptForm::guarded ? "guarded" : "kernel";
    bool replays = false;
    for (size_t i = 0; i < steps.size(); ++i) {
      const std::string file =
          steps.size() == 1 ? "data.safetensors" : fmt::format("data{}.safetensors", i + 1);
      Json step = write_step(steps[i].id, form, i + 1 == steps.size(), folder / file);
      if (step.is_null()) return nullptr;
      replays = replays || step["replayed"];
      plan["steps"].push_back(std::move(step));
    }
    const Json& source = m_lane.open.at("source");
    const bool interprets = m_target.emulated() && std::ranges::any_of(m_run.plugins, &Plugin::uses_triton);
    Json& settings = plan["settings"];
    settings["VARIABLES"].update(Json(m_implementations.at(m_failure.op).variables));
    settings.update(
        {{"GRAPHS", replays && !m_target.emulated()},
         {"INTERPRETED", interprets && form != ScriptForm::guarded},
         {"PLUGIN",
          source.contains("plugin") ? fs::absolute(source["plugin"].get<std::string>()).string() : ""},
         {"ADAPTER", !source.contains("plugin") && !source.contains("builtin")},
         {"WORKER", worker_settings()}});
    return plan;
  }

 private:
  struct Visit {
    reference::Rounding rounding;  // With what the installed engine declared.
    int calls = 0;                 // Up to the one that failed.
  };

  WorkerProcess& worker() {
    if (m_worker) return *m_worker;
    m_resident_key.clear();
    std::unique_ptr<WorkerProcess> started = start_worker(m_lane.command);
    Deadline deadline(kStartSeconds);
    const Json reply = ask_worker(*started, {m_lane.open}, deadline).header;
    if (reply.at("status").get<Status>() != Status::pass)
      throw Obstacle(m_failure.impl + " could not be started: " + reply.value("detail", ""));
    m_worker = std::move(started);
    return *m_worker;
  }

  Json worker_settings() const {
    Json settings = {{"device", {{"backend", m_target.request.backend}, {"index", m_target.request.index}}}};
    for (const char* key : {"engine", "source", "order_seed", "needed"}) settings[key] = m_lane.open.at(key);
    for (const auto& [op, one] : m_implementations)
      settings["implementations"].push_back({{"op", op}, {"name", one.name}, {"variables", one.variables}});
    return settings;
  }

  // Empty when the call cannot be written in a few lines.
  std::string traced_call(const Json& described, const std::string& id) {
    if (const auto known = m_traces.find(id); known != m_traces.end()) return known->second;
    Json request = described;
    request["do"] = "trace";
    Deadline deadline(kStartSeconds);
    return m_traces[id] = ask_worker(worker(), {request}, deadline).header.value("body", "");
  }

  Json write_step(const CaseId& id, ScriptForm form, bool is_last, const fs::path& file) {
    const Case& test = case_named(id, m_run.model);
    const std::string name = test.id(id.impl, id.mode);
    if (!m_visits.contains(name)) run(id);
    const Visit& visit = m_visits[name];
    const std::unique_ptr<Trial> trial = test.prepare(m_run.seed, test.parameters);
    const bool replayed = id.mode == Mode::replay;
    Json step = {
        {"file", file.filename()},
        {"replayed", replayed},
        {"case", {{"op", id.op}, {"impl", id.impl}, {"shape", test.shape}, {"signature", test.signature}}}};
    if (form != ScriptForm::guarded) {
      step["body"] = traced_call(step["case"], name);
      if (step["body"].get<std::string>().empty()) return nullptr;
    }

    const size_t sets = trial->input_sets.size();
    size_t calls = std::max<size_t>(test.calls, sets) + (replayed ? 1 : 0);
    if (is_last && m_failure.intermittent) calls = std::max<size_t>(calls, kCallsForIntermittentFault);
    std::vector<size_t> order;
    if (form == ScriptForm::one_call) {
      order.assign(replayed ? 2 : 1, std::max(visit.calls - 1, 0) % sets);
    } else {
      for (size_t call = 0; call < calls; ++call) order.push_back(call % sets);
    }
    step["sets"] = order;

    std::vector<NamedTensor> tensors;
    const auto add = [&](const std::string& group, NamedTensor tensor) {
      tensor.spec.name = group + "/" + tensor.spec.name;
      tensors.push_back(std::move(tensor));
    };
    for (size_t i = 0; i < trial->fixed.size(); ++i) add("fixed", {test.signature.fixed[i], trial->fixed[i]});
    for (size_t set = 0; set < sets; ++set) {
      if (!contains(order, set)) continue;
      const std::vector<NamedTensor> answer = trial->right_answer(set, visit.rounding);
      if (answer.empty()) return nullptr;
      for (const NamedTensor& tensor : answer) add(fmt::format("right{}", set), tensor);
      for (size_t i = 0; i < test.signature.inputs.size(); ++i)
        add(fmt::format("inputs{}", set), {test.signature.inputs[i], trial->input_sets[set][i]});
    }
    save_tensors(file, tensors);
    return step;
  }

  const Report& m_report;
  const std::vector<std::string>& m_named;
  const CaseResult& m_failure;
  const Target& m_target;
  RunOptions m_run;
  Lane m_lane;
  std::map<std::string, Implementation> m_implementations;  // By operation: a plug-in may have several.
  std::unique_ptr<WorkerProcess> m_worker;
  std::string m_resident_key;
  // By case id.
  std::map<std::string, Visit> m_visits;
  std::map<std::string, std::string> m_traces;
};

}  // namespace

std::unique_ptr<FaultSubject> kernel_subject(const Request& request, const Setup& setup, const Report& report,
                                             const CaseResult& failure) {
  return std::make_unique<KernelSubject>(request, setup, report, failure);
}

}  // namespace fmoe
