#include "harness/bench.hpp"

#include <list>

#include "core/text.hpp"
#include "harness/obstacles.hpp"
#include "harness/plan.hpp"
#include "harness/worker/timer.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

constexpr double kHopelessMicroseconds = 500;
constexpr double kHopelessRatio = 4;

// One kind of worker, started when it is first needed and again after it is lost.
class BenchWorker {
 public:
  BenchWorker(Lane lane, double timeout_seconds) : m_lane(std::move(lane)), m_timeout(timeout_seconds) {}

  bool serves(const Implementation& implementation) const {
    return std::ranges::any_of(
        m_lane.jobs, [&](const Job& job) { return job.implementation.key() == implementation.key(); });
  }

  Limits limits(bool emulated) { return ask({{{"do", "limits"}, {"emulated", emulated}}}).at("limits"); }

  double seconds(const Benchmark& benchmark, const std::string& impl) {
    const Signature& signature = benchmark.test.signature;
    if (!m_process || m_held != signature.fixed_key) {
      m_held.reset();
      ask({{{"do", "hold"}, {"specs", signature.fixed}}, benchmark.draw_fixed()});
      m_held = signature.fixed_key;
    }
    return ask({timing_request(benchmark, impl), benchmark.draw_inputs()}).at("seconds");
  }

  // Another worker may need the memory, and an idle executor may spin.
  void release() {
    try {
      if (m_process && m_held) ask({{{"do", "hold"}, {"specs", Json::array()}}});
    } catch (const Refusal&) {
      // It must not count against the path that is timed next.
      m_process.reset();
    }
    m_held.reset();
  }

 private:
  // Throws Refusal.
  Json ask(const Message& message) {
    try {
      if (!m_process) {
        m_process = start_worker(m_lane.command);
        exchange({m_lane.open}, kStartSeconds, true);
      }
      return exchange(message, m_timeout, false);
    } catch (const Obstacle& obstacle) {
      m_process.reset();
      throw Refusal(Status::skip, obstacle.what());
    }
  }

  Json exchange(const Message& message, double seconds, bool is_opening) {
    Json reply;
    try {
      Deadline deadline(seconds);
      reply = ask_worker(*m_process, message, deadline).header;
    } catch (const WorkerLost& lost) {
      reply = {{"status", Status::crash}, {"detail", lost.what()}};
    }
    const Status status = reply.at("status");
    if (status == Status::pass) return reply;
    if (status == Status::crash || is_opening) m_process.reset();
    throw Refusal(status, reply.value("detail", ""));
  }

  Lane m_lane;
  double m_timeout;
  std::unique_ptr<WorkerProcess> m_process;
  std::optional<std::string> m_held;
};

double least_seconds(const Benchmark& benchmark, const Limits& limits) {
  const double speed = std::array{limits.device_read, limits.host_read, limits.upload}.at(
      static_cast<size_t>(benchmark.memory));
  return std::max(speed > 0 ? benchmark.bytes / speed : 0,
                  limits.arithmetic > 0 ? benchmark.operations / limits.arithmetic : 0);
}

// How many times slower it was than the fastest from the same engine.
double behind_by(const Timing& timing, const std::vector<Timing>& all) {
  double fastest = timing.microseconds;
  for (const Timing& other : all) {
    if (other.op == timing.op && other.parameters == timing.parameters && other.engine == timing.engine &&
        other.microseconds > 0)
      fastest = std::min(fastest, other.microseconds);
  }
  return timing.microseconds / fastest;
}

std::list<BenchWorker> workers_for(const Target& target, const std::vector<Implementation>& implementations,
                                   const std::string& handshake, RunOptions options) {
  // The filters are for benchmarks, and every implementation has a quick case.
  options.only = options.skip = {};
  std::vector<std::string> needed;
  std::ranges::transform(implementations, std::back_inserter(needed), &Implementation::key);
  std::list<BenchWorker> workers;
  for (Lane& lane : worker_kinds(target, options)) {
    lane.open["needed"] = needed;
    if (!handshake.empty()) lane.open["handshake"] = handshake;
    workers.emplace_back(std::move(lane), options.timeout_seconds);
  }
  return workers;
}

}  // namespace

bool is_hopeless(const Timing& next, const std::vector<Timing>& earlier) {
  const auto last = std::find_if(earlier.rbegin(), earlier.rend(), [&](const Timing& timing) {
    return timing.op == next.op && timing.impl == next.impl && timing.microseconds > 0;
  });
  if (last == earlier.rend() || last->microseconds <= kHopelessMicroseconds) return false;
  const double growth = static_cast<double>(next.tokens) / last->tokens;
  return behind_by(*last, earlier) > std::max(kHopelessRatio, growth);
}

std::vector<Benchmark> all_benchmarks(const std::optional<Model>& model, bool emulated) {
  std::vector<Benchmark> all;
  for (const Suite& suite : suites()) {
    if (suite.benchmarks && (!emulated || suite.op.starts_with("cpu_experts_")))
      std::ranges::move(suite.benchmarks(model), std::back_inserter(all));
  }
  return all;
}

DeviceTimings run_benchmarks(const Target& target, const std::vector<Benchmark>& benchmarks,
                             const std::vector<Implementation>& implementations, const std::string& handshake,
                             const RunOptions& options) {
  DeviceTimings result{target.report};
  std::vector<std::pair<const Benchmark*, const Implementation*>> jobs;
  std::vector<Implementation> needed;
  for (const Benchmark& benchmark : benchmarks) {
    for (const Implementation& one : implementations) {
      if (!is_case_for(one, benchmark.test) || !passes_filters(benchmark.id(one.name), options)) continue;
      jobs.emplace_back(&benchmark, &one);
      needed.push_back(one);
    }
  }
  if (jobs.empty()) return result;
  std::list<BenchWorker> workers = workers_for(target, needed, handshake, options);
  result.limits = workers.front().limits(target.emulated());
  BenchWorker* last = nullptr;
  for (const auto& [benchmark, one] : jobs) {
    const auto worker =
        std::ranges::find_if(workers, [one = one](const BenchWorker& w) { return w.serves(*one); });
    if (worker == workers.end()) continue;
    if (options.progress) options.progress(result.timings.size(), jobs.size(), benchmark->id(one->name));
    Timing timing{target.report.id,           one->op,          one->name, one->engine,
                  benchmark->test.parameters, benchmark->tokens};
    try {
      if (is_hopeless(timing, result.timings))
        throw Refusal(Status::skip, "it was far slower with fewer tokens");
      if (BenchWorker* other = std::exchange(last, &*worker); other != nullptr && other != last)
        other->release();
      const double seconds = worker->seconds(*benchmark, one->name);
      timing.microseconds = 1e6 * seconds;
      timing.share_of_limit = least_seconds(*benchmark, result.limits) / seconds;
    } catch (const Refusal& refusal) {
      timing.not_timed = *refusal.what() != 0 ? refusal.what() : name_of(refusal.status);
      timing.failed = refusal.status != Status::skip;
    }
    result.timings.push_back(timing);
  }
  return result;
}

}  // namespace fmoe
