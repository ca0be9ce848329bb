#include "harness/layer_runner.hpp"

#include <set>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "harness/hunt_log.hpp"
#include "harness/plan.hpp"
#include "suites/hunt/layer_calls.hpp"

namespace fmoe {
namespace {

// Enough to show a fault's edges. A back end that is wrong everywhere is not worth its whole envelope.
constexpr int kMostLayerFailures = 12;
// A hunt can leave thousands in the record.
constexpr size_t kMostRepeatedFailures = 200;

// A hunt's calls of one rank, before it may turn to another. Loading a rank takes far longer than a call.
constexpr size_t kHuntedCallsInTurn = 64;
// After this many turns in a row in which the filters left no call, they are taken to leave none.
constexpr int kMostEmptyTurns = 200;

constexpr std::array kTimedTokens = {1, 4, 16, 64, 256, 1024, 4096};
// Batches with other routes take turns, so that the experts do not stay in cache.
constexpr int kTimedBatches = 8;

class LayerRunner {
 public:
  LayerRunner(const LayerAttempt& attempt, const BlockTrial& trial, const Target& target,
              const RunOptions& options, LayerWorker& worker)
      : m_attempt(attempt),
        m_layout(attempt.command.layout),
        m_trial(trial),
        m_options(options),
        m_worker(worker) {
    m_served = attempt.command.untried(target.report.id);
  }

  LayerOutcome run() {
    const bool ranks_add_up = run_pool_on_every_rank();
    if (ranks_add_up && m_options.hunt) {
      hunt(*m_options.hunt);
    } else if (ranks_add_up) {
      std::vector<int> ranks = {m_layout.tp - 1};
      if (m_options.level != Level::quick) add_once(ranks, 0);
      for (const LayerCall& call : named_calls()) add_once(ranks, call.rank);
      for (const LayerCall& call : calls_that_failed_before()) add_once(ranks, call.rank);
      for (const int rank : ranks) run_envelope(rank);
    }
    m_served.cut_short = m_served.cut_short || !ranks_add_up || (!m_options.hunt && should_stop());
    conclude();
    if (m_options.times_layers && m_served.status == ServedStatus::pass) time_loaded_rank();
    // Wrong values leave the worker fit for the next back end. An error may have left the engine in any
    // state.
    const auto raised = [](const CaseResult& result) {
      return result.failed() && !result.has_wrong_values();
    };
    if (std::ranges::any_of(m_outcome.cases, raised)) m_worker.stop();
    return std::move(m_outcome);
  }

 private:
  LayerCall pool_call() const { return {.tokens = m_trial.pool_size(), .rows = Rows::pool}; }

  std::string id_of(LayerCall call) const {
    call.layer = m_attempt.layer;
    call.on_cpu = m_attempt.on_cpu;
    return CaseId{"layer", m_served.impl(), call.mode, layer_parameters(m_layout, call)}.text();
  }

  std::vector<int32_t> rows_of(LayerCall call) const {
    call.layer = m_attempt.layer;
    call.on_cpu = m_attempt.on_cpu;
    return rows_of_call(m_layout, call, m_trial, m_options.seed);
  }

  CaseResult& add_result(const LayerCall& call, Status status, const std::string& detail) {
    return m_outcome.cases.emplace_back(CaseResult{.id = id_of(call),
                                                   .device = m_served.device,
                                                   .op = "layer",
                                                   .impl = m_served.impl(),
                                                   .mode = call.mode,
                                                   .status = status,
                                                   .detail = detail,
                                                   .calls = 1,
                                                   .seed = m_options.seed,
                                                   .in_graph = call.mode == Mode::replay});
  }

