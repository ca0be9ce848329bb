#include "suites/hunt/episodes.hpp"

#include <fmt/format.h>

#include "kernels/formats.hpp"
#include "suites/hunt/sizes.hpp"
#include "suites/ops/align_case.hpp"
#include "suites/ops/handshake_binding.hpp"
#include "suites/ops/layer_parameters.hpp"
#include "suites/ops/lora_data.hpp"
#include "suites/ops/packed_data.hpp"

namespace fmoe {
namespace {

constexpr int kMostHuntedTokens = 140'000;
// A prime, so that no tile holds the same tokens as the next.
constexpr int kHuntedPool = 127;

// Costs are rough nanoseconds. They need only keep a case far below its time limit.
struct PaceCosts {
  double each_step;  // Of the implementation: one multiplication, or one comparison.
  double dearest_case;
  int octaves;  // From that down to the cheapest episodes.
};

PaceCosts costs_at(Pace pace) {
  constexpr std::array<PaceCosts, 4> kCosts = {
      {{20'000, 4e9, 3}, {300, 2e9, 6}, {8, 5e8, 9}, {0.02, 2e9, 9}}};
  return kCosts.at(static_cast<size_t>(pace));
}

class EpisodeDrawer {
 public:
  EpisodeDrawer(const PaceCosts& costs, Random& random) : m_random(random), m_each_step(costs.each_step) {
    // Most episodes are cheap, so that there are many.
    const int halvings = random.below(costs.octaves);
    m_budget = costs.dearest_case / (1 << std::max(halvings, random.below(costs.octaves)));
  }

  std::vector<std::string> alignments() {
    AlignSpec s{};
    const auto is_affordable = [&] {
      const double routes = 1.0 * s.T * s.k;
      const double capacity = routes + std::min<double>(routes, s.E + 1) * s.B;
      return affords(150 * routes + 20 * capacity, routes * (8 + s.E / 64.0) + capacity + 16.0 * s.E);
    };
    draw_sizes(
        {{&s.E, most_experts()}, {&s.T, kMostHuntedTokens}, {&s.k, one_in(16) ? 1024 : 32}, {&s.B, 1024}},
        is_affordable, m_random);
    // Engines take no other blocks.
    if (one_in(2) && s.B <= 256) s.B = std::max(16, static_cast<int>(std::bit_ceil<unsigned>(s.B)));
    return batches(s.T, is_affordable, [&] {
      return fmt::format("E={},T={},k={},B={},ids={}", s.E, s.T, s.k, s.B, name_of(any<AlignIds>()));
    });
  }

  std::vector<std::string> routers() {
    using enum RouterKind;
    RouterShape s{.kind = any<RouterKind>()};
    const auto is_affordable = [&] {
      const double choices = 4 + std::min(s.top_k, s.experts);
      return affords(400.0 * s.tokens * (s.experts + 64), choices * s.tokens * (s.experts + 500));
    };
    draw_sizes(
        {{&s.experts, most_experts()}, {&s.tokens, kMostHuntedTokens}, {&s.top_k, one_in(16) ? 1024 : 32}},
        is_affordable, m_random);
    const bool grouped = s.kind == grouped_sigmoid || s.kind == grouped_max;
    std::string rest;
    if (grouped && s.experts >= 4 && !one_in(3)) {
      const int groups = draw_size(2, std::min(s.experts / 2, 64), m_random);
      s.groups = std::max(groups, 2);
      s.top_groups = m_random.between(1, s.groups);
      s.experts -= s.experts % s.groups;
      rest += fmt::format(",groups={}of{}", s.top_groups, s.groups);
    }
    s.top_k = std::min(s.top_k, s.experts / s.groups * s.top_groups);
    if (!is_softmax(s.kind) && one_in(2))
      rest += fmt::format(",scale={}", pick({0.125, 1.5, 2.5, 2.827, 16.0}));
    if ((grouped || s.kind == softmax) && one_in(3)) rest += ",renormalize=no";
    if (one_in(5)) rest += ",padded=yes";
    if (s.kind == deepseek_v4_hash && one_in(2))
      rest += fmt::format(",vocabulary={}", pick({1, 2, 255, 257}));
    return batches(s.tokens, is_affordable, [&] {
      return fmt::format("kind={},E={},T={},k={}{}{}", name_of(s.kind), s.experts, s.tokens, s.top_k, rest,
                         one_in(4) ? ",values=nonfinite" : "");
    });
  }

  std::vector<std::string> experts(Format format, bool on_cpu) {
    using enum Routing;
    LayerSpec s = draw_layer(format);
    if (takes_spread(format) && one_in(6)) s.spread = m_random.between(1, 70);
    return layer_batches(s, [&](const LayerSpec& batch) { return print_layer(batch); },
                         {uniform, uniform, skewed, same, repeated, dropped, on_cpu ? invalid : skewed});
  }

  std::vector<std::string> hybrids() {
    using enum Routing;
    // Each case makes seven calls or more, and the processor's share runs as plain C++.
    m_budget /= 4;
    const std::vector<Format> formats = own_formats();
    const LayerSpec s = draw_layer(formats.at(m_random.below(static_cast<int>(formats.size()))));
    const auto print = [&](LayerSpec batch) {
      batch.T = std::max(batch.T, 1);
      batch.calls = 7;
      return fmt::format("format={},split={},{}", name_of(s.format),
                         pick({"mixed", "mixed", "device", "cpu"}), print_layer(batch));
    };
    return layer_batches(s, print, {uniform, skewed, same, repeated});
  }

  std::vector<std::string> adapters() {
    struct {
      int E, T, r, K, N;
    } s{};
    const int multiple = one_in(2) ? 0 : pick({1, 3, 16, 16, 32, 128});
    const auto is_affordable = [&] {
      const double rows = s.T + 1.0 * std::min(s.E, s.T) * multiple;
      const double widths = 32.0 + s.K + s.N;
      const double steps = 3 * widths * std::max(s.r, 8) * (rows + 8.0 * s.E);
      return affords(10 * steps + 100 * widths * (rows + 1.0 * s.E * s.r), steps);
    };
    const int unit = pick({1, 8, 8});
    draw_sizes(
        {{&s.E, 2048}, {&s.T, 40'000}, {&s.r, 256, pick({1, 4, 8})}, {&s.K, 8192, unit}, {&s.N, 8192, unit}},
        is_affordable, m_random);
    const double scale = pick({0.3, 1.0, 2.0, 8.0});
    std::string rest = pick({"host", "device"});
    if (multiple > 0) rest += fmt::format(",padded={},to={}", pick({"input", "output"}), multiple);
    return batches(s.T, is_affordable, [&] {
      const auto rows = any<Splits>();
      return fmt::format("E={},T={},r={},K={},N={},scale={},rows={},splits={}", s.E, s.T, s.r, s.K, s.N,
                         scale, name_of(rows == Splits::gaps && s.E == 1 ? Splits::one : rows), rest);
    });
  }

  // A case is a sequence already: it has a graph for each batch size, and replays them in shuffled order.
  std::vector<std::string> handshakes() {
    struct {
      int sizes, step, layers, executors;
    } s{};
    const Stress stress = pick({Stress::none, Stress::none, Stress::slow_cpu, Stress::slow_gpu});
    const auto is_affordable = [&] {
      const double largest = 1 + (s.sizes - 1.0) * s.step;
      const double each = stress == Stress::none ? 2e6 : 2e7;
      return affords(1.0 * s.executors * s.layers * s.sizes * (each + 2e4 * largest), 0);
    };
    draw_sizes({{&s.sizes, 128}, {&s.step, 2048}, {&s.layers, 128}, {&s.executors, 4}}, is_affordable,
               m_random);
    return {fmt::format("sizes={},largest={},layers={},executors={},stress={}", s.sizes,
                        1 + (s.sizes - 1) * s.step, s.layers, s.executors, name_of(stress))};
  }

 private:
  bool one_in(int count) { return m_random.below(count) == 0; }
  int most_experts() { return pick({256, 1024, 1024, 4096}); }
  bool affords(double on_host, double steps) const { return on_host + steps * m_each_step <= m_budget; }

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[m_random.below(static_cast<int>(values.size()))];
  }

  template <typename Named>
  Named any() {
    return static_cast<Named>(m_random.below(names_of(Named{}).size()));
  }

  // `print` gives the case at the present value of `tokens`.
  std::vector<std::string> batches(int& tokens, const std::function<bool()>& is_affordable,
                                   const std::function<std::string()>& print) {
    const int most = largest_affordable({&tokens, kMostHuntedTokens}, is_affordable);
    std::vector<std::string> cases = {print()};
    for (int more = m_random.between(1, 5); more > 0; --more) {
      tokens = one_in(40) ? 0 : draw_next_tokens(tokens, most, m_random);
      cases.push_back(print());
    }
    return cases;
  }

  bool affords_layer(const LayerSpec& s) const {
    // Narrow rows cost as much as a tile does.
    const double expert = 3.0 * (s.H + 16) * (s.I + 16);
    const double routes = 1.0 * s.T * std::min(s.k, s.E);
    const double judged = routes * std::min(1.0, 1.0 * kHuntedPool / std::max(s.T, 1));
    return affords(expert * (20.0 * s.E + 8 * judged) + 40.0 * s.T * (s.H + s.E / 8.0) + 100 * routes,
                   expert * routes);
  }

  LayerSpec draw_layer(Format format) {
    LayerSpec s{.E = 1, .T = 1, .k = 1, .H = 1, .I = 1, .format = format};
    // Kernels have one path for aligned rows and another for the rest.
    int unit = case_unit(format) == 1 ? pick({1, 1, 8, 8, 64}) : case_unit(format);
    // Some engines take only an even number of 128-wide blocks in both widths, which chance seldom gives.
    s.H = s.I = 2 * unit;
    if (unit == 128 && affords_layer(s) && one_in(2)) unit *= 2;
    draw_sizes(
        {{&s.E, most_experts()},
         {&s.T, kMostHuntedTokens},
         {&s.k, 32},
         {&s.H, 16384, unit},
         {&s.I, 16384, unit}},
        [&] { return affords_layer(s); }, m_random);
    s.k = std::min(s.k, s.E);
    s.act = one_in(2) ? usual_activation(format) : any<Activation>();
    if (!takes_interleaving(format, s.shape().interleaved())) s.act = usual_activation(format);
    s.limit = pick({7.0F, 10.0F, 1.5F});
    s.weight_on_input = takes_weight_on_input(format) && one_in(8);
    s.fnuz = takes_fnuz(format) && one_in(4);
    return s;
  }

  std::vector<std::string> layer_batches(LayerSpec s,
                                         const std::function<std::string(const LayerSpec&)>& print,
                                         std::initializer_list<Routing> routings) {
    return batches(
        s.T, [&] { return affords_layer(s); },
        [&] {
          s.ids = pick(routings);
          s.values = one_in(2) ? RowValues::usual : any<RowValues>();
          s.pool = s.T > kHuntedPool ? kHuntedPool : 0;
          return print(s);
        });
  }

  Random& m_random;
  double m_each_step;
  double m_budget;
};

}  // namespace

std::vector<std::string> draw_episode(const std::string& op, Pace pace, Random& random) {
  EpisodeDrawer drawer(costs_at(pace), random);
  if (op == "moe_align") return drawer.alignments();
  if (op == "router") return drawer.routers();
  if (op == "hybrid") return drawer.hybrids();
  if (op == "grouped_lora") return drawer.adapters();
  if (op == "handshake") return drawer.handshakes();
  constexpr std::string_view kExperts = "experts_";
  const size_t start = op.find(kExperts);
  if (start == std::string::npos) throw std::logic_error("a hunt cannot draw cases of " + op);
  return drawer.experts(from_name<Format>(op.substr(start + kExperts.size())), start > 0);
}

}  // namespace fmoe
