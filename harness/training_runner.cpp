#include "harness/training_runner.hpp"

#include <functional>
#include <numeric>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "harness/plan.hpp"
#include "spec/expert_parallelism.hpp"
#include "suites/train/gradient_trial.hpp"

namespace fmoe {
namespace {

constexpr int kMostStepFailures = 6;
// Of weights' gradients: in one message, and in all of a step that does not read every one.
constexpr size_t kGradientBytesAtOnce = size_t{128} << 20;

using WeightJudges = std::vector<reference::WeightGradientJudge>;

class TrainingRunner {
 public:
  TrainingRunner(const LayerAttempt& attempt, const BlockTrial& trial, const RunOptions& options,
                 LayerWorker& worker, LayerOutcome& outcome)
      : m_attempt(attempt),
        m_layout(attempt.command.layout),
        m_block(trial),
        m_gradients(*trial.gradients),
        m_options(options),
        m_worker(worker),
        m_cases(outcome.cases),
        m_served(outcome.served),
        m_first_step(outcome.cases.size()) {}

  void run() {
    const std::vector<TrainingStep> steps = chosen_steps();
    size_t done = 0;
    for (; done < steps.size() && !should_stop(); ++done) {
      m_options.progress(done, steps.size(), id_of(steps[done]));
      run_step(steps[done]);
    }
    m_options.progress(0, 0, "");
    m_served.cut_short = m_served.cut_short || done < steps.size();
    conclude();
    // Wrong values leave the worker fit for the next back end. An error may have left the engine in any
    // state.
    if (m_has_raised) m_worker.stop();
  }

 private:
  std::string id_of(const TrainingStep& step) const {
    return CaseId{"layer", m_served.impl(), Mode::eager, step_parameters(m_layout, step)}.text();
  }

  std::vector<TrainingStep> chosen_steps() {
    const int experts = m_block.layer().experts;
    std::vector<TrainingStep> steps;
    if (m_options.cases.empty()) {
      steps = plan_training_steps(m_block.pool_size(), experts, m_layout.tp, m_served.max_tokens,
                                  m_options.level);
      for (TrainingStep& step : steps) step.layer = m_attempt.layer;
      if (m_block.layer().dtype == "float16") std::erase_if(steps, std::mem_fn(&TrainingStep::scales_dy));
    }
    for (const std::string& id : m_options.cases) {
      if (is_training_step(id)) steps.push_back(parse_training_step(parse_case_id(id), m_layout, experts));
    }
    const size_t left_out = std::erase_if(steps, [&](const TrainingStep& step) {
      return step.layer != m_attempt.layer || !passes_filters(id_of(step), m_options);
    });
    m_has_every_step = m_options.cases.empty() && left_out == 0;
    return steps;
  }

  std::span<const CaseResult> results() const { return std::span(m_cases).subspan(m_first_step); }

  bool should_stop() const {
    const auto failures = std::ranges::count_if(results(), &CaseResult::failed);
    return !m_worker.is_running() || (m_options.stop_at_first_failure && failures > 0) ||
           (!m_options.finds_every_failure && failures >= kMostStepFailures);
  }

  void run_step(const TrainingStep& step) {
    const Clock::time_point start = Clock::now();
    CaseResult result{.id = id_of(step),
                      .device = m_served.device,
                      .op = "layer",
                      .impl = m_served.impl(),
                      .calls = 1,
                      .seed = m_options.seed};
    // The backward pass keeps the copies of the experts, and adds their gradients.
    if (const int most = (m_worker.built.most_tokens_in_memory + 1) / 2; most > 0 && step.tokens > most) {
      result.detail = fmt::format(
          "the free memory holds its steps up to {0} tokens; --max-tokens {0} checks those", most);
    } else {
      judge_step(step, result);
    }
    // Nobody asked for these ranks, so a back end that refuses them is only listed.
    const bool is_extra = step.ranks > m_layout.tp && m_options.cases.empty();
    if (is_extra && result.status == Status::skip && m_was_refused) m_optional.push_back(result.id);
    if (result.failed()) result.detail = step_circumstances(step) + result.detail;
    if (!is_extra && result.status != Status::pass) m_layout_passed = false;
    result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    m_cases.push_back(std::move(result));
  }

  // Nothing if the worker did not answer, which `result` then says.
  std::optional<Buffer> ask(Json header, std::vector<Buffer> blobs, CaseResult& result) {
    header.update({{"do", "train"}, {"engine", m_layout.engine}});
    // The first step may compile.
    const LayerReply reply = m_worker.ask({header, std::move(blobs)},
                                          results().empty() ? kStartSeconds : m_options.timeout_seconds);
    m_was_refused = reply.refused;
    result.status = reply.status;
    result.detail = reply.detail;
    m_has_raised = m_has_raised || result.failed();
    return reply.status == Status::pass ? std::optional(reply.output) : std::nullopt;
  }

