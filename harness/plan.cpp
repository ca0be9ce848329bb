#include "harness/plan.hpp"

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "harness/worker/worker.hpp"
#include "python/embedded_worker.hpp"
#include "suites/catalog.hpp"
#include "suites/named_cases.hpp"

namespace fmoe {
namespace {

int fresh_process_count(Level level) { return std::array{1, 8, 21}.at(static_cast<size_t>(level)); }

bool is_native_plugin(const Implementation& implementation, const RunOptions& options) {
  return std::ranges::any_of(options.plugins, [&](const Plugin& plugin) {
    return !plugin.uses_triton && plugin.implementations.front().name == implementation.name;
  });
}

bool is_in_scope(const Case& test, const RunOptions& options, bool emulated,
                 const Implementation& implementation) {
  const bool requested = options.model && contains(test.models, options.model->name);
  if (test.level > options.level && !(requested && (test.level <= Level::standard || test.with_its_model)))
    return false;
  if (test.audience == Audience::not_engines && !implementation.engine.empty() &&
      options.level != Level::deep)
    return false;
  if (!emulated || test.reach == Reach::everywhere) return true;
  const bool is_native = is_native_plugin(implementation, options) || !suite_of(test.op).has_device_code;
  if (requested) return is_native || !test.too_slow_to_emulate;
  return test.reach == Reach::not_emulated && is_native;
}

std::vector<const Case*> candidate_cases(const RunOptions& options) {
  std::vector<const Case*> cases;
  for (const std::string& id : options.cases) add_once(cases, &case_named(parse_case_id(id), options.model));
  if (!options.cases.empty()) return cases;
  for (const Case& test : all_cases(options.model)) cases.push_back(&test);
  return cases;
}

template <typename Keep>
Lane with_jobs(Lane lane, Keep keep) {
  std::erase_if(lane.jobs, std::not_fn(keep));
  return lane;
}

bool has_model_weights(const Job& job) {
  return !job.test->models.empty() && !job.test->signature.fixed.empty();
}
bool is_handshake(const Job& job) { return job.test->op == "handshake"; }

// The GPUs that the cpu back end stands for.
struct Emulation {
  const char* name;
  const char* like;
  bool (*takes)(const Job&);
};

// RDNA differs from the first only in how a wave holds its tiles.
bool shows_tile_layout(const Job& job) {
  return matches_any({"experts_*", "grouped_lora"}, job.test->op) && job.implementation.name == "tuned" &&
         job.test->level == Level::quick && job.mode == Mode::eager;
}

constexpr auto kEmulations = std::to_array<Emulation>({
    {"wave 32", "", [](const Job&) { return true; }},
    {"wave 64", "gfx942", [](const Job& job) { return suite_of(job.test->op).has_device_code; }},
    {"gfx11 tiles", "gfx1100", shows_tile_layout},
    {"gfx12 tiles", "gfx1200", shows_tile_layout},
});

class Planner {
 public:
  Planner(const Target& target, const RunOptions& options) : m_target(target), m_options(options) {}

  // Each lane is a kind of worker, with all of its jobs.
  std::vector<Lane> native_lanes() const {
    std::vector<Lane> lanes;
    for (const Emulation& emulation :
         std::span(kEmulations).first(m_target.request.backend == "cpu" ? kEmulations.size() : 1)) {
      Lane lane = make_lane(native_worker_command(), own_implementations());
      if (m_options.fault) lane.open["fault"] = *m_options.fault;
      if (m_target.request.backend == "cpu") {
        lane.open["device"]["like"] = emulation.like;
        lane.variant = emulation.name;
      }
      lanes.push_back(with_jobs(lane, emulation.takes));
    }
    for (const Plugin& plugin : m_options.plugins) {
      const Engine alone{.name = plugin.implementations.front().name, .source = {{"plugin", plugin.path}}};
      lanes.push_back(plugin.is_python ? python_lane(alone, plugin.implementations)
                                       : make_lane(native_worker_command(), plugin.implementations));
      lanes.back().open["plugin"] = plugin.path;
      if (plugin.uses_triton && m_target.emulated())
        lanes.back().timeout_seconds = m_options.interpreted_timeout_seconds;
    }
    return lanes;
  }

