#include "suites/ops/layer_parameters.hpp"

#include <fmt/format.h>

#include "suites/ops/packed_data.hpp"

namespace fmoe {
namespace {

constexpr int kMostLayerTopK = 32;
constexpr int kMostLayerWidth = 1 << 20;
constexpr int kMostSpread = 70;
// Weights past this are drawn once, as a model's are, and not anew for each call.
constexpr int64_t kMostRedrawnBytes = int64_t{64} << 20;

void require_format_takes(const LayerSpec& s, const Parameters& p) {
  const std::string format = name_of(s.format);
  const int multiple = size_multiple(s.format);
  const std::string whole_blocks = fmt::format("must be a multiple of {} for {}", multiple, format);
  p.require(s.H % multiple == 0, "H", whole_blocks);
  p.require(s.I % multiple == 0, "I", whole_blocks);
  const std::string not_taken = "is not for " + format;
  p.require(takes_interleaving(s.format, s.shape().interleaved()), "act",
            not_taken + ": mxfp4 takes only gpt_oss_swiglu, which no other packed format takes");
  p.require(!s.weight_on_input || takes_weight_on_input(s.format), "weight", not_taken);
  p.require(s.spread == 0 || takes_spread(s.format), "spread", not_taken);
  p.require(!s.fnuz || takes_fnuz(s.format), "fp8", not_taken);
}

void require_layer_fits(const LayerSpec& s) {
  Parameters::require_at_most("T*H", 1.0 * s.T * s.H, 1 << 27);
  Parameters::require_at_most("T*k*max(H,I,64)", 1.0 * s.T * s.k * std::max({s.H, s.I, 64}), 1 << 30);
  Parameters::require_at_most("H*I", 1.0 * s.H * s.I, 1 << 29);
  Parameters::require_at_most("E*H*I", 1.0 * s.E * s.H * s.I, int64_t{1} << 34);
}

}  // namespace

std::string print_layer(const LayerSpec& s) {
  std::string text = fmt::format("E={},T={},k={},H={},I={},act={},ids={}", s.E, s.T, s.k, s.H, s.I,
                                 name_of(s.act), name_of(s.ids));
  if (is_clamped(s.act)) text += fmt::format(",limit={}", s.limit);
  if (s.weight_on_input) text += ",weight=input";
  if (s.fnuz) text += ",fp8=fnuz";
  if (s.spread > 0) text += fmt::format(",spread={}", s.spread);
  if (s.values != RowValues::usual) text += ",values=" + name_of(s.values);
  if (s.pool > 0) text += fmt::format(",pool={}", s.pool);
  return text + print_calls(s.calls);
}

std::vector<std::string> layer_parameter_names() {
  return {"E",     "T",      "k",   "H",      "I",      "act",  "ids",
          "limit", "weight", "fp8", "spread", "values", "pool", "calls"};
}

LayerSpec parse_layer(const Parameters& p, Format format, bool on_cpu) {
  LayerSpec s{.E = p.integer("E", 1, kMostCaseExperts),
              .T = p.integer("T", 0, kMostCaseTokens),
              .k = p.integer("k", 1, kMostLayerTopK),
              .H = p.integer("H", 1, kMostLayerWidth),
              .I = p.integer("I", 1, kMostLayerWidth),
              .act = p.choice<Activation>("act"),
              .ids = p.choice<Routing>("ids"),
              .weight_on_input = p.is_set("weight", "input"),
              .fnuz = p.is_set("fp8", "fnuz"),
              .spread = p.integer_or_zero("spread", 0, kMostSpread),
              .values = p.has("values") ? p.choice<RowValues>("values") : RowValues::usual,
              .pool = p.integer_or_zero("pool", 1, kMostCaseTokens),
              .calls = parse_calls(p),
              .format = format,
              .pinned = on_cpu};
  p.require(is_clamped(s.act) || !p.has("limit"), "limit", "is only for an activation that clamps");
  if (is_clamped(s.act)) s.limit = p.number("limit", 0.125F, 65536);
  p.require(s.k <= s.E || s.ids == Routing::repeated, "k", "must be at most E, unless ids=repeated");
  p.require(s.ids != Routing::invalid || on_cpu, "ids", "is only for the CPU's experts");
  p.require(s.pool <= s.T, "pool", "must be at most T");
  require_format_takes(s, p);
  require_layer_fits(s);
  if (s.E * s.shape().expert_bytes() > kMostRedrawnBytes && s.spread == 0) s.resident = ExpertsData::dense;
  return s;
}

Case parse_layer_case(const std::string& op, Format format, bool on_cpu, const std::string& parameters) {
  const LayerSpec spec = parse_layer(Parameters(parameters, layer_parameter_names()), format, on_cpu);
  return layer_case(op, spec, Level::standard, Reach::everywhere);
}

}  // namespace fmoe
