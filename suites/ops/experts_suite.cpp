#include <mutex>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/model.hpp"
#include "core/random.hpp"
#include "kernels/experts.hpp"
#include "reference/experts.hpp"
#include "suites/ops/experts_data.hpp"
#include "suites/suite.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(ExpertsShape, tokens, top_k, experts, hidden, intermediate, activation, alpha, limit,
                 weight_on_input)

namespace {

constexpr const char* kOp = "experts_bf16";
constexpr int kDistinctTokens = 512;
constexpr int kDistinctModelTokens = 3;
// What the standard level spends on one model's weights, unless k + 1 experts need more.
constexpr int64_t kModelWeightBytes = int64_t{192} << 20;

struct Spec {
  int E, T, k, H, I;  // As in case ids.
  Activation act = Activation::silu;
  Routing ids = Routing::uniform;
  float limit = 7;
  bool weight_on_input = false;
  bool model = false;  // Dense weights, which stay on the device.
  int calls = 0;
  bool fresh = false;

  ExpertsShape shape() const {
    return {.tokens = T,
            .top_k = k,
            .experts = E,
            .hidden = H,
            .intermediate = I,
            .activation = act,
            .limit = limit,
            .weight_on_input = weight_on_input};
  }
  std::string weights_key() const { return fmt::format("E={},H={},I={}", E, H, I); }
};

class ExpertsTrial final : public Trial {
 public:
  ExpertsTrial(const Spec& spec, uint64_t run_seed, const std::string& parameters)
      : m_spec(spec), m_shape(spec.shape()), m_random(derive_seed(run_seed, parameters)) {
    using enum ExpertsData;
    if (spec.model) {
      fixed = {draw_gate_up(m_shape, dense, derive_seed(run_seed, "gate_up," + spec.weights_key())),
               draw_down(m_shape, dense, derive_seed(run_seed, "down," + spec.weights_key()))};
      for (int set = 0; set < 2; ++set) add_set(dense);
    } else if (spec.calls > 0) {
      // Each input also changes alone, which catches whatever is cached on the others.
      for (const ExpertsData data : {gate_up, exact}) {
        add_set(data);
        for (size_t input = 0; input < kInputs; ++input) add_set(data, input);
      }
      add_set(down);
    } else {
      for (const ExpertsData data : {dense, gate_up, down, exact}) add_set(data);
    }
  }

  std::optional<std::string> judge(size_t set, const Tensors& outputs,
                                   reference::Rounding rounding) override {
    const auto problem = reference::judge_experts(m_shape, allowed(set, rounding), outputs[0].as<uint16_t>());
    return problem ? std::optional(fmt::format("{} ({} data)", *problem, name_of(m_data[set])))
                   : std::nullopt;
  }

 private:
  static constexpr size_t kInputs = 5;

  // In the order of the signature.
  Buffer draw(size_t input, ExpertsData data) {
    const uint64_t seed = m_random.next();
    switch (input) {
      case 0:
        return draw_tokens(m_shape, data, m_spec.model ? kDistinctModelTokens : kDistinctTokens, seed);
      case 1:
        return draw_route_weights(m_shape, data, seed);
      case 2:
        return draw_routes(m_shape, m_spec.ids, seed);
      case 3:
        return draw_gate_up(m_shape, data, seed);
      default:
        return draw_down(m_shape, data, seed);
    }
  }

  void add_set(ExpertsData data, std::optional<size_t> only_input = std::nullopt) {
    Tensors set;
    for (size_t input = 0; input < kInputs - fixed.size(); ++input) {
      set.push_back(only_input.value_or(input) == input ? draw(input, data) : input_sets.back()[input]);
    }
    input_sets.push_back(set);
    m_data.push_back(data);
  }

  const std::vector<reference::Allowed>& allowed(size_t set, reference::Rounding rounding) {
    // A liberty that cannot apply must not cost a second reference.
    if (m_shape.activation != Activation::gelu_tanh) rounding.approximate_tanh = false;
    const std::lock_guard lock(m_mutex);
    const auto key = std::pair(set, rounding);
    if (!m_allowed.contains(key)) {
      Tensors in = input_sets[set];
      in.insert(in.end(), fixed.begin(), fixed.end());
      const reference::ExpertsInputs inputs{.x = in[0].as<uint16_t>(),
                                            .gate_up = in[3].as<uint16_t>(),
                                            .down = in[4].as<uint16_t>(),
                                            .weights = in[1].as<float>(),
                                            .ids = in[2].as<int32_t>()};
      m_allowed.emplace(key, reference::allowed_outputs(m_shape, inputs, rounding));
    }
    return m_allowed.at(key);
  }

