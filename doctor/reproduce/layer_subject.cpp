#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "doctor/reproduce/layer_data.hpp"
#include "doctor/reproduce/subject.hpp"
#include "harness/layer_kinds.hpp"
#include "spec/serve_options.hpp"
#include "suites/layer/smaller_models.hpp"

namespace fmoe {
namespace {

// A bug tracker takes attachments of about this size.
constexpr size_t kMostStoredWeightBytes = size_t{16} << 20;

// As python/fmoe_worker/reproducer/script/layer.py spells it.
std::string way_of_calling(const LayerCall& call) {
  if (call.compiled) return "compiled";
  return call.decoding ? "decoding" : name_of(call.mode);
}

class LayerSubject final : public FaultSubject {
 public:
  LayerSubject(const Request& request, const Setup& setup, const Report& report, const CaseResult& failure,
               const ServeCommand& command, const Model& model)
      : m_report(report),
        m_named(request.cases),
        m_failure(failure),
        m_target(setup.targets.front()),
        m_run(run_options(request)),
        m_attempt{command},
        m_worker(m_target, setup.host.python.executable, command.layout.engine, command.layout.ggml) {
    for (const Served& served : report.served) {
      if (served.device == failure.device && served.impl() == failure.impl) m_served = served;
    }
    // Not every engine takes the name of its own choice.
    if (m_served.is_default) m_attempt.command.backend.clear();
    if (m_target.ggml && !m_served.is_default) m_attempt.command.backend = m_served.backend;
    m_attempt.start_arguments =
        serve_options_of(layout().engine).arguments_for(m_attempt.command.backend, command.eager);
    m_attempt.layer = parse_layer_call(parse_case_id(failure.id), layout()).layer;
    m_attempt.on_cpu = parse_layer_call(parse_case_id(failure.id), layout()).on_cpu;
    Model kind = model;
    for (const MoeLayer& other : model.other_layers) {
      if (other.indices.front() == m_attempt.layer) kind.layer = other;
    }
    kind.layer.on_ggml_gpu = takes_ggml_gpu_kernels(kind.layer, m_target);
    m_full = m_current = draw(kind);
  }

  CaseResult run(const CaseId& id) override {
    CaseResult result{
        .id = id.text(), .device = m_failure.device, .op = id.op, .impl = id.impl, .mode = id.mode};
    LayerCall call;
    try {
      call = call_of(id);
    } catch (const UsageError&) {
      return result;
    }
    // A rank is judged beside what the others gave for the pool, so only the last rank's call is that sum.
    const bool sums_ranks = call.rows == Rows::pool && layout().tp > 1;
    if (sums_ranks) call.rank = layout().tp - 1;
    LayerReply reply = make_ready(call);
    const std::vector<int32_t> rows = rows_of(call);
    if (reply.status == Status::pass)
      reply = m_worker.call(
          call, rows,
          call.compiled || !std::exchange(m_has_called, true) ? kStartSeconds : m_run.timeout_seconds);
    result.status = reply.status;
    result.detail = reply.detail;
    // An error may have left the engine in any state.
    if (result.failed()) stop();
    if (reply.status != Status::pass) return result;
    if (const auto wrong = trial().judge(rows, reply.output, sum_of_shares(m_shares, call.rank), inputs())) {
      result.status = Status::fail;
      result.detail = wrong->detail;
      result.wrong_at = wrong->where;
    }
    return result;
  }

  void stop() override { m_worker.stop(); }

  int most_tokens(int failing_tokens) const override {
    const int in_memory = m_worker.built.most_tokens_in_memory;
    return std::max(failing_tokens,
                    in_memory > 0 ? std::min(in_memory, m_served.max_tokens) : m_served.max_tokens);
  }

  std::vector<ScriptForm> script_forms() const override {
    if (layout().ggml) return {};
    return {ScriptForm::every_call};
  }

