#include <cmath>

#include <fmt/format.h>

#include "core/hash.hpp"
#include "core/random.hpp"
#include "reference/bf16.hpp"
#include "reference/experts.hpp"
#include "suites/ops/handshake_binding.hpp"
#include "suites/ops/layer_case.hpp"
#include "suites/ops/packed_data.hpp"

namespace fmoe {
namespace {

// The layers are tiny and their arithmetic exact: only the timing is on trial.
constexpr ExpertsShape kBlockLayer{.top_k = 2, .experts = 4, .hidden = 32, .intermediate = 16};
constexpr int kSets = 3;

// All the blocks as one layer.
ExpertsShape whole_layer(const HandshakeLayout& layout) {
  ExpertsShape shape = kBlockLayer;
  shape.tokens = layout.blocks() * layout.block_tokens();
  shape.experts *= layout.blocks();
  return shape;
}

class HandshakeTrial final : public Trial {
 public:
  HandshakeTrial(HandshakeLayout layout, uint64_t seed) : m_layout(std::move(layout)) {
    constexpr ExpertsData kData = ExpertsData::exact;
    const ExpertsShape whole = whole_layer(m_layout);
    ExpertsShape routed = whole;
    routed.experts = kBlockLayer.experts;
    Random random(seed);
    fixed = {draw_gate_up(whole, kData, random.next()).front(),
             draw_down(whole, kData, random.next()).front()};
    for (int set = 0; set < kSets; ++set) {
      const Tensors& in =
          input_sets.emplace_back(Tensors{draw_tokens(whole, kData, whole.tokens, random.next()),
                                          draw_route_weights(whole, kData, random.next()),
                                          draw_routes(routed, Routing::uniform, random.next())});
      std::vector<int32_t> ids;
      for (const int32_t id : in[2].as<int32_t>()) {
        ids.push_back(id + static_cast<int>(ids.size()) / whole.top_k / m_layout.block_tokens() *
                               kBlockLayer.experts);
      }
      const ExpertsBuffers inputs{in[0].as<uint16_t>().data(),
                                  {fixed[0].as<uint8_t>().data()},
                                  {fixed[1].as<uint8_t>().data()},
                                  in[1].as<float>().data(),
                                  ids.data()};
      m_allowed.push_back(reference::allowed_outputs(whole, inputs, {}));
    }
  }

  std::optional<std::string> judge(size_t set, const Tensors& outputs, reference::Rounding) override {
    size_t first = 0;
    for (int block = 0; block < m_layout.blocks(); ++block) {
      for (const int size : m_layout.sizes) {
        const auto y =
            outputs[0].as<uint16_t>().subspan(first, static_cast<size_t>(size) * kBlockLayer.hidden);
        const auto problem =
            m_layout.stress == Stress::hung_cpu && block > 0
                ? judge_poison(y)
                : reference::judge_experts({.tokens = size, .hidden = kBlockLayer.hidden},
                                           std::span(m_allowed[set]).subspan(first, y.size()), y);
        if (problem)
          return fmt::format("batch size {}, layer {}, executor {}: {}", size, block % m_layout.layers,
                             block / m_layout.layers, *problem);
        first += y.size();
      }
    }
    return std::nullopt;
  }

 private:
  static std::optional<std::string> judge_poison(std::span<const uint16_t> y) {
    if (std::ranges::all_of(y, [](uint16_t bits) { return std::isnan(reference::decode_bf16(bits)); }))
      return std::nullopt;
    return "the CPU worker hung, and yet the output holds numbers";
  }