  void judge_step(const TrainingStep& step, CaseResult& result) {
    const uint64_t seed = derive_seed(m_options.seed, step_parameters(m_layout, step));
    const TrainingBatch batch = m_gradients.draw_batch(step, seed);
    const std::optional<Buffer> bytes =
        ask({{"task", "step"},
             {"ranks", step.ranks},
             {"is_layout", step.ranks == m_layout.tp},
             {"memory", step.memory},
             {"use", step.use}},
            {Buffer::of(batch.rows), Buffer::of(batch.scales), m_gradients.encoded_dy()}, result);
    if (!bytes) return;
    // Only the worker can see what a pass has overwritten.
    if (!result.detail.empty()) {
      result.status = Status::fail;
      return;
    }
    const std::optional<StepReply> reply = m_gradients.split_reply(*bytes, batch.rows.size());
    std::optional<WrongRows> wrong = WrongRows{"its results are of the wrong size"};
    if (reply) {
      m_saw_routes = !reply->routes.empty();
      wrong = m_block.judge(batch.rows, reply->output, {}, InputType::none);
      if (wrong) wrong->detail = "its output while training has " + wrong->detail;
      if (!wrong) wrong = m_gradients.judge_routes(batch, *reply);
      if (!wrong && step.use != Use::frozen) wrong = judge_weights(step, batch, *reply, seed, result);
      if (!wrong && result.status == Status::pass) wrong = m_gradients.judge_input(batch, *reply);
    }
    if (!wrong && result.status == Status::pass && step.rows == Rows::pool) {
      if (const std::optional<Buffer> logits = ask({{"task", "logits"}}, {Buffer::of(batch.rows)}, result))
        wrong = m_gradients.judge_logits(batch, logits->as<float>());
    }
    if (!wrong) return;
    result.status = Status::fail;
    result.detail = wrong->detail;
    result.wrong_at = wrong->where;
  }

  size_t bytes_of(size_t index) const {
    const StoredLinear& linear = m_gradients.linears()[index];
    return linear.rows * linear.depth * sizeof(uint16_t);
  }

  // A real layer's gradients are gigabytes, so most steps read those of a few experts, drawn anew each time.
  std::vector<size_t> linears_to_read(const TrainingStep& step, const WeightJudges& judges,
                                      uint64_t seed) const {
    const std::vector<StoredLinear>& linears = m_gradients.linears();
    std::vector<size_t> order(linears.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](size_t index) { return judges[index].is_zero(); });
    Random(seed).shuffle(std::span(order));
    const bool is_longest =
        step.tokens == m_served.max_tokens && step.rows == Rows::uniform && step.live == LiveRows::dense;
    if (step.rows == Rows::pool || m_options.level == Level::deep ||
        (is_longest && m_options.level != Level::quick))
      return order;
    std::vector<size_t> chosen;
    size_t bytes = 0;
    for (const size_t index : order) {
      const bool is_routed = linears[index].id.expert != reference::kSharedExpert && !linears[index].is_bias;
      if (is_routed && bytes >= kGradientBytesAtOnce) continue;
      chosen.push_back(index);
      if (is_routed) bytes += bytes_of(index);
    }
    return chosen;
  }

  void judge_values(std::span<const size_t> indices, const Buffer& bytes, const WeightJudges& judges,
                    std::vector<std::optional<std::string>>& problems) const {
    std::vector<size_t> starts = {0};
    for (const size_t index : indices) starts.push_back(starts.back() + bytes_of(index) / sizeof(uint16_t));
    if (bytes.size() != starts.back() * sizeof(uint16_t)) {
      problems[indices.front()] = "it is of the wrong size";
      return;
    }
    parallel_for(indices.size(), threads_for(4 * starts.back()), [&](size_t i) {
      problems[indices[i]] = judges[indices[i]].judge_values([&](size_t row, std::span<float> values) {
        decode_hidden(m_block.layer(),
                      bytes.as<uint16_t>().subspan(starts[i] + row * values.size(), values.size()), values);
      });
    });
  }

