#include "harness/plan.hpp"

#include "core/text.hpp"
#include "harness/worker/worker.hpp"
#include "python/embedded_worker.hpp"
#include "suites/catalog.hpp"
#include "suites/named_cases.hpp"

namespace fmoe {
namespace {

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
      std::erase_if(lane.jobs, std::not_fn(emulation.takes));
      lanes.push_back(lane);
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
        Lane& lane = lanes.emplace_back(python_lane(engine, implementations));
        lane.engine = engine.name;
        // A user's file may count on running after its device has been chosen.
        lane.may_fork = m_target.may_share && engine.source.contains("builtin");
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

std::vector<Lane> native_lanes(const Target& target, const RunOptions& options) {
  return Planner(target, options).native_lanes();
}

std::vector<Lane> engine_lanes(const Target& target, const RunOptions& options, bool slow_to_load) {
  return Planner(target, options).engine_lanes(slow_to_load);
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

}  // namespace fmoe