  // `blamed` is the case that a failure stands under.
  bool load(int rank, const LayerCall& blamed) {
    m_options.progress(0, 1, fmt::format("{} loads rank {} of {}", m_served.impl(), rank, m_layout.model));
    LayerReply reply = m_worker.load(load_request(m_attempt, m_trial, rank), m_trial.encoded_pool());
    const BuiltLayer& built = m_worker.built;
    if (m_served.backend.empty()) m_served.backend = built.backend;
    m_served.version = built.version;
    m_served.kernel = built.kernel;
    m_served.max_tokens = m_attempt.command.max_tokens > 0 ? m_attempt.command.max_tokens : built.max_tokens;
    m_served.covers_default_tokens = m_attempt.command.max_tokens == 0;
    m_outcome.backends = built.backends;
    m_outcome.uses_graphs = !built.capture_sizes.empty() || built.compiles;
    m_refused = reply.refused;
    m_loaded_rank = rank;
    if (contains(m_attempt.already_run, m_served.backend)) return false;
    if (reply.status == Status::skip && matches_any({"*memory*"}, lower(reply.detail))) {
      reply.detail = fmt::format("a rank needs {} MiB for its weights, and more to load them: {}",
                                 (m_trial.checkpoint_bytes() / m_layout.tp) >> 20, reply.detail);
    }
    if (reply.status != Status::pass) add_result(blamed, reply.status, reply.detail);
    return reply.status == Status::pass;
  }

  // No rank's own share is known, since engines pad and split as they like. Only the sum is.
  bool run_pool_on_every_rank() {
    const std::vector<int32_t> rows = rows_of(pool_call());
    LayerReply reply;
    for (int rank = 0; rank < m_layout.tp; ++rank) {
      if (!load(rank, pool_call())) return false;
      reply = m_worker.call(pool_call(), rows, kStartSeconds);
      m_refused = reply.refused;
      if (reply.status != Status::pass) {
        add_result(pool_call(), reply.status, reply.detail);
        return false;
      }
      m_shares.push_back(m_trial.decode(reply.output));
    }
    const std::vector<float> others = shares_of_others(m_layout.tp - 1);
    std::optional<WrongRows> wrong;
    for (const InputType inputs : reference::kInputTypes) {
      if (inputs != InputType::none && inputs != m_trial.layer().storage.inputs.type &&
          inputs != m_worker.built.inputs)
        continue;
      m_inputs = inputs;
      if (wrong = m_trial.judge(rows, reply.output, others, inputs); !wrong) break;
    }
    CaseResult& result =
        add_result(pool_call(), wrong ? Status::fail : Status::pass, wrong ? wrong->detail : "");
    if (wrong) result.wrong_at = wrong->where;
    // With one rank wrong, every call of the others would look wrong too.
    return !wrong || m_layout.tp == 1;
  }

  // Empty where there are none.
  std::vector<float> shares_of_others(int rank) const {
    return m_layout.tp > 1 ? sum_of_shares(m_shares, rank) : std::vector<float>{};
  }

  std::vector<LayerCall> named_calls() const { return calls_among(m_options.cases); }

  // On any back end. A hunt's find lies between the listed sizes, and a way round must be right there too.
  std::vector<LayerCall> calls_that_failed_before() const {
    std::vector<std::string> ids;
    for (const CaseResult& failure : m_options.earlier_failures) {
      if (m_options.cases.empty() && !is_training_step(failure.id)) ids.push_back(failure.id);
    }
    const BuiltLayer& built = m_worker.built;
    std::set<LayerCall> calls;
    for (LayerCall call : calls_among(ids)) {
      if (!contains(built.capture_sizes, call.tokens)) call.mode = Mode::eager;
      call.compiled = call.compiled && built.compiles;
      call.decoding = call.decoding && built.most_decoded > 0;
      if (call.tokens <= m_served.max_tokens && calls.size() < kMostRepeatedFailures) calls.insert(call);
    }
    return {calls.begin(), calls.end()};
  }

  std::vector<LayerCall> calls_among(const std::vector<std::string>& ids) const {
    std::vector<LayerCall> calls;
    calls.reserve(ids.size());
    for (const std::string& id : ids) calls.push_back(parse_layer_call(parse_case_id(id), m_layout));
    std::erase_if(calls, [&](const LayerCall& call) {
      return call.rows == Rows::pool || call.layer != m_attempt.layer || call.on_cpu != m_attempt.on_cpu;
    });
    return calls;
  }

  std::vector<LayerCall> calls_of(int rank) const {
    const BuiltLayer& built = m_worker.built;
    const EngineSizes sizes{m_served.max_tokens, built.capture_sizes, m_worker.tuned_sizes, built.compiles,
                            built.most_decoded};
    std::vector<LayerCall> calls = m_options.cases.empty()
                                       ? plan_layer_calls(rank, sizes, m_options.level, m_options.seed)
                                       : named_calls();
    for (const LayerCall& call : calls_that_failed_before()) add_once(calls, call);
    std::erase_if(calls, [&](const LayerCall& call) {
      return call.rank != rank || (call.rows == Rows::padded && !built.pads_batches) ||
             !passes_filters(id_of(call), m_options);
    });
    // Workspaces grow on demand, and a graph must not be left pointing to one that was replaced.
    if (!calls.empty())
      std::iter_swap(calls.begin(), std::ranges::max_element(calls, {}, &LayerCall::tokens));
    return calls;
  }

