#include "suites/ops/layer_case.hpp"

#include <cmath>
#include <mutex>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "core/weak_cache.hpp"
#include "kernels/formats.hpp"
#include "reference/experts.hpp"
#include "suites/ops/layer_parameters.hpp"
#include "suites/ops/packed_data.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(ExpertsShape, tokens, top_k, experts, hidden, intermediate, activation, alpha, limit,
                 weight_on_input, format, drops_routes, fnuz)

namespace {

constexpr int kDistinctTokens = 512;
constexpr int kDistinctModelTokens = 3;
// What the standard level spends on one model's weights, unless k + 1 experts need more.
constexpr int64_t kModelWeights = int64_t{96} << 20;
constexpr int64_t kMostEmulatedWeights = int64_t{64} << 20;

std::string weights_key(const LayerSpec& s) {
  return fmt::format("{},E={},H={},I={},{},{},{},{}", name_of(s.format), s.E, s.H, s.I, s.fnuz, s.pinned,
                     name_of(s.resident.value_or(ExpertsData::dense)), s.shape().interleaved());
}

// The reference's time and memory go by the distinct pairs of a token and an expert, so a large batch repeats
// its tokens.
int distinct_tokens(const LayerSpec& s) {
  constexpr int64_t kBudget = int64_t{1} << 29;
  constexpr int kOneOfEachSize = 11;
  if (s.resident && s.shape().expert_bytes() > (1 << 20)) return kDistinctModelTokens;
  const int64_t pair_cost = int64_t{s.H} * (s.I + 200);
  if (s.shape().routes() * pair_cost <= kBudget) return kDistinctTokens;
  return static_cast<int>(std::clamp<int64_t>(kBudget / (s.E * pair_cost), kOneOfEachSize, kDistinctTokens));
}

// The cases of one model differ only in their batches, so trials that live at the same time share these.
std::shared_ptr<const Tensors> resident_weights(const LayerSpec& spec, ExpertsData data, uint64_t run_seed) {
  static WeakCache<std::pair<uint64_t, std::string>, const Tensors> live;
  const std::string key = weights_key(spec);
  return live.find_or_make({run_seed, key}, [&] {
    Tensors drawn = draw_gate_up(spec.shape(), data, derive_seed(run_seed, "gate_up," + key));
    std::ranges::copy(draw_down(spec.shape(), data, derive_seed(run_seed, "down," + key)),
                      std::back_inserter(drawn));
    return std::make_shared<const Tensors>(std::move(drawn));
  });
}

class LayerTrial final : public Trial {
 public:
  LayerTrial(const LayerSpec& spec, uint64_t run_seed, const std::string& parameters)
      : m_spec(spec), m_shape(spec.shape()), m_random(derive_seed(run_seed, parameters)) {
    using enum ExpertsData;
    if (spec.pool > 0) m_shape.tokens = spec.pool;
    m_order = draw_pool_order(spec.T, m_shape.tokens, m_random);
    if (spec.resident) {
      m_resident = resident_weights(spec, *spec.resident, run_seed);
      fixed = *m_resident;
      // With more calls, there are enough routings to turn a cache over.
      for (int set = 0; set < (spec.calls > 0 ? 7 : 2); ++set) add_set(*spec.resident);
    } else if (spec.calls > 0) {
      // Each input also changes alone, which catches whatever is cached on the others.
      for (const ExpertsData data : {gate_up, exact}) {
        add_set(data);
        for (size_t input = 0; input < m_last.size(); ++input) add_set(data, input);
      }
      add_set(down);
    } else {
      for (const ExpertsData data : {dense, gate_up, down, exact}) add_set(data);
    }
  }

  std::optional<std::string> judge(size_t set, const Tensors& outputs,
                                   reference::Rounding rounding) override {
    const auto problem = compare(set, outputs, rounding, nullptr);
    return problem ? std::optional(fmt::format("{} ({} data)", *problem, name_of(m_sets[set].data)))
                   : std::nullopt;
  }

