#include "doctor/reproduce/reproduce.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/reproduce/edges.hpp"
#include "doctor/reproduce/subject.hpp"
#include "python/embedded_worker.hpp"
#include "suites/shrink.hpp"

namespace fmoe {
namespace {

constexpr int kTriesOfIntermittentFault = 20;
constexpr size_t kMostListedSizes = 8;

class Reproducer {
 public:
  Reproducer(const Request& request, const Setup& setup, const Report& report, const CaseResult& failure,
             const fs::path& folder, double seconds)
      : m_request(request),
        m_python(setup.host.python.executable),
        m_report(report),
        m_folder(fs::absolute(folder)),
        m_seconds(seconds),
        m_subject(failure.op == "layer" ? layer_subject(request, setup, report, failure)
                                        : kernel_subject(request, setup, report, failure)),
        m_found{.reported = failure, .full_layer = m_subject->layer_summary()},
        m_fault(failure) {
    m_found.can_have_script = !m_subject->script_forms().empty();
  }

  Reproduction run() {
    const CaseId id = parse_case_id(m_found.reported.id);
    const CaseResult again = try_case(id);
    if (again.status == Status::skip)
      throw std::runtime_error(id.text() + " cannot run here: " + again.detail);
    m_start = Clock::now();
    if (again.failed()) {
      m_found.smallest = m_fault = again;
      follow_alone(id);
    }
    if (!m_found.has_script && m_found.can_have_script) follow_sequence(id);
    for (const std::string& edge : edges_among_implementations(m_report, m_found.reported))
      m_found.edges.push_back(edge);
    m_found.smallest_layer = m_subject->layer_summary();
    m_request.progress(0, 0, "");
    return m_found;
  }

 private:
  double seconds_left(double share = 1) const {
    return share * m_seconds - std::chrono::duration<double>(Clock::now() - m_start).count();
  }

  bool has_time(double share = 1) {
    m_found.ran_out_of_time = m_found.ran_out_of_time || seconds_left(share) <= 0;
    return seconds_left(share) > 0;
  }

  CaseResult try_case(const CaseId& id) {
    m_request.progress(0, 1, id.text());
    CaseResult result = m_subject->run(id);
    for (int tries = 1; m_found.reported.intermittent && tries < kTriesOfIntermittentFault; ++tries) {
      if (result.status == Status::pass) result = m_subject->run(id);
    }
    return result;
  }

  // No answer for a failure of another kind.
  std::optional<bool> still_fails(const CaseId& id) {
    const CaseResult result = try_case(id);
    if (result.status == Status::pass) return false;
    if (!fails_alike(result, m_fault)) return std::nullopt;
    m_latest = result;
    return true;
  }

  // It gives no answer once that share of the time is spent.
  FailsAlike asking_until(double share) {
    return [this, share](const CaseId& id) -> std::optional<bool> {
      return has_time(share) ? still_fails(id) : std::nullopt;
    };
  }

  // Returns the sizes that are known to fail.
  std::vector<int> find_edges(const CaseId& id) {
    const FailsAlike fails = asking_until(0.4);
    std::optional<bool> fails_eagerly;
    if (id.mode == Mode::replay) fails_eagerly = fails({id.op, id.impl, Mode::eager, id.parameters});
    std::vector<int> sizes = reported_failing_sizes(m_report, m_found.reported);
    // The pool has one size.
    const auto range = id.parameters.find("rows=pool") != std::string::npos
                           ? std::nullopt
                           : find_token_range(id, m_subject->most_tokens(tokens_of(id).value_or(0)), fails);
    if (range) {
      m_found.edges.push_back(range->text(m_fault.has_wrong_values() ? "wrong" : "fails"));
      std::erase_if(sizes, [&](int size) { return size >= range->first && size <= range->last; });
      if (!sizes.empty()) {
        const size_t listed = std::min(sizes.size(), kMostListedSizes);
        m_found.edges.push_back(fmt::format("the check also failed it at {}{} tokens",
                                            fmt::join(std::span(sizes).first(listed), ", "),
                                            listed < sizes.size() ? " and more" : ""));
      }
      sizes.push_back(range->first);
    }
    if (fails_eagerly) m_found.edges.emplace_back(*fails_eagerly ? "fails eagerly too" : "right eagerly");
    return sizes;
  }

  // For a case that fails with nothing before it.
  void follow_alone(const CaseId& reported) {
    const FailsAlike fails = asking_until(1);
    CaseId id = reported;
    if (id.op == "layer" && id.parameters.find(",tp=") == std::string::npos) {
      const CaseId uniform = with_parameter(id, "rows", "uniform");
      if (uniform.text() != id.text() && fails(uniform).value_or(false)) id = uniform;
    }
    const std::vector<int> sizes = find_edges(id);
    m_latest = m_fault;
    std::string right_layer;
    m_subject->shrink_layer([&] {
      const std::optional<bool> failed = fails(id);
      if (failed == false) right_layer = m_subject->layer_summary();
      return failed.value_or(false);
    });
    if (!right_layer.empty()) m_found.edges.push_back("right on the smaller layer " + right_layer);
    const bool has_one_size = id.parameters.find("rows=pool") != std::string::npos;
    if (!has_one_size) id = shrink_case(id, sizes, fails);
    m_subject->seed_large_layer([&] { return still_fails(id).value_or(false); });
    m_found.stage = m_subject->first_wrong_stage(id);
    m_found.smallest = m_latest;
    if (!m_found.can_have_script || write_any_form({{id}})) return;
    // The shrunk case may have failed only for what the worker had run before it.
    const bool was_cut = m_subject->restore_layer();
    m_found.smallest = m_fault;
    if (was_cut || id.text() != reported.text()) write_any_form({{reported}});
  }

