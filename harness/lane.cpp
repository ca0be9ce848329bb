#include "harness/lane.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "harness/case_runner.hpp"
#include "harness/fork_server.hpp"
#include "harness/shared_process.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// A Python worker takes seconds to start again, and a build that has failed may take minutes to fail again.
constexpr int kMostObstaclesInPython = 3;

std::string abandonment_key(const CaseResult& result, bool only_replays) {
  return join({result.device, result.op, result.impl, only_replays ? "replay" : ""}, "/");
}

}  // namespace

std::optional<CaseResult> LaneRunner::run(const Job& job, const TrialSource& trial) {
  const Case& test = *job.test;
  CaseResult result{.id = test.id(job.implementation.name, job.mode),
                    .device = m_lane.device,
                    .op = test.op,
                    .impl = job.implementation.name,
                    .mode = job.mode,
                    .seed = m_state.options().seed};
  const Clock::time_point start = Clock::now();
  try {
    attempt(job, trial, result);
  } catch (const WorkerLost& lost) {
    m_worker.reset();
    if (lost.survived_kill) m_state.mark_wedged(m_lane.device);
    if (result.status != Status::fail) {
      result.status = lost.timed_out ? Status::timeout : Status::crash;
      result.detail = lost.what();
    }
  } catch (const Obstacle& obstacle) {
    meet_obstacle(job, obstacle.what(), result);
  } catch (const OutOfMemory& error) {
    result.detail = error.what();
    if (memory_is_limited() || m_lane.process) meet_obstacle(job, error.what(), result);
  } catch (const std::bad_alloc&) {
    meet_obstacle(job, "the host ran short (see ulimit -a): not enough memory for the reference", result);
  }
  result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  act_on(result);
  if (result.failed() && !m_lane.variant.empty() && suite_of(test.op).has_device_code)
    result.detail = m_lane.variant + ", " + result.detail;
  m_state.count_job(result.id);
  return m_absent.contains(job.implementation.key()) ? std::nullopt : std::optional(result);
}

void LaneRunner::act_on(const CaseResult& result) {
  const RunOptions& options = m_state.options();
  if (m_lane.process) {
    // Not even a refusal to open is known to be this lane's own.
    if (!result.failed() && m_worker) return;
    m_state.stop_sharing(result);
    if (!m_lane.process->end()) m_state.mark_wedged(m_lane.device);
  } else if (result.failed() && !options.hunt &&
             (result.status != Status::fail || options.stop_at_first_failure)) {
    m_state.abandon(result);
  }
}

bool LaneRunner::has(const Implementation& implementation) const {
  return std::ranges::any_of(m_lane.implementations, [&](const Implementation& own) {
    return own.name == implementation.name && own.op == implementation.op;
  });
}

bool LaneRunner::can_try(const Implementation& implementation) const {
  const std::string key = implementation.key();
  const bool is_blocked = m_lane.is_python && m_obstacles.contains(key) &&
                          std::ssize(m_obstacles.at(key)) >= kMostObstaclesInPython;
  return m_why_unusable.empty() && !is_blocked && !m_absent.contains(key) && !m_unknown.contains(key);
}

void LaneRunner::attempt(const Job& job, const TrialSource& source, CaseResult& result) {
  const std::string key = job.implementation.key();
  if (const auto reason = m_state.why_abandoned(result)) {
    result.detail = *reason;
    return;
  }
  if (m_lane.is_python && std::ssize(m_obstacles[key]) >= kMostObstaclesInPython) {
    result.detail = "not run, since " + m_obstacles[key].front();
    return;
  }
  if (!m_worker && m_why_unusable.empty() && !m_absent.contains(key)) open(result);
  if (!m_why_unusable.empty()) {
    result.detail = subject() + " could not be started";
    note_unrun(job, "it could not be started: " + m_why_unusable, true);
  }
  if (m_unknown.contains(key)) note_unrun(job, "its entry point is not as expected: " + m_unknown[key], true);
  // A workaround that this version lacks is no gap: its entry point is what runs.
  if (m_absent.contains(key) && job.implementation.role == Role::entry) note_unrun(job, m_absent[key], false);
  if (!m_worker || m_absent.contains(key)) return;
  const std::shared_ptr<Trial> trial = source();
  std::promise<void> lead;
  if (m_lane.is_python) lead = m_state.first_runs().lead_or_follow(result.id);
  CaseRunner runner(*m_worker, m_resident_key, m_lane.timeout_seconds,
                    m_lane.emulated ? nullptr : &m_state.turns_on(m_lane.device), &results.footprint);
  runner.run(*job.test, job.implementation, *trial, result);
  if (runner.has_crashed()) m_worker.reset();
}