  std::optional<WrongRows> judge_weights(const TrainingStep& step, const TrainingBatch& batch,
                                         const StepReply& reply, uint64_t seed, CaseResult& result) {
    const WeightJudges judges = m_gradients.weight_judges(batch, m_worker.built.most_tokens_in_memory > 0);
    std::vector<std::optional<std::string>> problems(judges.size());
    for (size_t i = 0; i < judges.size(); ++i) problems[i] = judges[i].judge_norm(reply.norms[i]);
    const auto is_wrong = [](const std::optional<std::string>& problem) { return problem.has_value(); };
    const std::vector<size_t> wanted = linears_to_read(step, judges, seed);
    for (size_t next = 0; next < wanted.size() && std::ranges::none_of(problems, is_wrong);) {
      std::vector<size_t> indices;
      for (size_t bytes = 0; next < wanted.size() && bytes < kGradientBytesAtOnce; ++next) {
        indices.push_back(wanted[next]);
        bytes += bytes_of(wanted[next]);
      }
      const std::optional<Buffer> bytes = ask({{"task", "read"}, {"linears", indices}}, {}, result);
      if (!bytes) return std::nullopt;
      judge_values(indices, *bytes, judges, problems);
    }
    std::vector<bool> wrong;
    std::ranges::transform(problems, std::back_inserter(wrong), is_wrong);
    const size_t first = std::ranges::find(wrong, true) - wrong.begin();
    if (first == wrong.size()) return m_gradients.judge_experts_scale(judges, reply);
    return WrongRows{fmt::format("the gradients of {} of its {} weight tensors are wrong; for {}, {}",
                                 std::ranges::count(wrong, true), wrong.size(),
                                 m_gradients.linears()[first].description(), problems[first].value_or("")),
                     draw_errors({"dw", "weight tensor", "whole", 0, 1}, wrong)};
  }

  void conclude() {
    const std::span<const CaseResult> steps = results();
    const auto passed = std::ranges::count(steps, Status::pass, &CaseResult::status);
    m_served.passed += static_cast<int>(passed);
    const auto failure = std::ranges::find_if(steps, &CaseResult::failed);
    const auto gap = std::ranges::find_if(steps, [&](const CaseResult& result) {
      return result.status == Status::skip && !contains(m_optional, result.id);
    });
    m_served.cut_short = m_served.cut_short || gap != steps.end();
    if (m_served.status != ServedStatus::pass || steps.empty()) return;
    if (failure != steps.end()) {
      m_served.status = ServedStatus::fail;
      m_served.reason = m_has_every_step && m_layout_passed
                            ? fmt::format("{}: {}", kOnlyUnderExpertParallelism, failure->detail)
                            : failure->detail;
      m_served.microseconds.clear();
    } else if (gap != steps.end() || passed == 0) {
      const bool is_refused = m_was_refused && passed == 0;
      m_served.status = is_refused ? ServedStatus::unavailable : ServedStatus::unverified;
      m_served.reason = (gap != steps.end() ? *gap : steps.front()).detail;
    } else if (!m_gradients.sees_a_lost_route()) {
      m_served.status = ServedStatus::unverified;
      m_served.reason = "at this size, the gradients' bound is too wide to show a lost route";
    } else {
      m_served.reason += fmt::format(
          ", and {}{}{}", count_of(passed, "training step"), m_optional.empty() ? "" : " on one rank",
          m_saw_routes ? "" : ", with the route weights seen only through the gate");
    }
  }

  const LayerAttempt& m_attempt;
  const Layout& m_layout;
  const BlockTrial& m_block;
  const GradientTrial& m_gradients;
  const RunOptions& m_options;
  LayerWorker& m_worker;
  std::vector<CaseResult>& m_cases;
  Served& m_served;
  size_t m_first_step;                  // In `m_cases`.
  std::vector<std::string> m_optional;  // Skipped steps that the verdict can do without.
  bool m_was_refused = false;           // The last request.
  bool m_has_every_step = false;        // No option has left one out.
  bool m_layout_passed = true;  // Every step so far on the ranks that were asked for. The others come last.
  bool m_has_raised = false;
  bool m_saw_routes = false;
};

}  // namespace

LayerOutcome run_training(const LayerAttempt& attempt, const BlockTrial& trial, const Target& target,
                          const RunOptions& options, LayerWorker& worker) {
  // The block is loaded whole. A step shares out its experts.
  LayerAttempt whole = attempt;
  whole.command.layout.tp = 1;
  whole.command.layout.ep = false;
  RunOptions forward = options;
  // The pool's call is always made, so naming it in place of a step adds none.
  const LayerCall pool{.tokens = trial.pool_size(), .rows = Rows::pool};
  std::ranges::replace_if(forward.cases, is_training_step,
                          CaseId{"layer", attempt.command.layout.engine, Mode::eager,
                                 layer_parameters(whole.command.layout, pool)}
                              .text());

  LayerOutcome outcome = run_layer(whole, trial, target, forward, worker);
  Served& served = outcome.served;
  served.tp = attempt.command.layout.tp;
  served.ep = attempt.command.layout.ep;
  if (options.hunt) return outcome;
  if (served.status == ServedStatus::pass ||
      (served.status == ServedStatus::fail && options.finds_every_failure)) {
    TrainingRunner(attempt, trial, options, worker, outcome).run();
  } else {
    served.cut_short = true;
  }
  return outcome;
}

}  // namespace fmoe