  bool should_stop() const {
    const auto failures = std::ranges::count_if(m_outcome.cases, &CaseResult::failed);
    return !m_worker.is_running() || (m_options.stop_at_first_failure && failures > 0) ||
           (!m_options.finds_every_failure && failures >= kMostLayerFailures);
  }

  void run_envelope(int rank) {
    const std::vector<LayerCall> calls = calls_of(rank);
    if (calls.empty() || should_stop() || (rank != m_loaded_rank && !load(rank, calls.front()))) return;
    std::vector<int> graph_sizes;
    for (const LayerCall& call : calls) {
      if (call.mode == Mode::replay) add_once(graph_sizes, call.tokens);
    }
    const std::vector<float> others = shares_of_others(rank);
    for (size_t i = 0; i < calls.size() && !should_stop(); ++i) {
      m_options.progress(i, calls.size(), id_of(calls[i]));
      if (calls[i].mode == Mode::replay && !graph_sizes.empty()) {
        const LayerReply captured = m_worker.capture(std::exchange(graph_sizes, {}));
        if (captured.status != Status::pass) {
          add_result(calls[i], captured.status, "while its graphs were captured: " + captured.detail);
          return m_worker.stop();
        }
      }
      run_call(calls[i], others);
    }
    m_options.progress(0, 0, "");
  }

  // As a server starts: the longest batch comes first, and then its graphs are captured, once.
  bool start_hunting(int rank, int longest) {
    const LayerCall first{.rank = rank, .tokens = longest};
    if ((!m_worker.is_running() || rank != m_loaded_rank) && !load(rank, first)) return false;
    const std::vector<int> graph_sizes = m_worker.built.capture_sizes;
    if (graph_sizes.empty()) return true;
    run_call(first, shares_of_others(rank));
    if (!m_worker.is_running()) return false;
    const LayerReply captured = m_worker.capture(graph_sizes);
    if (captured.status == Status::pass) return true;
    add_result({rank, graph_sizes.front(), Rows::uniform, Mode::replay}, captured.status,
               "while its graphs were captured: " + captured.detail);
    m_worker.stop();
    return false;
  }

  // Random calls in place of the envelope. A worker that is lost is started again.
  void hunt(const HuntBudget& budget) {
    HuntLog log(m_options, budget, 1);
    const auto log_results = [&] {
      for (CaseResult& result : std::exchange(m_outcome.cases, {})) log.add(std::move(result));
    };
    const auto goes_on = [&] {
      log_results();
      m_served.cut_short =
          m_served.cut_short || m_worker.wedged || log.has_given_up_on("layer/" + m_served.impl());
      return !m_served.cut_short && !log.is_over();
    };
    const bool pads_batches = m_worker.built.pads_batches;
    const int in_memory = m_worker.built.most_tokens_in_memory;
    EngineSizes sizes{in_memory > 0 ? std::min(in_memory, m_served.max_tokens) : m_served.max_tokens,
                      m_worker.built.capture_sizes, m_worker.tuned_sizes, false, m_worker.built.most_decoded};
    Random random(derive_seed(m_options.seed, "hunt"));
    std::optional<int> started_rank;
    for (int empty_turns = 0; empty_turns < kMostEmptyTurns && goes_on();) {
      const int rank = random.below(m_layout.tp);
      std::vector<LayerCall> calls = draw_layer_calls(rank, sizes, kHuntedCallsInTurn, random);
      std::erase_if(calls, [&](const LayerCall& call) {
        return (call.rows == Rows::padded && !pads_batches) || !passes_filters(id_of(call), m_options);
      });
      empty_turns = calls.empty() ? empty_turns + 1 : 0;
      const std::vector<float> others = shares_of_others(rank);
      for (size_t i = 0; i < calls.size() && goes_on(); ++i) {
        if (started_rank != rank || !m_worker.is_running()) {
          m_served.cut_short = !start_hunting(rank, sizes.max_tokens);
          if (m_served.cut_short) break;
          started_rank = rank;
        }
        run_call(calls[i], others);
        log.count_case(id_of(calls[i]));
        m_has_hunted = true;
      }
    }
    log_results();
    m_outcome.cases = std::move(log.cases);
    m_unlisted_passes = log.unlisted_passes;
    m_options.progress(0, 0, "");
  }