  HandshakeLayout m_layout;
  std::vector<std::vector<reference::Allowed>> m_allowed;
};

struct HandshakeSpec {
  int executors = 1;
  int layers = 2;
  int sizes = 2;  // How many.
  int step = 1;   // Between them, starting from one.
  Stress stress = Stress::none;
  int calls = 0;
  bool fresh = false;
  bool soak = false;
};

Case handshake_case(Level level, const HandshakeSpec& spec) {
  HandshakeLayout layout{spec.executors, spec.layers, {}, spec.stress, spec.soak};
  for (int i = 0; i < spec.sizes; ++i) layout.sizes.push_back(1 + i * spec.step);
  const ExpertsShape whole = whole_layer(layout);
  const std::string parameters =
      fmt::format("sizes={},largest={},layers={},executors={},stress={}", spec.sizes, layout.sizes.back(),
                  spec.layers, spec.executors, name_of(spec.stress)) +
      print_calls(spec.calls);
  Json shape = kBlockLayer;
  shape["tokens"] = layout.sizes.back();
  shape.update(layout);
  const auto rows = [&](const char* name, DType dtype, int width) {
    return TensorSpec{name, dtype, {whole.tokens, width}};
  };
  return {.op = "handshake",
          .parameters = parameters,
          .level = level,
          .calls = spec.calls,
          .fresh_processes = spec.fresh,
          .handshakes = layout.blocks() * spec.sizes,
          .shape = shape,
          .signature = {.fixed = {matrix_specs("gate_up", whole.gate_up(), whole.experts, true).front(),
                                  matrix_specs("down", whole.down(), whole.experts, true).front()},
                        .inputs = {rows("x", DType::bfloat16, whole.hidden),
                                   rows("weights", DType::float32, whole.top_k),
                                   rows("ids", DType::int32, whole.top_k)},
                        .outputs = {rows("y", DType::bfloat16, whole.hidden)},
                        .fixed_key = parameters},
          .prepare = [layout](uint64_t seed, const std::string& name) {
            return std::make_unique<HandshakeTrial>(layout, derive_seed(seed, name));
          }};
}

Case parse_handshake(const std::string& parameters) {
  const Parameters p(parameters, {"sizes", "largest", "layers", "executors", "stress", "calls"});
  HandshakeSpec spec{.executors = p.integer("executors", 1, 16),
                     .layers = p.integer("layers", 1, 256),
                     .sizes = p.integer("sizes", 1, 512),
                     .stress = p.choice<Stress>("stress"),
                     .calls = parse_calls(p)};
  const int largest = p.integer("largest", spec.sizes, 65536);
  spec.step = (largest - 1) / std::max(spec.sizes - 1, 1);
  p.require(largest == 1 + (spec.sizes - 1) * spec.step, "largest",
            "must be 1 plus a multiple of sizes - 1, since the sizes rise from 1 in equal steps");
  p.require(spec.stress != Stress::hung_cpu || (spec.executors == 1 && spec.sizes == 1 && spec.layers > 1),
            "stress", "needs executors=1, sizes=1 and at least two layers");
  Parameters::require_at_most("executors*layers*sizes*largest",
                              1.0 * spec.executors * spec.layers * spec.sizes * largest, 1 << 21);
  return handshake_case(Level::standard, spec);
}

std::vector<Case> handshake_cases(const std::vector<Model>&) {
  using enum Level;
  using enum Stress;
  return {
      handshake_case(quick, {.sizes = 19, .stress = slow_cpu, .fresh = true}),
      handshake_case(quick, {.stress = slow_gpu, .fresh = true}),
      handshake_case(quick, {.executors = 2, .layers = 3, .sizes = 5, .step = 8, .fresh = true}),
      handshake_case(quick, {.stress = orphaned}),
      handshake_case(standard, {.layers = 3, .sizes = 1, .stress = hung_cpu}),
      handshake_case(standard, {.executors = 2, .layers = 4, .sizes = 40}),
      handshake_case(standard, {.executors = 2, .sizes = 33, .stress = slow_cpu}),
      // The larger batch is past what a kernel copies.
      handshake_case(standard, {.layers = 1, .step = 1100}),
      handshake_case(standard, {.calls = kEnduranceCalls}),
      handshake_case(deep, {.layers = 61, .sizes = 21, .step = 8, .calls = 32}),
      handshake_case(deep, {.executors = 2, .sizes = 19, .stress = slow_gpu}),
  };
}

// One token goes out and comes back in each layer. Its routes name the expert past the last, so the CPU gets
// the step, finds nothing to compute, and answers with zeros. With ids of -1, FreeToken's GPU would not ask.
std::vector<Benchmark> round_trips(const std::optional<Model>& model) {
  constexpr int kLayers = 32;
  const int hidden = model ? model->experts.hidden : 4096;
  const ExpertsShape layer{.tokens = 1, .top_k = 2, .experts = 2, .hidden = hidden, .intermediate = 16};
  Json shape = layer;
  shape.update(HandshakeLayout{1, kLayers, {1}, Stress::none, false});
  const Signature signature{
      .fixed = {matrix_specs("gate_up", layer.gate_up(), kLayers * layer.experts, true).front(),
                matrix_specs("down", layer.down(), kLayers * layer.experts, true).front()},
      .inputs = {{"x", DType::bfloat16, {kLayers, hidden}},
                 {"weights", DType::float32, {kLayers, layer.top_k}},
                 {"ids", DType::int32, {kLayers, layer.top_k}}},
      .outputs = {{"y", DType::bfloat16, {kLayers, hidden}}},
      .fixed_key = "round trip"};
  return {{.test = {.op = "handshake",
                    .parameters = fmt::format("T=1,H={},layers={}", hidden, kLayers),
                    .handshakes = kLayers,
                    .shape = shape,
                    .signature = signature},
           .tokens = 1,
           .routings = {Buffer::of(std::vector<int32_t>(size_t{kLayers} * layer.top_k, layer.experts))},
           .memory = Memory::link,
           .bytes = 2.0 * sizeof(uint16_t) * hidden,
           .draw_fixed = [layer] { return draw_dense_layer(layer); }}};
}

OwnPath handshake_path(HandshakeKind kind, const char* description) {
  return {{.op = "handshake",
           .name = name_of(kind),
           .description = description,
           .only_if_forced = kind == HandshakeKind::spin_kernel,
           .needs_replay = kind != HandshakeKind::eager},
          [kind](const BindContext& context) { return bind_handshake(context, kind); }};
}

}  // namespace

Suite handshake_suite() {
  using enum HandshakeKind;
  return {
      .op = "handshake",
      .description =
          "How a stream waits for the CPU's experts. Each batch size has a graph over every layer; they are "
          "replayed in shuffled order, with new inputs and routes, while one side is held back.",
      .cases = handshake_cases,
      .parse = parse_handshake,
      .paths = {handshake_path(stream_memops, "captured 64-bit stream writes and waits on pinned memory"),
                handshake_path(graph_nodes,
                               "the same writes and waits, added to the graph as explicit nodes"),
                handshake_path(host_callback, "one host function wakes the CPU, and another waits for it"),
                handshake_path(eager, "the host synchronises the stream; nothing is captured"),
                handshake_path(spin_kernel,
                               "a kernel spins on the answer, for a bounded time; used only when forced")},
      .has_device_code = false,
      .benchmarks = round_trips};
}

std::vector<Case> handshake_soak_cases() {
  return {handshake_case(Level::quick, {.sizes = 1, .stress = Stress::slow_gpu, .soak = true}),
          handshake_case(Level::quick, {.stress = Stress::slow_cpu, .soak = true}),
          handshake_case(Level::quick, {.executors = 2, .layers = 4, .sizes = 19, .calls = 12, .soak = true}),
          handshake_case(Level::quick, {.layers = 24, .sizes = 5, .step = 7, .calls = 12, .soak = true})};
}

}  // namespace fmoe