  std::vector<ScriptStep> steps_before(const CaseResult& failure) const override {
    const LayerCall last = call_of(parse_case_id(failure.id));
    std::vector<ScriptStep> steps;
    std::vector<int> graph_sizes;
    // Every graph was captured before the first replay.
    for (const CaseResult& result : m_report.cases) {
      if (result.device != failure.device || result.impl != failure.impl || result.mode != Mode::replay)
        continue;
      const CaseId id = parse_case_id(result.id);
      if (!contains(graph_sizes, call_of(id).tokens)) steps.push_back({id, true});
      add_once(graph_sizes, call_of(id).tokens);
    }
    std::ranges::copy(passes_before(m_report, m_named, failure), std::back_inserter(steps));
    std::erase_if(steps, [&](const ScriptStep& step) {
      const LayerCall call = call_of(step.id);
      return call.layer != last.layer || call.on_cpu != last.on_cpu ||
             (call.rank != last.rank && call.rows != Rows::pool);
    });
    return steps;
  }

  Json write_data(const std::vector<ScriptStep>& steps, ScriptForm, const fs::path& folder) override {
    Json plan = start_plan(m_target, layout().engine);
    plan["form"] = "layer";
    std::vector<NamedTensor> tensors = pool_and_bounds(trial(), inputs());
    bool has_graphs = false;
    for (const ScriptStep& step : steps) {
      const LayerCall call = call_of(step.id);
      const std::vector<int32_t> rows = rows_of(call);
      const std::string how = step.only_captured ? "capture" : way_of_calling(call);
      // The mode is part of a batch's seed.
      const std::string batch =
          fmt::format("{} {}{}", rows.size(), name_of(call.rows), how == "eager" ? "" : " " + how);
      tensors.push_back(named_tensor("batches/" + batch, DType::int32, {std::ssize(rows)}, rows));
      plan["steps"].push_back(Json::array({how, batch}));
      has_graphs = has_graphs || call.mode == Mode::replay;
    }
    save_tensors(folder / "data.safetensors", tensors);
    fs::create_directory(folder / "checkpoint");
    const bool is_seeded = m_current->pattern == WeightPattern::repeating;
    if (is_seeded) plan["seeds"] = {{"checkpoint", trial().folder()}, {"bytes", kWeightSeedBytes}};
    for (const fs::path& file : list_directory(trial().folder())) {
      if (file.extension() != ".json" && (is_seeded || file.extension() != ".safetensors")) continue;
      const fs::path copy = folder / "checkpoint" / file.filename();
      fs::copy_file(file, copy);
      fs::permissions(copy, fs::status(folder / "data.safetensors").permissions());
    }
    Json layer = load_request(m_attempt, trial(), 0);
    layer.erase("folder");
    layer.erase("rank");
    plan["settings"].update({{"LAYER", layer},
                             {"SEEDED", is_seeded},
                             {"GRAPHS", has_graphs},
                             {"REPEATS", m_failure.intermittent ? kCallsForIntermittentFault : 1},
                             {"INTERPRETED", m_target.emulated() && variable("TRITON_INTERPRET") == "1"}});
    return plan;
  }

  void shrink_layer(const std::function<bool()>& still_fails) override {
    if (trial().layer().is_gguf()) return;  // A GGUF file has no configuration to edit.
    using enum LayerSize;
    const fs::path scratch = m_full->trial.folder() / "smaller";
    fs::create_directory(scratch);
    for (const LayerSize size : {hidden, intermediate, shared, experts}) {
      const std::shared_ptr<const Drawn> before = m_current;
      for (const Model& smaller : smaller_models(before->model, size, layout().tp, scratch)) {
        try {
          use(draw(smaller));
        } catch (const std::runtime_error&) {
          continue;  // Too narrow for a pool that reaches every expert.
        }
        if (still_fails()) break;
        use(before);
      }
    }
  }

  void seed_large_layer(const std::function<bool()>& still_fails) override {
    if (trial().checkpoint_bytes() <= kMostStoredWeightBytes || trial().layer().is_gguf()) return;
    const std::shared_ptr<const Drawn> before = m_current;
    try {
      use(draw(before->model, WeightPattern::repeating));
    } catch (const std::runtime_error&) {
      return;  // No room for a second checkpoint.
    }
    if (!still_fails()) use(before);
  }

  bool restore_layer() override {
    const bool was_cut = m_current != m_full;
    use(m_full);
    return was_cut;
  }

  std::string layer_summary() const override { return summary_of(trial().layer()); }

