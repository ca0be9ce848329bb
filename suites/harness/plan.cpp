#include "suites/harness/plan.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "python/embedded_worker.hpp"
#include "suites/catalog.hpp"
#include "suites/worker/worker.hpp"

namespace fmoe {
namespace {

int fresh_process_count(Level level) { return std::array{1, 8, 21}.at(static_cast<size_t>(level)); }

bool is_in_scope(const Case& test, const RunOptions& options, bool emulated, Role role) {
  const bool requested = options.model && contains(test.models, *options.model);
  if (test.level > (requested ? std::max(options.level, Level::standard) : options.level)) return false;
  if (!emulated || test.reach == Reach::everywhere) return true;
  // Emulation can afford a model's real weights for one token.
  if (requested) return test.signature.fixed.empty() || test.shape.at("tokens") == 1;
  return test.reach == Reach::not_emulated && role == Role::plugin;
}

class Planner {
 public:
  Planner(const Target& target, const RunOptions& options) : m_target(target), m_options(options) {}

  // Each lane is a kind of worker, with all of its jobs.
  std::vector<Lane> native_lanes() const {
    std::vector<Lane> lanes;
    for (const int wave : m_target.emulated() ? std::vector{32, 64} : std::vector{0}) {
      Lane lane = make_lane(native_worker_command(), own_implementations());
      if (m_options.fault) lane.open["fault"] = *m_options.fault;
      if (wave != 0) {
        lane.open["device"]["wave"] = wave;
        lane.variant = fmt::format("wave {}", wave);
      }
      lanes.push_back(lane);
    }
    for (const Plugin& plugin : m_options.plugins) {
      lanes.push_back(make_lane(native_worker_command(), plugin.implementations));
      lanes.back().open["plugin"] = plugin.path;
    }
    return lanes;
  }

  std::vector<Lane> engine_lanes() const {
    std::vector<Lane> lanes;
    for (const Engine& engine : engines()) {
      if (!contains(m_options.engines, engine.name)) continue;
      Lane lane = make_lane(python_worker_command(m_options.python), engine.implementations);
      lane.engine = engine.name;
      lane.open.update({{"engine", engine.name},
                        {"implementations", engine.implementations},
                        {"modules", python_worker_modules()}});
      lanes.push_back(lane);
    }
    return lanes;
  }

 private:
  Lane make_lane(Command command, const std::vector<Implementation>& implementations) const {
    return {.device = m_target.report.id,
            .command = std::move(command),
            .open = {{"do", "open"}, {"device", m_target.request}, {"guard_bands", m_options.guard_bands}},
            .jobs = plan_jobs(implementations, m_options, m_target.emulated())};
  }

  const Target& m_target;
  const RunOptions& m_options;
};

// Deals the cases out in turn. Cases that share their weights stay together.
std::vector<Lane> shards_of(const Lane& whole, size_t count) {
  Lane empty = whole;
  empty.jobs.clear();
  std::vector<Lane> shards(count, empty);
  std::map<std::string, size_t> shard_of_group;
  for (const Job& job : whole.jobs) {
    const std::string& weights = all_cases()[job.case_index].signature.fixed_key;
    const std::string group = weights.empty() ? std::to_string(job.case_index) : weights;
    shards[shard_of_group.emplace(group, shard_of_group.size() % count).first->second].jobs.push_back(job);
  }
  return shards;
}

Lane fresh_replays_of(Lane lane) {
  std::erase_if(lane.jobs, [](const Job& job) {
    return job.mode != Mode::replay || !all_cases()[job.case_index].fresh_processes;
  });
  return lane;
}

// The phases of one device.
std::vector<Phase> plan_target(const Target& target, const RunOptions& options, size_t cores) {
  const Planner planner(target, options);
  std::vector<Phase> phases(fresh_process_count(options.level));
  const auto add = [&](size_t phase, const std::vector<Lane>& lanes) {
    for (const Lane& lane : lanes) {
      if (!lane.jobs.empty()) phases[phase].push_back(lane);
    }
  };
  for (const Lane& lane : planner.native_lanes()) {
    // A plug-in stays in one process, so whatever it keeps between calls meets every case.
    add(0, shards_of(lane, lane.variant.empty() ? 1 : std::clamp<size_t>(cores / 2, 1, 8)));
    for (size_t phase = 1; phase < phases.size(); ++phase) add(phase, {fresh_replays_of(lane)});
  }
  // An engine's time goes into compiling, on one core for each process.
  for (const Lane& lane : planner.engine_lanes())
    add(0, shards_of(lane, target.exclusive ? 1 : std::clamp<size_t>(cores / 3, 1, 5)));
  if (!target.exclusive) return phases;
  std::vector<Phase> one_at_a_time;
  for (const Phase& phase : phases) {
    for (const Lane& lane : phase) one_at_a_time.push_back({lane});
  }
  return one_at_a_time;
}

}  // namespace

std::vector<Implementation> known_implementations(const RunOptions& options) {
  std::vector<Implementation> all = own_implementations();
  for (const Engine& engine : engines())
    all.insert(all.end(), engine.implementations.begin(), engine.implementations.end());
  for (const Plugin& plugin : options.plugins)
    all.insert(all.end(), plugin.implementations.begin(), plugin.implementations.end());
  return all;
}

bool passes_filters(const std::string& case_id, const RunOptions& options) {
  const auto matches = [&](const std::string& pattern) { return glob_match(pattern, case_id); };
  return (options.only.empty() || std::ranges::any_of(options.only, matches)) &&
         std::ranges::none_of(options.skip, matches);
}

std::vector<Job> plan_jobs(const std::vector<Implementation>& implementations, const RunOptions& options,
                           bool emulated) {
  std::vector<Job> jobs;
  for (size_t index = 0; index < all_cases().size(); ++index) {
    const Case& test = all_cases()[index];
    for (const Implementation& implementation : implementations) {
      if (!is_case_for(implementation, test) || !is_in_scope(test, options, emulated, implementation.role))
        continue;
      for (const Mode mode : {Mode::eager, Mode::replay}) {
        if (passes_filters(test.id(implementation.name, mode), options))
          jobs.push_back({index, implementation, mode});
      }
    }
  }
  return jobs;
}

std::vector<Phase> plan_run(const std::vector<Target>& targets, const RunOptions& options) {
  std::vector<Phase> phases;
  for (const Target& target : targets) {
    if (!target.usable()) continue;
    const std::vector<Phase> own = plan_target(target, options, usable_cores() / targets.size());
    phases.resize(std::max(phases.size(), own.size()));
    for (size_t i = 0; i < own.size(); ++i) phases[i].insert(phases[i].end(), own[i].begin(), own[i].end());
  }
  std::erase_if(phases, [](const Phase& phase) { return phase.empty(); });
  return phases;
}

}  // namespace fmoe