  void expect(reference::Rounding rounding) override {
    for (size_t set = 0; set < input_sets.size(); ++set) allowed(set, rounding);
  }

  ErrorMap locate(size_t set, const Tensors& outputs, reference::Rounding rounding) override {
    std::vector<bool> wrong;
    compare(set, outputs, rounding, &wrong);
    return draw_errors({"y", "token", "hidden unit", 0, static_cast<size_t>(m_shape.hidden)}, wrong);
  }

  std::vector<NamedTensor> right_answer(size_t set, reference::Rounding rounding) override {
    const std::vector<reference::Allowed>& of_pool = allowed(set, rounding);
    const size_t hidden = m_spec.H;
    std::vector<reference::Allowed> bounds(m_spec.T * hidden, {NAN, NAN});
    for (size_t token = 0; token < static_cast<size_t>(m_spec.T); ++token) {
      const int row = m_sets[set].rows.empty() ? static_cast<int>(token) : m_sets[set].rows[token];
      if (row != reference::kAnyOutput) std::copy_n(&of_pool[row * hidden], hidden, &bounds[token * hidden]);
    }
    return {named_tensor("0.y", DType::float32, {m_spec.T, m_spec.H, 2}, bounds)};
  }

 private:
  struct Set {
    ExpertsData data;
    Tensors pool;           // What the reference is given.
    std::vector<int> rows;  // For each token of the batch, its row of the reference.
  };

  std::optional<std::string> compare(size_t set, const Tensors& outputs, reference::Rounding rounding,
                                     std::vector<bool>* wrong) {
    return reference::judge_experts(m_spec.shape(), allowed(set, rounding), outputs[0].as<uint16_t>(), wrong,
                                    m_sets[set].rows);
  }

  Buffer draw_weights(ExpertsData data, uint64_t seed) {
    Buffer weights = draw_route_weights(m_shape, data, seed);
    if (m_spec.values == RowValues::signed_weights) sign_and_enlarge(weights.as<float>(), m_spec.k, m_random);
    return weights;
  }

  // In the order of the signature.
  Tensors draw(size_t input, ExpertsData data) {
    const uint64_t seed = m_random.next();
    switch (input) {
      case 0:
        return {draw_tokens(m_shape, data, distinct_tokens(m_spec), seed)};
      case 1:
        return {draw_weights(data, seed)};
      case 2:
        return {draw_routes(m_shape, m_spec.ids, seed)};
      case 3:
        return m_spec.resident ? Tensors{} : draw_gate_up(m_shape, data, seed);
      default:
        return m_spec.resident ? Tensors{} : draw_down(m_shape, data, seed, m_spec.spread);
    }
  }

  void add_set(ExpertsData data, std::optional<size_t> only_input = std::nullopt) {
    Set& set = m_sets.emplace_back(Set{.data = data, .rows = m_order});
    for (size_t input = 0; input < m_last.size(); ++input) {
      if (only_input.value_or(input) == input) m_last.at(input) = draw(input, data);
      set.pool.insert(set.pool.end(), m_last.at(input).begin(), m_last.at(input).end());
    }
    input_sets.push_back(batch_of(set));
  }

  // The inputs that an implementation is given. Rows that are made non-finite are marked in `set`.
  Tensors batch_of(Set& set) {
    Tensors batch = set.pool;
    const bool nonfinite = m_spec.values == RowValues::nonfinite;
    if (m_spec.pool == 0 && !nonfinite) return batch;
    const size_t hidden = m_spec.H;
    const size_t top_k = m_spec.k;
    batch[0] = repeat_rows(batch[0], hidden * sizeof(uint16_t), m_order);
    batch[1] = repeat_rows(batch[1], top_k * sizeof(float), m_order);
    batch[2] = repeat_rows(batch[2], top_k * sizeof(int32_t), m_order);
    if (!nonfinite) return batch;
    for (const int token : draw_nonfinite_tokens(m_spec.T, input_sets.size(), m_random)) {
      make_nonfinite(batch[0].as<uint16_t>().subspan(token * hidden, hidden), m_random);
      // A router may or may not clean such a row's weights.
      if (m_random.below(2) == 0)
        make_nonfinite(batch[1].as<float>().subspan(token * top_k, top_k), m_random);
      set.rows[token] = reference::kAnyOutput;
    }
    return batch;
  }

