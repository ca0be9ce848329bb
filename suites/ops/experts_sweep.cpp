#include "suites/ops/experts_sweep.hpp"

#include "kernels/formats.hpp"
#include "suites/ops/layer_case.hpp"
#include "suites/ops/packed_data.hpp"
#include "suites/sweep.hpp"

namespace fmoe {
namespace {

// A prime, so that no tile holds the same tokens as the next.
constexpr int kSweepPool = 127;
constexpr std::array kSweptValues = {RowValues::usual, RowValues::signed_weights, RowValues::nonfinite};

LayerSpec swept_layer(const SweepPoint& p) {
  return {.E = p[0],
          .T = p[1],
          .k = p[2],
          .H = p[3],
          .I = p[4],
          .ids = p[6] == 0 ? Routing::uniform : Routing::skewed,
          .values = kSweptValues.at(p[5]),
          .pool = p[1] > kSweepPool ? kSweepPool : 0};
}

std::vector<LayerSpec> layer_pairs() {
  const Axis hidden = {{8, 24, 40}, {72, 136, 200}, {520, 1032}};
  const Axis intermediate = {{8, 24}, {40, 72}, {136, 264}};
  const auto cost = [](const SweepPoint& point) -> std::optional<double> {
    const LayerSpec s = swept_layer(point);
    const double products = 3.0 * s.T * s.k * s.H * s.I;
    const double weights = 3.0 * s.E * s.H * s.I;
    if (s.k > s.E || products > 0x1p26 || weights > 0x1p23) return std::nullopt;
    return products + 16 * weights;
  };
  std::vector<LayerSpec> specs;
  for (const SweepPoint& point : cover_pairs(
           {expert_axis(), token_axis(), top_k_axis(), hidden, intermediate, {{0}, {1}, {2}}, {{0}, {1}}},
           cost))
    specs.push_back(swept_layer(point));
  return specs;
}

// The widths of real models, beside their numbers of experts and routes. Both widths at once are beyond a
// sweep's budget, and are left to the presets' own cases.
std::vector<LayerSpec> wide_layer_pairs() {
  const Axis experts = {{8}, {64, 72}, {128, 160}, {256, 384}};
  const Axis hidden = {{16}, {264}, {1032, 2048}, {4104, 7168}};
  const Axis intermediate = {{8}, {512, 776}, {1544, 2880}};
  const auto layer = [](const SweepPoint& p) -> LayerSpec {
    return {.E = p[0], .T = p[1], .k = p[2], .H = p[3], .I = p[4], .resident = ExpertsData::dense};
  };
  const auto cost = [&](const SweepPoint& point) -> std::optional<double> {
    const LayerSpec s = layer(point);
    const double expert = 3.0 * s.H * s.I;
    if (s.k > s.E || expert * s.E > 0x1p25 || expert * s.T * s.k > 0x1p28) return std::nullopt;
    return expert * (s.T * s.k + 16.0 * s.E);
  };
  std::vector<LayerSpec> specs;
  for (const SweepPoint& point :
       cover_pairs({experts, {{1, 5}, {37, 67}}, {{2, 4}, {8, 10}}, hidden, intermediate}, cost))
    specs.push_back(layer(point));
  return specs;
}

// Engines compile for each H, I and k, so their cases keep to few of those.
void add_bf16_sweep(const std::function<void(const LayerSpec&, Reach, Audience)>& add) {
  using enum RowValues;
  using enum Audience;
  using enum Reach;
  for (const RowValues values : {signed_weights, nonfinite}) {
    add({.E = 4, .T = 6, .k = 2, .H = 64, .I = 64, .values = values}, everywhere, all);
    add({.E = 4, .T = 40, .k = 2, .H = 64, .I = 64, .values = values}, everywhere, all);
    add({.E = 5, .T = 13, .k = 3, .H = 67, .I = 35, .values = values}, everywhere, not_engines);
  }
  add({.E = 72, .T = 3, .k = 22, .H = 16, .I = 8}, everywhere, not_engines);
  add({.E = 24, .T = 19, .k = 22, .H = 16, .I = 8}, everywhere, not_engines);
  add({.E = 160, .T = 37, .k = 22, .H = 64, .I = 64}, not_emulated, all);
  add({.E = 72, .T = 2051, .k = 2, .H = 64, .I = 64, .values = nonfinite, .pool = kSweepPool}, not_emulated,
      all);
  add({.E = 6, .T = 16411, .k = 2, .H = 16, .I = 16, .pool = kSweepPool}, not_emulated, all);

  const auto add_native = [&](const LayerSpec& spec) { add(spec, not_emulated, not_engines); };
  for (const LayerSpec& spec : layer_pairs()) add_native(spec);
  for (const LayerSpec& spec : wide_layer_pairs()) add_native(spec);
  for (const ExpertCount& count : expert_counts())
    add_native({.E = count.experts, .T = count.tokens, .k = count.top_k, .H = 16, .I = 8});
  // The batches that servers split at, and both sides of a 16-bit count of tokens.
  for (const int tokens : {4096, 8192, 16384, 32771, 65536, 70001})
    add_native({.E = 12, .T = tokens, .k = 2, .H = 8, .I = 8, .pool = kSweepPool});
  // More than 2^24 outputs, and then as many activations.
  constexpr ExpertsData kExact = ExpertsData::exact;
  add_native({.E = 3, .T = 4099, .k = 1, .H = 4104, .I = 8, .resident = kExact, .pool = kSweepPool});
  add({.E = 9, .T = 2051, .k = 8, .H = 8, .I = 1032, .resident = kExact, .pool = kSweepPool}, gpu,
      not_engines);
}

// Routes are grouped by the code that bf16 checks. What a format adds is scales that rows might share.
void add_packed_sweep(int unit, const std::function<void(const LayerSpec&, Reach, Audience)>& add) {
  using enum RowValues;
  for (const RowValues values : {signed_weights, nonfinite}) {
    add({.E = 2, .T = 7, .k = 1, .H = unit, .I = unit, .values = values}, Reach::everywhere, Audience::all);
    add({.E = 8, .T = 400, .k = 2, .H = 256, .I = 256, .values = values, .pool = 23}, Reach::not_emulated,
        Audience::all);
  }
  add({.E = 72, .T = 3, .k = 22, .H = unit, .I = unit}, Reach::not_emulated, Audience::not_engines);
  add({.E = 6, .T = 8195, .k = 3, .H = unit, .I = unit, .pool = 23}, Reach::not_emulated,
      Audience::not_engines);
}

using AddAtLevel = std::function<void(Level, const LayerSpec&, Reach)>;

// On Hopper the FP4 formats have one kernel for up to 48 routes of an expert, whose instructions differ for
// up to 8 and up to 16, and one kernel for more.
void add_few_fp4_routes(Format format, const AddAtLevel& add) {
  using enum Routing;
  add(Level::quick, {.E = 1, .T = 51, .k = 1, .H = 256, .I = 128, .pool = 7}, Reach::not_emulated);
  add(Level::quick, {.E = 4, .T = 100, .k = 1, .H = 256, .I = 128, .ids = skewed, .pool = 7},
      Reach::not_emulated);
  add(Level::standard, {.E = 4, .T = 100, .k = 1, .H = 1024, .I = 512, .ids = skewed, .pool = 7}, Reach::gpu);
  const int unit = case_unit(format);
  add(Level::standard,
      {.E = 4,
       .T = 100,
       .k = 1,
       .H = unit,
       .I = unit,
       .ids = skewed,
       .spread = takes_spread(format) ? 70 : 0,
       .pool = 7},
      Reach::everywhere);
}

// On Hopper the formats that quantise their inputs have kernels for batches with no more routes than experts.
void add_sparse_batches(Format format, const AddAtLevel& add) {
  using enum Routing;
  const int unit = case_unit(format);
  const bool spreads = takes_spread(format);
  add(Level::quick, {.E = 10, .T = 5, .k = 2, .H = 384, .I = 128, .ids = same}, Reach::not_emulated);
  add(Level::standard, {.E = 9, .T = 3, .k = 3, .H = 384 + unit, .I = unit, .ids = dropped},
      Reach::everywhere);
  add(Level::standard,
      {.E = 6,
       .T = 6,
       .k = 1,
       .H = unit,
       .I = 256 + unit,
       .ids = skewed,
       .weight_on_input = !spreads,
       .spread = spreads ? 70 : 0},
      Reach::everywhere);
  add(Level::standard,
      {.E = 8, .T = 7, .k = 1, .H = unit, .I = unit, .ids = skewed, .values = RowValues::nonfinite},
      Reach::not_emulated);
  // The most routes that they take, and the longest rows.
  add(Level::standard, {.E = 256, .T = 32, .k = 8, .H = unit, .I = unit, .ids = skewed}, Reach::gpu);
  add(Level::standard, {.E = 2, .T = 1, .k = 2, .H = 8192, .I = unit}, Reach::gpu);
  add(Level::standard, {.E = 2, .T = 1, .k = 2, .H = unit, .I = 8192}, Reach::gpu);
}

}  // namespace

void add_experts_sweep(const std::string& op, Format format, std::vector<Case>& all) {
  const auto add = [&](const LayerSpec& spec, Reach reach, Audience audience) {
    add_unless_listed(layer_case(op, in_format(spec, format), Level::standard, reach), reach, audience, all);
  };
  format == Format::bf16 ? add_bf16_sweep(add) : add_packed_sweep(case_unit(format), add);
  // Hopper's wide kernel has separate instructions for each number of tiles of routes. The last of these
  // leave one to three tiles over.
  for (int tokens = 27; tokens < 208; tokens += 16) {
    add({.E = 1, .T = tokens, .k = 1, .H = 256, .I = 128, .pool = 23}, Reach::gpu, Audience::not_engines);
  }
  // With few routes for each expert it runs only where it has tasks for two blocks on every multiprocessor.
  add({.E = 132, .T = 180, .k = 8, .H = 128, .I = 256, .pool = 3}, Reach::gpu, Audience::not_engines);

  const auto add_ours = [&](Level level, const LayerSpec& spec, Reach reach) {
    add_unless_listed(layer_case(op, in_format(spec, format), level, reach), reach, Audience::not_engines,
                      all);
  };
  if (format == Format::mxfp4 || format == Format::ds_fp4 || format == Format::nvfp4)
    add_few_fp4_routes(format, add_ours);
  if (const OwnFormat* own = find_own_format(format); own != nullptr && own->input_block > 0)
    add_sparse_batches(format, add_ours);
}

}  // namespace fmoe
