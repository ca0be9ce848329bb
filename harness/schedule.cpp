#include "harness/schedule.hpp"

#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/text.hpp"
#include "harness/fork_server.hpp"
#include "harness/trial_pool.hpp"
#include "harness/warm_processes.hpp"

namespace fmoe {
namespace {

int fresh_process_count(Level level) { return std::array{1, 8, 21}.at(static_cast<size_t>(level)); }

template <typename Keep>
Lane with_jobs(Lane lane, Keep keep) {
  std::erase_if(lane.jobs, std::not_fn(keep));
  return lane;
}

bool has_model_weights(const Job& job) {
  return !job.test->models.empty() && !job.test->signature.fixed.empty();
}
bool is_handshake(const Job& job) { return job.test->op == "handshake"; }

// Roughly, in small calls. Beginning and ending a case is worth a few, and so is each megabyte of a call. A
// call that waits for the CPU is worth two.
size_t cost_of(const Job& job) {
  const Signature& signature = job.test->signature;
  const size_t calls = std::max(job.test->calls, 4);
  const size_t moved_bytes = calls * (signature.bytes() - fixed_bytes(signature));
  return 8 + calls * (job.test->handshakes > 0 ? 2 : 1) + (moved_bytes >> 19) +
         (fixed_bytes(signature) >> 23);
}

// Sending them, which the cases that share them pay for once.
size_t cost_of_weights(const Job& job) { return fixed_bytes(job.test->signature) >> 20; }

// Gives each case, the costliest first, to the shard that has least. Cases that share their weights stay
// together.
std::vector<Lane> shards_of(const Lane& whole, size_t count) {
  std::map<std::string, size_t> group_named;
  std::vector<size_t> group_of_job;
  std::vector<std::pair<size_t, size_t>> costs_of_groups;
  for (const Job& job : whole.jobs) {
    const std::string& weights = job.test->signature.fixed_key;
    const auto [named, is_new] =
        group_named.emplace(weights.empty() ? std::to_string(job.case_index) : weights, group_named.size());
    if (is_new) costs_of_groups.emplace_back(cost_of_weights(job), named->second);
    costs_of_groups[named->second].first += cost_of(job);
    group_of_job.push_back(named->second);
  }
  std::ranges::sort(costs_of_groups, std::greater());
  std::vector<size_t> loads(count);
  std::vector<size_t> shard_of_group(costs_of_groups.size());
  for (const auto& [cost, group] : costs_of_groups) {
    shard_of_group[group] = std::ranges::min_element(loads) - loads.begin();
    loads[shard_of_group[group]] += cost;
  }
  Lane empty = whole;
  empty.jobs.clear();
  std::vector<Lane> shards(count, empty);
  for (size_t i = 0; i < whole.jobs.size(); ++i)
    shards[shard_of_group[group_of_job[i]]].jobs.push_back(whole.jobs[i]);
  return shards;
}

Lane fresh_replays_of(const Lane& lane) {
  return with_jobs(lane,
                   [](const Job& job) { return job.mode == Mode::replay && job.test->fresh_processes; });
}

bool waits_for_cpu(const Job& job) { return matches_any({"cpu_experts_*", "hybrid"}, job.test->op); }

Lane waiting_of(const Lane& lane) {
  Lane waiting = with_jobs(lane, waits_for_cpu);
  waiting.needs_handshake = true;
  return waiting;
}

bool uses_executor(const Job& job) { return is_handshake(job) || waits_for_cpu(job); }

Lane kernels_of(const Lane& lane) { return with_jobs(lane, std::not_fn(uses_executor)); }

bool compiles(const Lane& lane) { return !lane.jobs.empty() && engine_named(lane.engine).compiles; }

bool is_too_large_to_share(const Job& job) { return job.test->signature.bytes() > size_t{1} << 30; }

// A check of an idle GPU takes up to a quarter of its free memory, and of the host's. Each share of that
// holds two fresh processes, two lanes of small cases and one of models. With no share, the check stays under
// 4 GiB.
size_t memory_shares(const Target& target, size_t host_bytes) {
  constexpr size_t kShareBytes = size_t{4} << 30;
  if (!target.may_share) return 0;
  return target.emulated() ? 1 : std::min(target.free_bytes, host_bytes) / 4 / kShareBytes;
}

// The tracks of one device. Each kind of work is followed by its repeats in fresh processes.
class Schedule {
 public:
  Schedule(const Target& target, const RunOptions& options, size_t cores, size_t host_bytes,
           WarmProcesses* warm)
      : m_target(target),
        m_warm(warm),
        m_seed(options.seed),
        m_cores(cores),
        m_host_bytes(host_bytes),
        m_repeats(fresh_process_count(options.level) - 1),
        // Without guard bands, compute-sanitizer must see each buffer allocated and freed.
        m_shares(options.guard_bands ? memory_shares(target, host_bytes) : 0) {
    for (const Lane& lane : native_lanes(target, options))
      m_shares > 0 && !lane.open.contains("plugin") ? add_shared(lane) : add_native(lane);
    add_engines(engine_lanes(target, options, false));
    for (const Lane& lane : engine_lanes(target, options, true)) phase(engines_track, 0).push_back(lane);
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
  // A cpu track has our handshakes, and then what needs the chosen one.
  enum TrackName {
    cpu_track,
    device_track,
    shared_cpu_track,
    shared_device_track,
    engines_track,
    engine_repeats_track,
    track_count
  };

  size_t share_of_cores(size_t cores_each, size_t most) const {
    return m_target.exclusive ? 1 : std::clamp<size_t>(m_cores / cores_each, 1, most);
  }

  // How many of a kind of worker there is room for, if `per_share` of them fit in a share of the memory.
  size_t room_for(size_t per_share, size_t cores_each, size_t most) const {
    return share_of_cores(cores_each, std::clamp<size_t>(per_share * m_shares, 1, most));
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
    const size_t at_once = std::max(share_of_cores(4, 3), room_for(2, 2, 7));
    const Lane replays = fresh_replays_of(whole);
    for (size_t repeat = 0; repeat < m_repeats; ++repeat)
      phase(name, first + repeat / at_once).push_back(repeat_of(replays, repeat));
    return first + ceil_div(m_repeats, at_once);
  }

  Lane repeat_of(Lane fresh, size_t repeat) const {
    fresh.open["order_seed"] = derive_seed(m_seed, std::to_string(repeat));
    fresh.may_fork = false;
    return fresh;
  }

  // One lane for each, so that their delays pass side by side. Two lanes of host callbacks would queue for
  // the driver's one thread.
  void add_handshakes(size_t index, const Lane& whole) {
    for (const Implementation& path : whole.implementations) {
      if (path.op != "handshake") continue;
      phase(shared_cpu_track, index).push_back(with_jobs(whole, [&](const Job& job) {
        return is_handshake(job) && job.implementation.name == path.name;
      }));
    }
  }

  void add_sessions(TrackName name, size_t index, const Lane& whole, size_t most_small, size_t most_models) {
    // A session costs about as much to start as this many jobs.
    constexpr size_t kFewestJobs = 16;
    const Lane small = with_jobs(whole, std::not_fn(has_model_weights));
    add_shards(name, index, small, std::min(room_for(2, 2, most_small), 1 + small.jobs.size() / kFewestJobs));
    add_shards(name, index, with_jobs(whole, has_model_weights), room_for(1, 4, most_models));
  }

  // Every lane is a session of the device's one process, or of a fresh one. What needs the handshake does not
  // wait for its repeats, since a failure there discards all of these results.
  void add_shared(Lane whole) {
    whole.in_shared_plan = true;
    const Lane large = with_jobs(whole, is_too_large_to_share);
    std::erase_if(whole.jobs, is_too_large_to_share);
    whole.process =
        m_warm != nullptr ? m_warm->of_device(m_target.report.id) : std::make_shared<SharedProcess>();
    add_handshakes(0, with_jobs(whole, is_handshake));
    add_sessions(shared_device_track, 0, kernels_of(whole), 8, 4);
    add_sessions(shared_cpu_track, 1, waiting_of(whole), 6, 2);

    const Lane replays = fresh_replays_of(whole);
    const size_t at_once = room_for(2, 2, 7);
    for (size_t repeat = 0; repeat < m_repeats; ++repeat) {
      Lane fresh = repeat_of(replays, repeat);
      fresh.process = std::make_shared<SharedProcess>();
      const size_t index = 1 + repeat / at_once;
      add_handshakes(index, fresh);
      add_shards(shared_cpu_track, index, kernels_of(fresh), 1);
      add_shards(shared_cpu_track, index, waiting_of(fresh), 1);
    }
    add_shards(shared_device_track, 1, kernels_of(large), 1);
    add_shards(shared_cpu_track, 2 + m_repeats / at_once, with_jobs(large, is_handshake), 1);
    add_shards(shared_cpu_track, 3 + m_repeats / at_once, waiting_of(large), 1);
  }

  void add_native(const Lane& lane) {
    const Lane handshakes = with_jobs(lane, is_handshake);
    add_shards(cpu_track, 0, handshakes, 1);
    const size_t after_handshakes = add_repeats(cpu_track, 1, handshakes);
    add_kernels(cpu_track, after_handshakes, waiting_of(lane));
    add_kernels(device_track, 0, kernels_of(lane));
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
    for (Lane lane : lanes) {
      add_repeats(engine_repeats_track, 0, with_jobs(lane, is_handshake));
      // A further worker costs a fork and a context, where there is memory to spare for those.
      const size_t spare = lane.may_fork ? std::min(3 * m_shares / 4, share_of_cores(4, 4)) : 0;
      if (spare > 0) {
        // An executor's threads spin, so few may run at once: a stream that waits for one holds the GPU.
        add_shards(engines_track, 0, with_jobs(lane, uses_executor), spare);
        std::erase_if(lane.jobs, uses_executor);
      }
      // A worker costs about as much to start as this many jobs.
      constexpr size_t kFewestJobs = 100;
      add_shards(engines_track, 0, lane,
                 compiles(lane) ? compiling_workers(m_target, m_cores, m_host_bytes, sharing)
                                : std::max<size_t>(std::min(spare, lane.jobs.size() / kFewestJobs), 1));
    }
  }

  const Target& m_target;
  WarmProcesses* m_warm;
  uint64_t m_seed;
  size_t m_cores;
  size_t m_host_bytes;
  size_t m_repeats;
  size_t m_shares;
  std::array<Track, track_count> m_tracks;
};

// One server for each engine, whatever the device.
void add_fork_servers(std::vector<Track>& tracks) {
  std::map<std::string, std::vector<Lane*>> lanes_of_engine;
  for (Track& track : tracks) {
    for (Phase& phase : track) {
      for (Lane& lane : phase) {
        if (lane.may_fork) lanes_of_engine[lane.engine].push_back(&lane);
      }
    }
  }
  for (const auto& [engine, lanes] : lanes_of_engine) {
    if (lanes.size() < 2) continue;
    const auto server = std::make_shared<ForkServer>(lanes.front()->command, lanes.front()->open);
    for (Lane* lane : lanes) lane->fork_server = server;
  }
}

}  // namespace

size_t compiling_workers(const Target& target, size_t cores, size_t host_bytes, size_t engine_count) {
  // About twice what one takes, which leaves room for the other tracks.
  constexpr size_t kBytesEach = size_t{4} << 30;
  if (target.exclusive) return 1;
  const size_t bytes = target.emulated() ? host_bytes : std::min(host_bytes, target.memory_bytes);
  return std::clamp<size_t>(std::min(cores / 2, bytes / kBytesEach) / engine_count, 1, 8);
}

std::vector<Track> plan_run(const std::vector<Target>& targets, const RunOptions& options, size_t cores,
                            size_t host_bytes, WarmProcesses* warm) {
  std::vector<std::vector<Track>> of_targets(targets.size());
  parallel_for(targets.size(), cores, [&](size_t i) {
    if (targets[i].usable())
      of_targets[i] =
          Schedule(targets[i], options, cores / targets.size(), host_bytes / targets.size(), warm).tracks();
  });
  std::vector<Track> tracks;
  for (const std::vector<Track>& own : of_targets) {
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
  add_fork_servers(tracks);
  return tracks;
}

}  // namespace fmoe
