#include "doctor/backend_search.hpp"

#include "core/text.hpp"
#include "selection/outcomes.hpp"
#include "spec/ggml_backends.hpp"
#include "spec/serve_options.hpp"

namespace fmoe {
namespace {

class BackendSearch {
 public:
  BackendSearch(const ServeCommand& command, const BlockTrials& trials, const Target& target,
                const RunOptions& options, const std::vector<Outcome>& earlier, LayerWorker& worker)
      : m_command(command),
        m_serve(serve_options_of(command.layout.engine)),
        m_trials(trials),
        m_target(target),
        m_options(options),
        m_earlier(earlier),
        m_worker(worker) {}

  SearchResults run() {
    const bool failed = attempt(m_command.backend, m_command.eager) == ServedStatus::fail;
    // A named case asks about one back end. A hunt's passes could not vouch for a way round.
    const bool needs_way_round = failed && !m_options.hunt;
    if (m_options.cases.empty() && m_worker.has_started() &&
        (needs_way_round || m_command.tries_every_backend)) {
      const bool found_another = try_the_others();
      if (needs_way_round && !found_another && m_uses_graphs && !m_command.eager && !m_serve.eager.empty())
        attempt(m_command.backend, true);
    }
    m_results.footprint = m_worker.footprint;
    m_results.wedged = m_worker.wedged;
    return m_results;
  }

 private:
  bool try_the_others() {
    bool passed = !m_results.served.front().is_default && attempt("", m_command.eager) == ServedStatus::pass;
    // By index: a back end that builds can tell of more.
    for (size_t i = 0; i < m_offered.size() && (!passed || m_command.tries_every_backend); ++i) {
      const std::string name = m_offered[i];
      if (!contains(tried(m_command.eager), name))
        passed = attempt(name, m_command.eager) == ServedStatus::pass || passed;
    }
    return passed;
  }

  std::vector<std::string> tried(bool eager) const {
    std::vector<std::string> names;
    for (const Served& result : m_results.served) {
      if (result.eager == eager) names.push_back(result.backend);
    }
    return names;
  }

  ServedStatus attempt(const std::string& asked_for, bool eager) {
    const std::string backend = backend_on_device(m_command, asked_for, m_target.report.id);
    if (m_worker.wedged || (backend != asked_for && contains(tried(eager), backend)))
      return ServedStatus::unverified;
    LayerAttempt how{m_command, m_serve.arguments_for(backend, eager), tried(eager)};
    how.command.backend = backend;
    how.command.eager = eager;
    LayerOutcome outcome = run_every_kind(how, m_trials, m_target, m_options, m_worker);
    for (const std::string& name : outcome.backends) add_once(m_offered, name);
    m_uses_graphs = m_uses_graphs || outcome.uses_graphs;
    Served& served = outcome.served;
    // The engine's own choice turned out to be the one that the command forces.
    if (const auto same = std::ranges::find(m_results.served, served.impl(), &Served::impl);
        same != m_results.served.end()) {
      same->is_default = true;
      return same->status;
    }
    served.arguments =
        m_serve.arguments_for(is_mixed_backend(served.backend) ? "auto" : served.backend, eager);
    if (m_target.ggml) served.variables = ggml_switches_for(served.backend);
    if (!m_worker.built.backend_option.empty() && !served.backend.empty())
      served.arguments.front() = m_worker.built.backend_option;
    m_results.cases.insert(m_results.cases.end(), outcome.cases.begin(), outcome.cases.end());
    m_results.served.push_back(served);
    return has_standing_failure(served, outcome.cases) ? ServedStatus::fail : served.status;
  }

  bool has_standing_failure(const Served& served, std::vector<CaseResult> cases) const {
    add_standing_failures(served.device, m_earlier, cases);
    return std::ranges::any_of(
        cases, [&](const CaseResult& result) { return result.impl == served.impl() && result.failed(); });
  }

  const ServeCommand& m_command;
  const ServeOptions& m_serve;
  const BlockTrials& m_trials;
  const Target& m_target;
  const RunOptions& m_options;
  const std::vector<Outcome>& m_earlier;
  LayerWorker& m_worker;
  std::vector<std::string> m_offered;
  bool m_uses_graphs = false;
  SearchResults m_results;
};

}  // namespace

SearchResults search_backends(const ServeCommand& command, const BlockTrials& trials, const Target& target,
                              const RunOptions& options, const std::vector<Outcome>& earlier,
                              LayerWorker& worker) {
  return BackendSearch(command, trials, target, options, earlier, worker).run();
}

}  // namespace fmoe