  const std::vector<reference::Allowed>& allowed(size_t set, reference::Rounding rounding) {
    // A liberty that cannot apply must not cost a second reference.
    if (m_shape.activation != Activation::gelu_tanh) rounding.approximate_tanh = false;
    const std::lock_guard lock(m_mutex);
    const auto key = std::pair(set, rounding);
    if (!m_allowed.contains(key)) {
      const Tensors& in = m_sets[set].pool;
      std::span<const Buffer> matrices =
          m_spec.resident ? std::span(std::as_const(fixed)) : std::span(in).subspan(3);
      const ExpertsBuffers inputs{.x = in[0].as<uint16_t>().data(),
                                  .gate_up = take_matrix(m_shape.gate_up(), matrices),
                                  .down = take_matrix(m_shape.down(), matrices),
                                  .weights = in[1].as<float>().data(),
                                  .ids = in[2].as<int32_t>().data()};
      m_allowed.emplace(key, reference::allowed_outputs(m_shape, inputs, rounding));
    }
    return m_allowed.at(key);
  }

  LayerSpec m_spec;
  ExpertsShape m_shape;  // Of the pool.
  Random m_random;
  std::shared_ptr<const Tensors> m_resident;
  std::vector<int> m_order;
  std::array<Tensors, 5> m_last;  // x, weights, ids, gate_up and down.
  std::vector<Set> m_sets;
  std::mutex m_mutex;
  std::map<std::pair<size_t, reference::Rounding>, std::vector<reference::Allowed>> m_allowed;
};

}  // namespace

ExpertsShape LayerSpec::shape() const {
  return {.tokens = T,
          .top_k = k,
          .experts = E,
          .hidden = H,
          .intermediate = I,
          .activation = act,
          .limit = limit,
          .weight_on_input = weight_on_input,
          .format = format,
          .drops_routes = drops_routes(ids),
          .fnuz = fnuz};
}

Case layer_case(const std::string& op, const LayerSpec& s, Level level, Reach reach) {
  Signature signature{.inputs = {{"x", DType::bfloat16, {s.T, s.H}},
                                 {"weights", DType::float32, {s.T, s.k}},
                                 {"ids", DType::int32, {s.T, s.k}}},
                      .outputs = {{"y", DType::bfloat16, {s.T, s.H}}},
                      .fixed_key = s.resident ? weights_key(s) : ""};
  const auto weights = std::back_inserter(s.resident ? signature.fixed : signature.inputs);
  std::ranges::copy(matrix_specs("gate_up", s.shape().gate_up(), s.E, s.pinned), weights);
  std::ranges::copy(matrix_specs("down", s.shape().down(), s.E, s.pinned), weights);
  return {.op = op,
          .parameters = print_layer(s),
          .level = level,
          .reach = reach,
          .calls = s.calls,
          .fresh_processes = s.fresh,
          .shape = s.shape(),
          .signature = signature,
          .prepare = [s](uint64_t seed, const std::string& name) {
            return std::make_unique<LayerTrial>(s, seed, name);
          }};
}

LayerSpec in_format(LayerSpec spec, Format format) {
  spec.format = format;
  for (int* size : {&spec.H, &spec.I}) *size = ceil_div(*size, size_multiple(format)) * size_multiple(format);
  if (usual_activation(format) != Activation::silu) spec.act = usual_activation(format);
  if (usual_activation(format) == Activation::silu_clamp) spec.limit = 10;
  return spec;
}