  std::vector<Lane> engine_lanes(bool slow_to_load) const {
    std::vector<Lane> lanes;
    for (const Engine& engine : engines()) {
      if (!contains(m_options.engines, engine.name)) continue;
      if (!engine.only_beside.empty() && !contains(m_options.engines, engine.only_beside)) continue;
      std::map<std::string, std::vector<Implementation>> groups;
      for (const Implementation& one : engine.implementations) {
        if (engine.terms.at(one.key()).slow_to_load == slow_to_load)
          groups[slow_to_load ? one.op : ""].push_back(one);
      }
      for (const auto& [op, implementations] : groups) {
        lanes.emplace_back(python_lane(engine, implementations)).engine = engine.name;
      }
    }
    return lanes;
  }

 private:
  Lane make_lane(Command command, const std::vector<Implementation>& implementations) const {
    return {.device = m_target.report.id,
            .command = std::move(command),
            .open = {{"do", "open"},
                     {"device", m_target.request},
                     {"guard_bands", m_options.guard_bands},
                     {"order_seed", m_options.seed}},
            .implementations = implementations,
            .jobs = m_options.hunt ? std::vector<Job>{}
                                   : plan_jobs(implementations, m_options, m_target.emulated()),
            .timeout_seconds = m_options.timeout_seconds,
            .emulated = m_target.emulated()};
  }

  Lane python_lane(const Engine& engine, const std::vector<Implementation>& implementations) const {
    Lane lane = make_lane(engine_worker_command(m_options.python), implementations);
    lane.is_python = true;
    lane.open.update(worker_request_for(engine));
    lane.open.update({{"implementations", implementations},
                      {"modules", python_worker_modules()},
                      {"cache", m_target.request.cache_directory}});
    return lane;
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
    const std::string& weights = job.test->signature.fixed_key;
    const std::string group = weights.empty() ? std::to_string(job.case_index) : weights;
    shards[shard_of_group.emplace(group, shard_of_group.size() % count).first->second].jobs.push_back(job);
  }
  return shards;
}

Lane fresh_replays_of(const Lane& lane) {
  return with_jobs(lane,
                   [](const Job& job) { return job.mode == Mode::replay && job.test->fresh_processes; });
}

bool waits_for_cpu(const Job& job) { return matches_any({"cpu_experts_*", "hybrid"}, job.test->op); }

bool compiles(const Lane& lane) { return !lane.jobs.empty() && engine_named(lane.engine).compiles; }

// The tracks of one device. Each kind of work is followed by its repeats in fresh processes.
class Schedule {
 public:
  Schedule(const Target& target, const RunOptions& options, size_t cores, size_t host_bytes)
      : m_target(target),
        m_seed(options.seed),
        m_cores(cores),
        m_host_bytes(host_bytes),
        m_repeats(fresh_process_count(options.level) - 1) {
    const Planner planner(target, options);
    for (const Lane& lane : planner.native_lanes()) add_native(lane);
    add_engines(planner.engine_lanes(false));
    for (const Lane& lane : planner.engine_lanes(true)) phase(engines_track, 0).push_back(lane);
  }

  std::vector<Track> tracks() const {
    if (!m_target.exclusive) return {m_tracks.begin(), m_tracks.end()};
    Track one_at_a_time;
    for (const Track& track : m_tracks) {
      for (const Phase& lanes : track) {
        for (const Lane& lane : lanes) one_at_a_time.push_back({lane});
      }
    }
    return {one_at_a_time};
  }