  void run_call(const LayerCall& call, std::span<const float> others) {
    if (const int most = m_worker.built.most_tokens_in_memory; most > 0 && call.tokens > most) {
      add_result(
          call, Status::skip,
          fmt::format("the free memory holds its batches up to {0} tokens; --max-tokens {0} checks those",
                      most));
      return;
    }
    const Clock::time_point start = Clock::now();
    const std::vector<int32_t> rows = rows_of(call);
    const double seconds = call.compiled ? kStartSeconds : m_options.timeout_seconds;
    const LayerReply reply = m_worker.call(call, rows, seconds);
    CaseResult& result = add_result(call, reply.status, reply.detail);
    if (call.compiled && reply.status == Status::skip && m_worker.is_running())
      m_optional.push_back(result.id);
    if (const auto wrong = reply.status == Status::pass ? judge(rows, reply.output, others) : std::nullopt) {
      result.status = Status::fail;
      result.detail = wrong->detail;
      result.wrong_at = wrong->where;
      const LayerReply again = m_worker.call(call, rows, seconds);
      result.intermittent = again.status == Status::pass && !judge(rows, again.output, others);
    }
    result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }

  // One back end can be two kernels, of which only the one for long batches quantises its inputs.
  std::optional<WrongRows> judge(std::span<const int32_t> rows, const Buffer& output,
                                 std::span<const float> others) {
    std::optional<WrongRows> wrong = m_trial.judge(rows, output, others, m_inputs);
    const InputType declared = m_worker.built.inputs;
    if (!wrong || reference::looseness_of(declared) <= reference::looseness_of(m_inputs)) return wrong;
    wrong = m_trial.judge(rows, output, others, declared);
    if (!wrong) m_inputs = declared;
    return wrong;
  }

  // As a server would run each size: replayed if it captures that one, else eagerly.
  void time_loaded_rank() {
    std::vector<int> replayed;
    for (const int tokens : kTimedTokens) {
      if (tokens <= m_served.max_tokens && contains(m_worker.built.capture_sizes, tokens))
        replayed.push_back(tokens);
    }
    if (!replayed.empty() && m_worker.capture(replayed).status != Status::pass) return m_worker.stop();
    for (const int tokens : kTimedTokens) {
      if (tokens > m_served.max_tokens) return;
      const LayerCall call{m_loaded_rank, tokens, Rows::uniform,
                           contains(replayed, tokens) ? Mode::replay : Mode::eager};
      const LayerReply reply =
          m_worker.time(call, rows_of({.tokens = tokens * kTimedBatches}), kStartSeconds);
      if (reply.status != Status::pass) {
        add_result(call, reply.status, "while it was timed: " + reply.detail);
        return conclude();
      }
      m_served.microseconds[tokens] = reply.seconds * 1e6;
    }
  }

  void conclude() {
    std::vector<CaseResult>& cases = m_outcome.cases;
    if (const auto& unloaded = m_worker.built.unloaded; !unloaded.empty()) {
      for (CaseResult& result : cases) {
        if (!result.failed()) continue;
        result.status = Status::skip;
        result.detail = fmt::format("no tensor of our checkpoint reached its {}, so no kernel is to blame",
                                    unloaded.front());
      }
    }
    m_served.passed =
        static_cast<int>(std::ranges::count(cases, Status::pass, &CaseResult::status) + m_unlisted_passes);
    if (m_served.passed > 0) m_served.inputs = name_of(m_inputs);
    const auto failure = std::ranges::find_if(cases, &CaseResult::failed);
    const auto gap = std::ranges::find_if(cases, [&](const CaseResult& result) {
      return result.status == Status::skip && !contains(m_optional, result.id);
    });
    if (failure != cases.end()) {
      m_served.status = ServedStatus::fail;
      m_served.reason = failure->detail;
      m_served.cut_short = m_served.cut_short || gap != cases.end();
    } else if (gap != cases.end()) {
      m_served.status = m_refused ? ServedStatus::unavailable : ServedStatus::unverified;
      m_served.reason = gap->detail;
      if (m_refused) cases.clear();
    } else if (m_options.hunt && !m_has_hunted && !cases.empty()) {
      m_served.reason = "the hunt drew no call that the filters leave";
    } else if (!cases.empty() &&
               !m_trial.sees_a_lost_route(sum_of_shares(m_shares, std::nullopt), m_inputs)) {
      m_served.reason = fmt::format("at this size, the bound for {} inputs is too wide to show a lost route",
                                    name_of(m_inputs));
    } else if (!cases.empty()) {
      m_served.status = ServedStatus::pass;
      m_served.reason = describe_passes(m_outcome, m_options);
    }
  }