LayerSpec model_layer(const ExpertsShape& full, int experts, int tokens, bool on_cpu) {
  return {.E = experts,
          .T = tokens,
          .k = full.top_k,
          .H = full.hidden,
          .I = full.intermediate,
          .act = full.activation,
          .limit = full.limit,
          .weight_on_input = full.weight_on_input,
          .resident = ExpertsData::dense,
          .format = full.format,
          .pinned = on_cpu};
}

void add_model_cases(const std::string& op, const Model& model, bool on_cpu, std::vector<Case>& all) {
  const ExpertsShape& full = model.experts;
  const int64_t expert_weights = int64_t{3} * full.hidden * full.intermediate;
  const auto add = [&](int experts, int tokens, Level level) -> Case& {
    const LayerSpec spec = model_layer(full, experts, tokens, on_cpu);
    Case& test = all.emplace_back(layer_case(op, spec, level, Reach::gpu));
    test.models = {model.name};
    test.too_slow_to_emulate =
        expert_weights * std::min(spec.shape().routes(), experts) * ceil_div(tokens, 4) >
        kMostEmulatedWeights;
    return test;
  };
  const auto reduced = static_cast<int>(
      std::min<int64_t>(std::max<int64_t>(kModelWeights / expert_weights, full.top_k + 1), full.experts));
  add(reduced, 1, Level::standard);
  if (!on_cpu) add(reduced, 80, Level::standard);
  add(full.experts, on_cpu ? 2 : 16, Level::deep).with_its_model = true;
  if (!on_cpu) add(full.experts, 1024, Level::deep);
}

LayerSpec past_32_bits(Format format) {
  const int experts = MatrixShape{format, false, 128, 128}.data_bytes() >= int64_t{128} * 128 ? 516 : 1028;
  return in_format({.E = experts,
                    .T = 2,
                    .k = 2,
                    .H = 2048,
                    .I = 1024,
                    .ids = Routing::same,
                    .resident = ExpertsData::dense},
                   format);
}

reference::Rounding own_rounding(const Json& shape) {
  const OwnFormat& own = own_format(shape.at("format"));
  using enum reference::Quantizer;
  // Left open for bf16, whose reference is then shared with engines.
  if (!own.packed) return {};
  return {.projections = reference::Point::kept,
          .activations = reference::Point::rounded,
          .quantizer = own.inputs == InputType::int8
                           ? int8_32
                           : (own.inputs == InputType::fp8 ? fp8_power_of_two : none)};
}

ExpertsBuffers layer_buffers(const Addresses& at) {
  const auto matrix = [&](const std::string& name) {
    return Matrix{at.get<uint8_t>(name), at.get<uint8_t>(name + "_scales"),
                  at.get<uint16_t>(name + "_terms")};
  };
  return {at.get<uint16_t>("x"),    matrix("gate_up"),      matrix("down"),
          at.get<float>("weights"), at.get<int32_t>("ids"), at.get<uint16_t>("y")};
}

ExecutorConfig executor_config(const BindContext& context, Isa isa) {
  const auto [handshake, reason] = context.selected_handshake();
  if (handshake == HandshakeKind::eager && context.mode == Mode::replay)
    throw Refusal(Status::skip,
                  "the selected handshake is eager" + (reason.empty() ? "" : ", after " + reason));
  const auto shape = context.shape.get<ExpertsShape>();
  const ExpertsBuffers buffers = layer_buffers(context.addresses);
  // The case's own deadline comes first: a real model's layer may be slow on a busy host.
  return {.shape = shape,
          .layers = {{buffers.gate_up, buffers.down}},
          .batch_sizes = {shape.tokens},
          .handshake = handshake,
          .isa = isa,
          .threads = context.shape.value("threads", 8),
          .deadline = std::chrono::minutes(10)};
}

void require_capture(Executor& executor) {
  if (const auto problem = executor.enable_capture())
    throw Refusal(Status::fail, "the capture probe failed: " + *problem);
}

}  // namespace fmoe