  Spec m_spec;
  ExpertsShape m_shape;
  Random m_random;
  std::vector<ExpertsData> m_data;
  std::mutex m_mutex;
  std::map<std::pair<size_t, reference::Rounding>, std::vector<reference::Allowed>> m_allowed;
};

Case make_case(const Spec& s, Level level, Reach reach) {
  std::string parameters = fmt::format("E={},T={},k={},H={},I={},act={},ids={}", s.E, s.T, s.k, s.H, s.I,
                                       name_of(s.act), name_of(s.ids));
  if (s.act >= Activation::swigluoai) parameters += fmt::format(",limit={}", s.limit);
  if (s.weight_on_input) parameters += ",weight=input";
  if (s.calls > 0) parameters += fmt::format(",calls={}", s.calls);
  Signature signature{.inputs = {{"x", DType::bfloat16, {s.T, s.H}},
                                 {"weights", DType::float32, {s.T, s.k}},
                                 {"ids", DType::int32, {s.T, s.k}}},
                      .outputs = {{"y", DType::bfloat16, {s.T, s.H}}},
                      .fixed_key = s.model ? s.weights_key() : ""};
  std::vector<TensorSpec>& weights = s.model ? signature.fixed : signature.inputs;
  weights.push_back({"gate_up", DType::bfloat16, {s.E, int64_t{2} * s.I, s.H}});
  weights.push_back({"down", DType::bfloat16, {s.E, s.H, s.I}});
  return {.op = kOp,
          .parameters = parameters,
          .level = level,
          .reach = reach,
          .calls = s.calls,
          .fresh_processes = s.fresh,
          .shape = s.shape(),
          .signature = signature,
          .prepare = [s](uint64_t seed, const std::string& name) {
            return std::make_unique<ExpertsTrial>(s, seed, name);
          }};
}

void add_model_cases(const Model& model, std::vector<Case>& all) {
  const ExpertsShape& full = model.experts;
  const auto add = [&](int experts, int tokens, Level level) {
    const Spec spec{.E = experts,
                    .T = tokens,
                    .k = full.top_k,
                    .H = full.hidden,
                    .I = full.intermediate,
                    .act = full.activation,
                    .limit = full.limit,
                    .model = true};
    all.push_back(make_case(spec, level, Reach::gpu));
    all.back().models = {model.name};
  };
  const int64_t expert_bytes = int64_t{6} * full.hidden * full.intermediate;
  const int reduced =
      std::clamp(static_cast<int>(kModelWeightBytes / expert_bytes), full.top_k + 1, full.experts);
  for (const int tokens : {1, 80}) add(reduced, tokens, Level::standard);
  for (const int tokens : {16, 1024}) add(full.experts, tokens, Level::deep);
}

std::vector<Case> cases() {
  using enum Activation;
  using enum Routing;
  std::vector<Case> all;
  const auto add = [&](Level level, std::initializer_list<Spec> specs, Reach reach = Reach::everywhere) {
    for (const Spec& spec : specs) all.push_back(make_case(spec, level, reach));
  };
  add(Level::quick, {
                        {.E = 8, .T = 4, .k = 2, .H = 256, .I = 128},
                        {.E = 8, .T = 1, .k = 8, .H = 512, .I = 64},
                        {.E = 12, .T = 11, .k = 10, .H = 136, .I = 40, .ids = skewed, .fresh = true},
                        {.E = 4, .T = 70, .k = 2, .H = 200, .I = 72, .ids = skewed, .fresh = true},
                        {.E = 4, .T = 0, .k = 2, .H = 64, .I = 64},
                        {.E = 4, .T = 6, .k = 2, .H = 64, .I = 64, .act = gelu},
                        {.E = 4, .T = 6, .k = 2, .H = 64, .I = 64, .act = gelu_tanh},
                        {.E = 4, .T = 6, .k = 2, .H = 64, .I = 64, .act = gpt_oss_swiglu},
                    });
  for (const Activation act :
       {silu, gelu, gelu_tanh, swigluoai, gpt_oss_swiglu, silu_clamp, silu_then_clamp}) {
    const float limit = act >= silu_clamp ? 10 : 7;
    add(Level::standard, {{.E = 4, .T = 12, .k = 1, .H = 128, .I = 128, .act = act, .limit = limit},
                          {.E = 2, .T = 40, .k = 2, .H = 96, .I = 80, .act = act, .limit = limit}});
  }
  // Both sides of our switches (64 routes; 16 tokens; 12 routes an expert) and of FreeToken's (T = E).
  for (const int tokens : {8, 9, 16, 17, 24, 25})
    add(Level::standard, {{.E = 16, .T = tokens, .k = 8, .H = 64, .I = 64}});
  // Both sides of a whole number of tiles for one expert.
  for (const int tokens : {15, 16, 17, 32, 33, 63, 64, 65, 128, 129, 257}) {
    add(Level::standard, {{.E = 3, .T = tokens, .k = 2, .H = 64, .I = 32, .ids = same}});
  }
  for (const int top_k : {3, 4, 5, 6, 7, 9})
    add(Level::standard, {{.E = 11, .T = 7, .k = top_k, .H = 64, .I = 32}});
  add(Level::standard, {
                           {.E = 1, .T = 1, .k = 1, .H = 8, .I = 8},
                           {.E = 1, .T = 3, .k = 1, .H = 1, .I = 1},
                           {.E = 5, .T = 13, .k = 3, .H = 67, .I = 35},
                           {.E = 3, .T = 50, .k = 2, .H = 130, .I = 66},
                           {.E = 5, .T = 2, .k = 2, .H = 100, .I = 260},
                           {.E = 12, .T = 40, .k = 10, .H = 128, .I = 64},
                           {.E = 4, .T = 2, .k = 2, .H = 256, .I = 256},
                           {.E = 2, .T = 30, .k = 2, .H = 256, .I = 256},
                           {.E = 64, .T = 40, .k = 4, .H = 64, .I = 32, .ids = same},
                           {.E = 8, .T = 8, .k = 8, .H = 64, .I = 64, .ids = repeated},
                           {.E = 4, .T = 35, .k = 4, .H = 64, .I = 64, .ids = repeated},
                           {.E = 4, .T = 6, .k = 2, .H = 64, .I = 64, .weight_on_input = true},
                           {.E = 4, .T = 40, .k = 2, .H = 64, .I = 64, .weight_on_input = true},
                           {.E = 300, .T = 20, .k = 4, .H = 32, .I = 16},
                           {.E = 2, .T = 3, .k = 2, .H = 2880, .I = 24},
                           {.E = 2, .T = 3, .k = 2, .H = 24, .I = 2880},
                           {.E = 1, .T = 18, .k = 1, .H = 1096, .I = 16},
                           {.E = 1, .T = 18, .k = 1, .H = 16, .I = 1096},
                           {.E = 2, .T = 2100, .k = 2, .H = 16, .I = 8, .ids = skewed},
                           {.E = 4, .T = 3, .k = 2, .H = 64, .I = 32, .calls = kEnduranceCalls},
                           {.E = 1, .T = 20, .k = 1, .H = 32, .I = 32, .calls = kEnduranceCalls},
                       });
  add(Level::standard,
      {
          {.E = 4, .T = 5, .k = 2, .H = 128, .I = 128, .calls = kEnduranceCalls},
          {.E = 8, .T = 130, .k = 2, .H = 64, .I = 64, .ids = skewed, .calls = kEnduranceCalls},
          {.E = 12, .T = 1, .k = 10, .H = 128, .I = 64, .calls = kEnduranceCalls},
          {.E = 4, .T = 300, .k = 2, .H = 256, .I = 128, .ids = skewed},
          {.E = 128, .T = 129, .k = 8, .H = 64, .I = 64},
          {.E = 1100, .T = 200, .k = 6, .H = 32, .I = 32},
          {.E = 4096, .T = 64, .k = 8, .H = 16, .I = 16},
          {.E = 8, .T = 1025, .k = 4, .H = 64, .I = 64, .ids = skewed},
          {.E = 16, .T = 8200, .k = 8, .H = 16, .I = 16},
          {.E = 3, .T = 2, .k = 2, .H = 2048, .I = 768},
          {.E = 2, .T = 3, .k = 1, .H = 7168, .I = 64},
          {.E = 2, .T = 3, .k = 1, .H = 64, .I = 14336},
      },
      Reach::not_emulated);
  for (const Model& model : model_presets()) add_model_cases(model, all);
  return all;
}

ExpertsBuffers buffers(const Addresses& at) {
  return {at.get<uint16_t>("x"),    at.get<uint16_t>("gate_up"), at.get<uint16_t>("down"),
          at.get<float>("weights"), at.get<int32_t>("ids"),      at.get<uint16_t>("y")};
}

bool plugin_takes(const Json& json) {
  const auto shape = json.get<ExpertsShape>();
  return shape.activation == Activation::silu && !shape.weight_on_input;
}

int call_plugin(void* function, const Json& json, const Addresses& addresses, void* stream) {
  using Entry = int(const uint16_t*, const uint16_t*, const uint16_t*, const float*, const int32_t*, int32_t,
                    int32_t, int32_t, int32_t, int32_t, uint16_t*, void*);
  const auto shape = json.get<ExpertsShape>();
  const ExpertsBuffers b = buffers(addresses);
  return reinterpret_cast<Entry*>(function)(b.x, b.gate_up, b.down, b.weights, b.ids, shape.tokens,
                                            shape.top_k, shape.experts, shape.hidden, shape.intermediate, b.y,
                                            stream);
}

}  // namespace

Suite experts_bf16_suite() {
  return {
      .op = kOp,
      .description =
          "The whole expert layer in bf16. Each output has its own interval, derived from the arithmetic.",
      .cases = cases,
      .paths = {own_path(kOp, kExpertsTuned, buffers), own_path(kOp, kExpertsPortable, buffers)},
      .plugin_symbol = "fmoe_plugin_experts_bf16",
      .plugin_takes = plugin_takes,
      .call_plugin = call_plugin};
}

}  // namespace fmoe
