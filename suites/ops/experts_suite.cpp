#include "kernels/experts.hpp"
#include "kernels/formats.hpp"
#include "suites/ops/experts_sweep.hpp"
#include "suites/ops/layer_benchmarks.hpp"
#include "suites/ops/layer_parameters.hpp"
#include "suites/ops/packed_data.hpp"

namespace fmoe {
namespace {

std::vector<Case> bf16_cases() {
  using enum Activation;
  using enum Routing;
  std::vector<Case> all;
  const auto add = [&](Level level, std::initializer_list<LayerSpec> specs, Reach reach = Reach::everywhere) {
    for (const LayerSpec& spec : specs) all.push_back(layer_case("experts_bf16", spec, level, reach));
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
    const float limit = act == silu_clamp || act == silu_then_clamp ? 10 : 7;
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
                           {.E = 4, .T = 6, .k = 3, .H = 64, .I = 32, .ids = dropped},
                           {.E = 3, .T = 50, .k = 2, .H = 64, .I = 32, .ids = dropped},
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
          {.E = 3, .T = 5, .k = 2, .H = 67, .I = 35, .calls = kEnduranceCalls},
          {.E = 2, .T = 2, .k = 2, .H = 2880, .I = 24, .calls = kEnduranceCalls},
          {.E = 2, .T = 2, .k = 2, .H = 24, .I = 2880, .calls = kEnduranceCalls},
          {.E = 300, .T = 20, .k = 4, .H = 32, .I = 16, .calls = kEnduranceCalls},
          {.E = 2, .T = 70, .k = 2, .H = 7168, .I = 64},
          {.E = 2, .T = 70, .k = 2, .H = 64, .I = 14336},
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
  return all;
}

// Routes are grouped by the code that bf16 checks, so these look at the weights. Engines compile a kernel for
// each H and I, so there are few of those.
std::vector<Case> packed_cases(Format format) {
  using enum Routing;
  std::vector<Case> all;
  const auto add = [&](Level level, const LayerSpec& spec, Reach reach = Reach::everywhere) {
    all.push_back(layer_case("experts_" + name_of(format), in_format(spec, format), level, reach));
  };
  const int unit = case_unit(format);
  // Where the format allows it, neither is a multiple of what a wave loads at once.
  const int wide = unit == 128 ? 256 : 128 + unit;
  const int narrow = unit == 128 ? 128 : 32 + unit;
  add(Level::quick,
      {.E = 3, .T = 2, .k = 2, .H = 256, .I = unit == 128 ? 256 : std::max(unit, 64), .fresh = true});
  add(Level::quick, {.E = 1, .T = 25, .k = 1, .H = wide, .I = narrow});
  // Past 32 routes, Hopper's wide kernels take other instructions.
  add(Level::quick, {.E = 1, .T = 35, .k = 1, .H = wide, .I = narrow, .pool = 7}, Reach::not_emulated);
  add(Level::standard, {.E = 1, .T = 18, .k = 1, .H = wide, .I = narrow});
  add(Level::standard, {.E = 40, .T = 18, .k = 1, .H = unit, .I = unit, .ids = same});
  add(Level::standard, {.E = 2, .T = 129, .k = 1, .H = unit, .I = unit, .ids = same});
  add(Level::standard, {.E = 12, .T = 2, .k = 10, .H = wide, .I = narrow, .ids = skewed});
  add(Level::standard, {.E = 6, .T = 12, .k = 6, .H = unit, .I = unit});
  add(Level::standard, {.E = 2, .T = 67, .k = 1, .H = unit, .I = unit, .ids = same});
  add(Level::standard, {.E = 3, .T = 4, .k = 3, .H = unit, .I = unit, .ids = dropped});
  add(Level::standard, {.E = 2, .T = 0, .k = 2, .H = unit, .I = unit});
  add(Level::standard, {.E = 1, .T = 3, .k = 1, .H = 1024 + unit, .I = unit});
  add(Level::standard, {.E = 1, .T = 3, .k = 1, .H = unit, .I = 1024 + unit});
  add(Level::standard, {.E = 2, .T = 140, .k = 1, .H = 1024 + unit, .I = 512 + unit}, Reach::gpu);
  add(Level::standard, {.E = 2, .T = 1, .k = 1, .H = unit, .I = unit, .calls = kEnduranceCalls});
  add(Level::standard, {.E = 4, .T = 3, .k = 2, .H = 256, .I = 256, .calls = kEnduranceCalls},
      Reach::not_emulated);
  // Past the 768 routes at which FreeToken's DS-FP4 changes kernel.
  add(Level::standard, {.E = 8, .T = 400, .k = 2, .H = 256, .I = 256, .ids = skewed}, Reach::not_emulated);
  if (takes_spread(format)) {
    add(Level::standard, {.E = 5, .T = 8, .k = 1, .H = wide, .I = narrow, .spread = 70});
    add(Level::standard, {.E = 1, .T = 25, .k = 1, .H = wide, .I = narrow, .spread = 70});
  } else {
    add(Level::standard, {.E = 2, .T = 4, .k = 2, .H = wide, .I = narrow, .act = Activation::gelu_tanh});
    add(Level::standard, {.E = 2, .T = 4, .k = 2, .H = wide, .I = narrow, .weight_on_input = true});
  }
  if (const FormatArray* scales = format->find(ArrayRole::scales); scales != nullptr && scales->ragged) {
    // Each dimension ends in a block that is partly empty.
    add(Level::standard, {.E = 2, .T = 5, .k = 2, .H = 2 * unit + 24, .I = unit + 40});
  }
  if (takes_fnuz(format)) {
    add(Level::quick, {.E = 2, .T = 2, .k = 1, .H = 128, .I = 128, .fnuz = true});
    // Its wide prefill takes few routes at once and many in halves, over several pieces of each width.
    add(Level::quick, {.E = 1, .T = 66, .k = 1, .H = 384, .I = 256}, Reach::not_emulated);
    add(Level::standard, {.E = 1, .T = 34, .k = 1, .H = 384, .I = 256, .weight_on_input = true});
    for (const int tokens : {32, 33})
      add(Level::standard, {.E = 1, .T = tokens, .k = 1, .H = 384, .I = 256}, Reach::not_emulated);
    for (const int tokens : {18, 25})
      add(Level::standard, {.E = 1, .T = tokens, .k = 1, .H = wide, .I = narrow, .fnuz = true});
  }
  return all;
}

// The model, if its experts are in that format, or would be converted to it for our kernels.
std::optional<Model> as_stored_in(Format format, const Model& model) {
  if (find_own_format(format) != nullptr)
    return model.format_name() == name_of(format) ? std::optional(model) : std::nullopt;
  const int unit = size_multiple(format);
  if (model.layer.storage.format != format || !model.shapes_are_exact || model.experts.hidden % unit != 0 ||
      model.experts.intermediate % unit != 0)
    return std::nullopt;
  Model stored = model;
  stored.experts.format = format;
  return stored;
}

std::vector<Case> cases(Format format, const std::vector<Model>& models) {
  const std::string op = "experts_" + name_of(format);
  std::vector<Case> all = format == Format::bf16 ? bf16_cases() : packed_cases(format);
  const auto batch_of = [&](int tokens) {
    const int size = std::max(32, case_unit(format));
    return layer_case(op, in_format({.E = 4, .T = tokens, .k = 2, .H = size, .I = size}, format),
                      Level::standard, Reach::gpu);
  };
  add_batch_sizes(format == Format::bf16 ? 128 : 48, batch_of, all);
  add_experts_sweep(op, format, all);
  for (const Model& model : models) {
    if (const auto stored = as_stored_in(format, model)) add_model_cases(op, *stored, false, all);
  }
  all.push_back(layer_case(op, past_32_bits(format), Level::deep, Reach::gpu));
  return all;
}

bool plugin_takes(const Json& json) {
  const auto shape = json.get<ExpertsShape>();
  return shape.activation == Activation::silu && !shape.weight_on_input && !shape.drops_routes;
}

int call_plugin(void* function, const Json& json, const Addresses& addresses, void* stream) {
  using Entry = int(const uint16_t*, const uint16_t*, const uint16_t*, const float*, const int32_t*, int32_t,
                    int32_t, int32_t, int32_t, int32_t, uint16_t*, void*);
  const auto shape = json.get<ExpertsShape>();
  const ExpertsBuffers b = layer_buffers(addresses);
  return reinterpret_cast<Entry*>(function)(
      b.x, addresses.get<uint16_t>("gate_up"), addresses.get<uint16_t>("down"), b.weights, b.ids,
      shape.tokens, shape.top_k, shape.experts, shape.hidden, shape.intermediate, b.y, stream);
}

}  // namespace

Suite experts_suite(Format format) {
  const std::string op = "experts_" + name_of(format);
  Suite suite{.op = op,
              .description = "The whole expert layer on the device, with " + name_of(format) +
                             " weights. Each output has its own interval, derived from the arithmetic.",
              .cases = [format](const std::vector<Model>& models) { return cases(format, models); },
              .parse = std::bind_front(parse_layer_case, op, format, false),
              .plugin_symbol = format == Format::bf16 ? "fmoe_plugin_experts_bf16" : nullptr,
              .plugin_takes = plugin_takes,
              .call_plugin = call_plugin};
  if (find_own_format(format) != nullptr) {
    suite.paths = {own_path(op, kExpertsTuned, layer_buffers, own_rounding),
                   own_path(op, kExpertsPortable, layer_buffers, own_rounding)};
    suite.benchmarks = std::bind_front(experts_benchmarks, format);
  }
  return suite;
}

}  // namespace fmoe