  void follow_sequence(const CaseId& id) {
    std::vector<ScriptStep> steps = m_subject->steps_before(m_found.reported);
    if (steps.empty()) return;
    steps.push_back({id});
    for (const ScriptForm form : m_subject->script_forms()) {
      const Json outcome = write_script(steps, form, true);
      if (!m_found.has_script) continue;
      std::vector<ScriptStep> needed;
      for (const size_t index : outcome.value("needed", std::vector<size_t>{}))
        needed.push_back(steps.at(index));
      if (!needed.empty() && shows(needed, form)) steps = needed;
      m_subject->shrink_layer([&] { return has_time() && shows(steps, form); });
      m_subject->seed_large_layer([&] { return shows(steps, form); });
      if (!m_found.has_script || m_written_for != m_subject->layer_summary()) shows(steps, form);
      m_found.smallest = m_fault;
      m_found.edges = {"right in a process that has run nothing else"};
      steps.pop_back();
      for (const ScriptStep& step : steps)
        m_found.earlier_steps.push_back((step.only_captured ? "the capture of " : "") + step.id.text());
      return;
    }
  }

  bool shows(const std::vector<ScriptStep>& steps, ScriptForm form) {
    write_script(steps, form, false);
    return m_found.has_script;
  }

  bool write_any_form(const std::vector<ScriptStep>& steps) {
    return std::ranges::any_of(m_subject->script_forms(),
                               [&](ScriptForm form) { return shows(steps, form); });
  }

  void empty_folder() const {
    for (const fs::path& entry : list_directory(m_folder)) fs::remove_all(entry);
  }

  // Leaves the script only if it shows the fault.
  Json write_script(const std::vector<ScriptStep>& steps, ScriptForm form, bool prunes) {
    m_found.has_script = false;
    empty_folder();
    Json plan = m_subject->write_data(steps, form, m_folder);
    Json outcome = Json::object();
    if (!plan.is_null()) {
      m_subject->stop();
      m_request.progress(0, 1, "running repro.py");
      plan.update({{"title", fmt::format("Shows a fault in {}.", m_fault.op == "layer"
                                                                     ? "the MoE layer of " + m_fault.impl
                                                                     : m_fault.op + "/" + m_fault.impl)},
                   {"crashes", m_fault.status != Status::fail},
                   {"signs", signs_of(m_fault)}});
      // It has an engine to import, and perhaps kernels to compile.
      const double usual = m_request.timeout.value_or(RunOptions{}.timeout_seconds);
      plan["settings"]["SECONDS"] = m_fault.status == Status::timeout ? usual + 30 : kStartSeconds / 2;
      plan["settings"]["NEVER_RAISES"] = m_fault.has_wrong_values();
      const double pruning = prunes ? std::max(seconds_left(), m_seconds / 2) : 0;
      outcome = ask_python_worker(engine_worker_command(m_python), "reproducer",
                                  {{"folder", m_folder}, {"plan", plan}, {"pruning_seconds", pruning}},
                                  kStartSeconds + usual + pruning);
      m_found.has_script = outcome.value("shows", false);
      m_found.printed = outcome.value("printed", outcome.value("error", ""));
      m_written_for = m_subject->layer_summary();
    }
    if (!m_found.has_script) empty_folder();
    return outcome;
  }

  const Request& m_request;
  std::string m_python;
  const Report& m_report;
  fs::path m_folder;
  double m_seconds;
  Clock::time_point m_start = Clock::now();
  std::unique_ptr<FaultSubject> m_subject;
  Reproduction m_found;
  CaseResult m_fault;         // How it fails here.
  CaseResult m_latest;        // The last case that failed alike.
  std::string m_written_for;  // The layer of the last script.
};

}  // namespace

Reproduction perform_reproduce(const Request& request, const Report& report, const CaseResult& failure,
                               const fs::path& folder, double seconds) {
  Setup setup = set_up(request);
  if (setup.targets.empty())
    throw std::runtime_error(fmt::format("there is no {} device here", request.backend));
  setup.targets.resize(1);
  Target& target = setup.targets.front();
  if (target.usable() && failure.op != "layer") prepare_target(target);
  if (!target.usable()) throw std::runtime_error(target.report.id + ": " + target.report.not_run);
  return Reproducer(request, setup, report, failure, folder, seconds).run();
}

}  // namespace fmoe
