#include "harness/soak.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"
#include "harness/case_runner.hpp"
#include "harness/worker/worker.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// Enough for two samples in each quarter.
constexpr int kLeastRounds = 8;
// New inputs cost a reference, which is slower than the calls that it judges.
constexpr int kRoundsPerSeed = 16;
// Allocators return memory in pages and chunks.
constexpr int64_t kHostSlackBytes = int64_t{1} << 20;

class Soaker {
 public:
  Soaker(const Target& target, const SoakPlan& plan, const RunOptions& options)
      : m_target(target), m_plan(plan), m_options(options), m_cases(handshake_soak_cases()) {
    std::ranges::copy(hybrid_soak_cases(), std::back_inserter(m_cases));
    m_trials.resize(m_cases.size());
  }

  SoakResult run() {
    m_current = {.id = "start", .device = m_target.report.id};
    try {
      open();
      const Clock::time_point start = Clock::now();
      for (int round = 0; !m_result.stopped_by && (round < kLeastRounds || m_result.seconds < m_plan.seconds);
           ++round) {
        for (size_t index = 0; index < m_cases.size() && !m_result.stopped_by; ++index) rebuild(round, index);
        if (!m_result.stopped_by) sample();
        m_result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
        if (m_options.progress) {
          m_options.progress(
              static_cast<size_t>(std::min(m_result.seconds, m_plan.seconds)),
              static_cast<size_t>(m_plan.seconds),
              fmt::format("seconds; {} rebuilds, {} handshakes", m_result.rebuilds, m_result.handshakes));
        }
      }
    } catch (const WorkerLost& lost) {
      if (!m_current.failed()) {
        m_current.status = lost.timed_out ? Status::timeout : Status::crash;
        m_current.detail = lost.what();
      }
      m_result.stopped_by = m_current;
    }
    for (const auto& [name, samples] : m_samples) {
      m_result.growth.push_back({name, samples[samples.size() / 4], samples.back(),
                                 has_grown(samples, name == "host_bytes" ? kHostSlackBytes : 0)});
    }
    return m_result;
  }

 private:
  Json ask(const Json& request, double seconds) {
    Deadline deadline(seconds);
    Json reply = ask_worker(m_worker, {request}, deadline).header;
    m_current.status = reply.at("status");
    m_current.detail = reply.value("detail", "");
    if (m_current.status != Status::pass) m_result.stopped_by = m_current;
    return reply;
  }

  void open() {
    Json request = {{"do", "open"},
                    {"device", m_target.request},
                    {"handshake", m_plan.handshake},
                    {"order_seed", m_options.seed}};
    if (m_options.fault) request["fault"] = *m_options.fault;
    ask(request, kStartSeconds);
  }

  void rebuild(int round, size_t index) {
    const Case& test = m_cases[index];
    if (round % kRoundsPerSeed == 0)
      m_trials[index] = test.prepare(derive_seed(m_options.seed, std::to_string(round)), test.parameters);
    const std::string& name = test.op == "hybrid" ? m_plan.hybrid : m_plan.handshake;
    const Mode mode = m_plan.handshake == "eager" ? Mode::eager : Mode::replay;
    m_current = {.id = test.id(name, mode),
                 .device = m_target.report.id,
                 .op = test.op,
                 .impl = name,
                 .mode = mode,
                 .seed = m_options.seed};
    std::string nothing_resident;
    CaseRunner(m_worker, nothing_resident, m_options.timeout_seconds)
        .run(test, own_path_of(test.op, name).implementation, *m_trials[index], m_current);
    if (m_current.status != Status::pass) {
      m_result.stopped_by = m_current;
      return;
    }
    ++m_result.rebuilds;
    m_result.calls += m_current.calls;
    m_result.handshakes += int64_t{m_current.calls} * test.handshakes;
  }

  void sample() {
    const Json usage = ask({{"do", "usage"}}, m_options.timeout_seconds).value("usage", Json::object());
    for (const auto& [name, value] : usage.items()) m_samples[name].push_back(value);
  }

  const Target& m_target;
  const SoakPlan& m_plan;
  const RunOptions& m_options;
  std::vector<Case> m_cases;
  std::vector<std::unique_ptr<Trial>> m_trials;
  WorkerProcess m_worker{native_worker_command()};
  CaseResult m_current;
  std::map<std::string, std::vector<int64_t>> m_samples;
  SoakResult m_result;
};

}  // namespace

SoakResult soak(const Target& target, const SoakPlan& plan, const RunOptions& options) {
  return Soaker(target, plan, options).run();
}

bool has_grown(std::span<const int64_t> samples, int64_t slack) {
  const size_t quarter = samples.size() / 4;
  return quarter > 0 && std::ranges::min(samples.last(quarter)) >
                            std::ranges::max(samples.subspan(quarter, quarter)) + slack;
}

}  // namespace fmoe