  std::string first_wrong_stage(const CaseId& id) override {
    if (layout().ggml) return "";
    if (id.mode != Mode::eager || call_of(id).compiled) return "Nothing inside a graph can be seen.";
    if (!run(id).has_wrong_values()) return "";
    const LayerReply reply =
        m_worker.ask(stages_request(trial(), rows_of(call_of(id)), layout().tp), kStartSeconds);
    return reply.status == Status::pass ? reply.detail : "";
  }

 private:
  struct Drawn {
    Model model;
    WeightPattern pattern;
    BlockTrial trial;
  };

  std::shared_ptr<const Drawn> draw(const Model& model,
                                    WeightPattern pattern = WeightPattern::distinct) const {
    return std::shared_ptr<const Drawn>(
        new Drawn{model, pattern, {model, m_run.seed, m_target.request.cache_directory, pattern}});
  }

  void use(std::shared_ptr<const Drawn> drawn) {
    if (std::exchange(m_current, std::move(drawn)) == m_current) return;
    m_shares.clear();
    m_loaded_rank.reset();
  }

  const Layout& layout() const { return m_attempt.command.layout; }
  const BlockTrial& trial() const { return m_current->trial; }

  LayerCall call_of(const CaseId& id) const {
    LayerCall call = parse_layer_call(id, layout());
    if (call.rows == Rows::pool) call.tokens = trial().pool_size();
    return call;
  }

  std::vector<int32_t> rows_of(const LayerCall& call) const {
    return rows_of_call(layout(), call, trial(), m_run.seed);
  }

  // The loosest that the check would have allowed.
  InputType inputs() const {
    const InputType met =
        m_served.inputs.empty() ? trial().layer().storage.inputs.type : from_name<InputType>(m_served.inputs);
    return std::ranges::max(met, m_worker.built.inputs, {}, reference::looseness_of);
  }

  LayerReply load(int rank) {
    if (m_worker.is_running() && m_loaded_rank == rank) return {.status = Status::pass};
    m_loaded_rank.reset();
    m_has_called = false;
    LayerReply reply = m_worker.load(load_request(m_attempt, trial(), rank), trial().encoded_pool());
    if (reply.status != Status::pass) return reply;
    const BuiltLayer& built = m_worker.built;
    if (!built.unloaded.empty())
      return {.detail = "no tensor of our checkpoint reached its " + built.unloaded.front()};
    // A smaller layer may be given to another back end, whose faults are others.
    if (built.backend != m_served.backend && !m_served.backend.empty() && !is_mixed_backend(m_served.backend))
      return {.detail = fmt::format("{} now runs it on {}", layout().engine, built.backend)};
    m_loaded_rank = rank;
    return reply;
  }

  LayerReply make_ready(const LayerCall& call) {
    const LayerCall pool{.tokens = trial().pool_size(), .rows = Rows::pool};
    while (layout().tp > 1 && std::ssize(m_shares) < layout().tp) {
      LayerReply reply = load(static_cast<int>(m_shares.size()));
      if (reply.status == Status::pass) reply = m_worker.call(pool, rows_of(pool), kStartSeconds);
      if (reply.status != Status::pass) return reply;
      m_shares.push_back(trial().decode(reply.output));
    }
    const LayerReply reply = load(call.rank);
    return reply.status == Status::pass && call.mode == Mode::replay ? m_worker.capture({call.tokens})
                                                                     : reply;
  }

  const Report& m_report;
  const std::vector<std::string>& m_named;
  const CaseResult& m_failure;
  const Target& m_target;
  RunOptions m_run;
  LayerAttempt m_attempt;
  LayerWorker m_worker;
  Served m_served;
  std::shared_ptr<const Drawn> m_full;
  std::shared_ptr<const Drawn> m_current;
  std::vector<std::vector<float>> m_shares;  // Each rank's output for the pool, where there are several.
  std::optional<int> m_loaded_rank;
  bool m_has_called = false;  // The first call may compile.
};

}  // namespace

std::unique_ptr<FaultSubject> layer_subject(const Request& request, const Setup& setup, const Report& report,
                                            const CaseResult& failure) {
  if (!request.serve || !request.model)
    throw UsageError("the report does not say which engine and model " + failure.id + " is of");
  return std::make_unique<LayerSubject>(request, setup, report, failure, *request.serve, *request.model);
}

}  // namespace fmoe