  const LayerAttempt& m_attempt;
  const Layout& m_layout;
  const BlockTrial& m_trial;
  const RunOptions& m_options;
  LayerWorker& m_worker;
  LayerOutcome m_outcome;
  Served& m_served = m_outcome.served;
  std::vector<std::vector<float>> m_shares;  // Each rank's output for the pool.
  std::vector<std::string> m_optional;       // Skipped cases that the verdict can do without.
  InputType m_inputs = InputType::none;
  int m_loaded_rank = -1;
  bool m_refused = false;
  bool m_has_hunted = false;
  size_t m_unlisted_passes = 0;
};

}  // namespace

std::string describe_passes(const LayerOutcome& outcome, const RunOptions& options) {
  const Served& served = outcome.served;
  const bool replayed = std::ranges::count(outcome.cases, Mode::replay, &CaseResult::mode) > 0;
  const bool is_whole =
      !options.hunt && options.cases.empty() && options.only.empty() && options.skip.empty();
  const std::string arithmetic = served.inputs == name_of(InputType::fp8_requantised)
                                     ? "fp8 inputs and requantised weights"
                                     : served.inputs + " inputs";
  const bool is_plain = served.inputs.empty() || served.inputs == name_of(InputType::none);
  return fmt::format("{}{}, {}{}", count_of(served.passed, "case"),
                     is_whole ? fmt::format(", 1 to {} tokens", served.max_tokens) : "",
                     replayed ? "eager and replayed" : "eager", is_plain ? "" : ", with " + arithmetic);
}

Json load_request(const LayerAttempt& attempt, const BlockTrial& trial, int rank) {
  const MoeLayer& layer = trial.layer();
  std::vector<std::string> arguments = attempt.command.layout.arguments;
  arguments.insert(arguments.end(), attempt.start_arguments.begin(), attempt.start_arguments.end());
  Json request = {{"folder", trial.folder()},
                  {"layer", layer.indices.front()},
                  {"dtype", layer.dtype},
                  {"hidden", layer.hidden},
                  {"experts", layer.experts},
                  {"top_k", layer.router.top_k},
                  {"routed_scale", layer.router.scale},
                  {"biased_experts", layer.projections.biased},
                  {"quantized", layer.storage.quantized},
                  {"tp", attempt.command.layout.tp},
                  {"ep", attempt.command.layout.ep},
                  {"rank", rank},
                  {"backend", attempt.command.backend},
                  {"max_tokens", attempt.command.max_tokens},
                  {"arguments", arguments}};
  if (attempt.command.layout.trains) request["trains"] = true;
  if (attempt.on_cpu != OnCpu::nothing) request["on_cpu"] = attempt.on_cpu;
  return request;
}

std::vector<int32_t> rows_of_call(const Layout& layout, const LayerCall& call, const BlockTrial& trial,
                                  uint64_t seed) {
  return draw_rows(call, trial.pool_size(), trial.takes_infinity(),
                   derive_seed(seed, name_of(call.mode) + layer_parameters(layout, call)));
}

std::vector<float> sum_of_shares(const std::vector<std::vector<float>>& shares, std::optional<int> left_out) {
  std::vector<float> sum(shares.empty() ? 0 : shares.front().size());
  for (int rank = 0; rank < std::ssize(shares); ++rank) {
    if (rank != left_out) std::ranges::transform(sum, shares[rank], sum.begin(), std::plus());
  }
  return sum;
}

LayerOutcome run_layer(const LayerAttempt& attempt, const BlockTrial& trial, const Target& target,
                       const RunOptions& options, LayerWorker& worker) {
  return LayerRunner(attempt, trial, target, options, worker).run();
}

}  // namespace fmoe