 private:
  // The first has our handshakes, and then what needs the chosen one.
  enum TrackName { cpu_track, device_track, engines_track, engine_repeats_track, track_count };

  size_t share_of_cores(size_t cores_each, size_t most) const {
    return m_target.exclusive ? 1 : std::clamp<size_t>(m_cores / cores_each, 1, most);
  }

  Phase& phase(TrackName name, size_t index) {
    Track& track = m_tracks.at(name);
    if (track.size() <= index) track.resize(index + 1);
    return track[index];
  }

  void add_shards(TrackName name, size_t index, const Lane& whole, size_t count) {
    std::ranges::copy(shards_of(whole, count), std::back_inserter(phase(name, index)));
  }

  // Returns the phase after them.
  size_t add_repeats(TrackName name, size_t first, const Lane& whole) {
    const size_t at_once = share_of_cores(4, 3);
    const Lane fresh = fresh_replays_of(whole);
    for (size_t repeat = 0; repeat < m_repeats; ++repeat) {
      phase(name, first + repeat / at_once).emplace_back(fresh).open["order_seed"] =
          derive_seed(m_seed, std::to_string(repeat));
    }
    return first + ceil_div(m_repeats, at_once);
  }

  void add_native(const Lane& lane) {
    const Lane handshakes = with_jobs(lane, is_handshake);
    add_shards(cpu_track, 0, handshakes, 1);
    const size_t after_handshakes = add_repeats(cpu_track, 1, handshakes);
    Lane waiting = with_jobs(lane, waits_for_cpu);
    waiting.needs_handshake = true;
    add_kernels(cpu_track, after_handshakes, waiting);
    add_kernels(device_track, 0,
                with_jobs(lane, [](const Job& job) { return !is_handshake(job) && !waits_for_cpu(job); }));
  }

  void add_kernels(TrackName name, size_t index, const Lane& lane) {
    if (lane.open.contains("plugin")) {
      // In one process, whatever it keeps between calls meets every case.
      add_shards(name, index, lane, 1);
    } else if (m_target.emulated() || m_target.exclusive) {
      add_shards(name, index, lane, share_of_cores(2, 8));
    } else {
      // Small cases wait for the GPU, which processes would only take from each other. Models wait for the
      // host, but two at once would pass 4 GiB.
      add_shards(name, index, with_jobs(lane, std::not_fn(has_model_weights)), 1);
      add_shards(name, index, with_jobs(lane, has_model_weights), 1);
    }
    add_repeats(name, index + 1, lane);
  }

  // Importing an engine takes seconds, so of its cases only the handshakes repeat in fresh processes.
  void add_engines(const std::vector<Lane>& lanes) {
    const size_t sharing = std::ranges::count_if(lanes, compiles);
    for (const Lane& lane : lanes) {
      add_shards(engines_track, 0, lane,
                 compiles(lane) ? compiling_workers(m_target, m_cores, m_host_bytes, sharing) : 1);
      add_repeats(engine_repeats_track, 0, with_jobs(lane, is_handshake));
    }
  }