// Leaves no worker when it fails.
void LaneRunner::open(CaseResult& result) {
  m_resident_key.clear();
  Json request = m_lane.open;
  // Importing the rest of an engine takes seconds.
  std::set<std::string> needed;
  for (const Job& job : m_lane.jobs) needed.insert(job.implementation.key());
  if (m_lane.jobs.empty()) {
    for (const Implementation& implementation : m_lane.implementations) needed.insert(implementation.key());
  }
  request["needed"] = needed;
  Json reply;
  try {
    if (m_lane.process) m_worker = m_lane.process->add_session();
    if (m_lane.fork_server) m_worker = m_lane.fork_server->open_worker(request, reply, results.footprint);
    if (reply.is_null()) {
      if (!m_worker) m_worker = start_worker(m_lane.command);
      Deadline deadline(kStartSeconds);
      reply = ask_worker(*m_worker, {request}, deadline, &results.footprint).header;
    }
  } catch (const WorkerLost& lost) {
    if (m_lane.process && !lost.started) throw Obstacle(lost.what());
    if (!m_lane.is_python || lost.survived_kill) throw;
    reply = {{"status", Status::crash}, {"detail", lost.what()}};
  } catch (const Obstacle& obstacle) {
    if (m_lane.is_python) m_why_unusable = obstacle.what();
    throw;
  }
  if (reply.at("status").get<Status>() == Status::pass) {
    m_absent = reply.value("absent", m_absent);
    m_unknown = reply.value("unknown", m_unknown);
    for (const Json& finding : reply.value("findings", Json::array())) results.findings.push_back(finding);
    return;
  }
  m_worker.reset();
  const std::string detail = reply.value("detail", "");
  if (!m_lane.is_python) {
    result.status = reply.at("status");
    result.detail = detail;
    return;
  }
  // No kernel ran, so none failed: the engine is unverified.
  m_why_unusable = detail;
  results.findings.push_back(
      {"engine-unusable",
       Severity::warning,
       fmt::format("{} is installed, but could not be started on {}: {}", subject(), m_lane.device, detail),
       "Repair that Python environment, or pass --python none to check only our kernels.",
       {{"python", m_state.options().python}}});
}

// The engine or the plug-in of a Python lane.
std::string LaneRunner::subject() const { return m_lane.open.at("engine"); }

void LaneRunner::meet_obstacle(const Job& job, const std::string& cause, CaseResult& result) {
  m_worker.reset();
  // A wrong answer that came before it stands.
  if (result.failed()) return;
  result.detail = cause;
  m_obstacles[job.implementation.key()].push_back(cause);
  note_unrun(job, cause, true);
}

void LaneRunner::note_unrun(const Job& job, const std::string& why, bool leaves_unverified) {
  const Implementation& path = job.implementation;
  add_once(results.unrun, {m_lane.device, path.engine, path.op, path.name, why, leaves_unverified});
}

void RunState::count_job(const std::string& case_id) {
  const std::lock_guard lock(m_mutex);
  if (m_options.progress) m_options.progress(++m_done, m_total, case_id);
}

void RunState::expect_more_jobs(size_t count) {
  const std::lock_guard lock(m_mutex);
  m_total += count;
}

void RunState::stop_sharing(const CaseResult& cause) {
  const std::lock_guard lock(m_mutex);
  m_sharing_stopped.emplace(cause.device, cause);
}

std::optional<CaseResult> RunState::why_sharing_stopped(const std::string& device) const {
  const std::lock_guard lock(m_mutex);
  const auto found = m_sharing_stopped.find(device);
  return found == m_sharing_stopped.end() ? std::nullopt : std::optional(found->second);
}

GpuTurns& RunState::turns_on(const std::string& device) {
  const std::lock_guard lock(m_mutex);
  return m_turns[device];
}

void RunState::abandon(const CaseResult& cause) {
  const std::lock_guard lock(m_mutex);
  m_abandoned.emplace(abandonment_key(cause, cause.in_graph),
                      fmt::format("not run after the {} in {}", name_of(cause.status), cause.id));
}

void RunState::mark_wedged(const std::string& device) {
  const std::lock_guard lock(m_mutex);
  m_wedged.insert(device);
}

std::vector<std::string> RunState::wedged_devices() const {
  const std::lock_guard lock(m_mutex);
  return {m_wedged.begin(), m_wedged.end()};
}

std::optional<std::string> RunState::why_abandoned(const CaseResult& result) const {
  const std::lock_guard lock(m_mutex);
  if (m_wedged.contains(result.device)) return "not run after a worker on this device survived SIGKILL";
  auto found = m_abandoned.find(abandonment_key(result, false));
  if (found == m_abandoned.end())
    found = m_abandoned.find(abandonment_key(result, result.mode == Mode::replay));
  return found == m_abandoned.end() ? std::nullopt : std::optional(found->second);
}

LaneResults run_lane(const Lane& lane, size_t lane_index, TrialPool& pool, RunState& state) {
  // However this lane ends, the others must not wait for it.
  const std::shared_ptr<void> leave(nullptr, [&](void*) { pool.advance(lane_index, SIZE_MAX); });
  LaneRunner runner(lane, state);
  for (const Job& job : lane.jobs) {
    if (lane.in_shared_plan && state.why_sharing_stopped(lane.device)) {
      state.count_job(job.test->id(job.implementation.name, job.mode));
      continue;
    }
    pool.advance(lane_index, job.case_index);
    if (const auto result = runner.run(job, [&] { return pool.acquire(job.case_index); }))
      runner.results.cases.emplace_back(&job, *result);
  }
  return std::move(runner.results);
}

}  // namespace fmoe