  const Target& m_target;
  uint64_t m_seed;
  size_t m_cores;
  size_t m_host_bytes;
  size_t m_repeats;
  std::array<Track, track_count> m_tracks;
};

}  // namespace

std::vector<Implementation> known_implementations(const RunOptions& options) {
  std::vector<Implementation> all = own_implementations();
  for (const Engine& engine : engines())
    all.insert(all.end(), engine.implementations.begin(), engine.implementations.end());
  for (const Plugin& plugin : options.plugins)
    all.insert(all.end(), plugin.implementations.begin(), plugin.implementations.end());
  return all;
}

Json worker_request_for(const Engine& engine) {
  return {{"engine", engine.name}, {"source", engine.source}, {"variables", engine.variables}};
}

bool passes_filters(const std::string& case_id, const RunOptions& options) {
  const auto matches = [&](const std::string& pattern) { return glob_match(pattern, case_id); };
  return (options.only.empty() || std::ranges::any_of(options.only, matches)) &&
         std::ranges::none_of(options.skip, matches);
}

std::vector<Job> plan_jobs(const std::vector<Implementation>& implementations, const RunOptions& options,
                           bool emulated) {
  std::vector<Job> jobs;
  const std::vector<const Case*> cases = candidate_cases(options);
  const bool named = !options.cases.empty();
  for (size_t index = 0; index < cases.size(); ++index) {
    const Case& test = *cases[index];
    for (const Implementation& implementation : implementations) {
      if (!is_case_for(implementation, test)) continue;
      if (!named && !is_in_scope(test, options, emulated, implementation)) continue;
      for (const Mode mode : {Mode::eager, Mode::replay}) {
        const std::string id = test.id(implementation.name, mode);
        if ((!named || contains(options.cases, id)) && passes_filters(id, options))
          jobs.push_back({&test, index, implementation, mode});
      }
    }
  }
  return jobs;
}

std::vector<Lane> worker_kinds(const Target& target, const RunOptions& options) {
  const Planner planner(target, options);
  std::vector<Lane> lanes = {planner.native_lanes().front()};
  for (const bool slow_to_load : {false, true})
    std::ranges::copy(planner.engine_lanes(slow_to_load), std::back_inserter(lanes));
  return lanes;
}

std::vector<std::vector<Lane>> hunting_lanes(const Target& target, const RunOptions& options) {
  const Planner planner(target, options);
  std::vector<std::vector<Lane>> streams(1);
  for (Lane& lane : planner.native_lanes()) {
    if (lane.open.contains("plugin")) {
      streams.push_back({lane});
    } else if (streams.front().empty()) {
      streams.front().push_back(lane);
    } else if (lane.variant == kEmulations[1].name) {
      // The emulations after this one take no unlisted case, so --case could not repeat their finds.
      std::erase_if(lane.implementations,
                    [](const Implementation& one) { return !suite_of(one.op).has_device_code; });
      streams.front().push_back(lane);
    }
  }
  for (const bool slow_to_load : {false, true}) {
    for (const Lane& lane : planner.engine_lanes(slow_to_load)) streams.push_back({lane});
  }
  return streams;
}

size_t compiling_workers(const Target& target, size_t cores, size_t host_bytes, size_t engine_count) {
  // About twice what one takes, which leaves room for the other tracks.
  constexpr size_t kBytesEach = size_t{4} << 30;
  if (target.exclusive) return 1;
  const size_t bytes = target.emulated() ? host_bytes : std::min(host_bytes, target.memory_bytes);
  return std::clamp<size_t>(std::min(cores / 2, bytes / kBytesEach) / engine_count, 1, 8);
}

std::vector<Track> plan_run(const std::vector<Target>& targets, const RunOptions& options, size_t cores) {
  const size_t host_bytes = available_host_memory().value_or(SIZE_MAX);
  std::vector<Track> tracks;
  for (const Target& target : targets) {
    if (!target.usable()) continue;
    const std::vector<Track> own =
        Schedule(target, options, cores / targets.size(), host_bytes / targets.size()).tracks();
    tracks.resize(std::max(tracks.size(), own.size()));
    // Devices keep in step, so that they share their references.
    for (size_t track = 0; track < own.size(); ++track) {
      tracks[track].resize(std::max(tracks[track].size(), own[track].size()));
      for (size_t phase = 0; phase < own[track].size(); ++phase) {
        std::ranges::copy_if(own[track][phase], std::back_inserter(tracks[track][phase]),
                             [](const Lane& lane) { return !lane.jobs.empty(); });
      }
    }
  }
  for (Track& track : tracks) std::erase_if(track, [](const Phase& phase) { return phase.empty(); });
  std::erase_if(tracks, [](const Track& track) { return track.empty(); });
  return tracks;
}

}  // namespace fmoe
