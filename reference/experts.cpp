#include "reference/experts.hpp"

#include <map>
#include <string_view>
#include <tuple>

#include <fmt/format.h>

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "reference/activation.hpp"
#include "reference/dot.hpp"

namespace fmoe::reference {
namespace {

// The standard deviation of a dot product with bf16 products and tile sums, over its root sum of squares:
// about nine roundings act on each term, each of relative size 0.43 * 2^-8.
constexpr double kBf16ProductSigma = 1.3 * 0x1p-8;
constexpr size_t kRowsPerTask = 64;

// One input row through one expert. Routes that agree on both share it, so a large batch of a few distinct
// tokens costs no more than those few.
struct Pass {
  std::vector<double> x;
  double input_weight;
  UncertainVector a;
  std::vector<Dot> y;
};

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::frexp(std::abs(value), &exponent) == 0.5;
}

// Scaling by anything but a power of two can round, wherever an implementation does it.
double accumulation_error(const Dot& dot, double weight) {
  return dot.exact && is_power_of_two(weight) ? 0 : dot.accumulation;
}

class Layer {
 public:
  Layer(const ExpertsShape& shape, const ExpertsInputs& inputs, const Rounding& rounding)
      : m_shape(shape), m_inputs(inputs), m_rounding(rounding), m_passes_of_expert(shape.experts) {
    find_passes();
    for_weight_rows(m_intermediate,
                    [&](int expert, size_t first, size_t end) { gate_and_up(expert, first, end); });
    for_weight_rows(m_hidden, [&](int expert, size_t first, size_t end) { down(expert, first, end); });
  }

  void sum_routes(size_t token, std::span<Allowed> outputs) const {
    const size_t top_k = m_shape.top_k;
    const size_t first = token * top_k;
    std::vector<double> terms(top_k);
    // Routes to one expert share their errors; routes to different experts do not.
    std::vector<double> repeats(top_k);
    const auto ids = m_inputs.ids.subspan(first, top_k);
    for (size_t j = 0; j < top_k; ++j) repeats[j] = static_cast<double>(std::ranges::count(ids, ids[j]));

    for (size_t h = 0; h < m_hidden; ++h) {
      Interval worst;
      Interval likely;
      double variance = 0;
      double magnitude = 0;
      bool points = true;
      for (size_t j = 0; j < top_k; ++j) {
        const Dot& dot = m_passes[m_pass_of_route[first + j]].y[h];
        const double weight = m_shape.weight_on_input ? 1.0 : m_inputs.weights[first + j];
        const double product_variance = kBf16ProductSigma * kBf16ProductSigma * product_squares(dot);
        const double own_error = accumulation_error(dot, weight);
        const Interval route = weighted(
            Interval::around(dot.centre, dot.inherited() + kSigmas * std::sqrt(product_variance) + own_error),
            weight);
        const double rounding_error = route.magnitude() * (m_rounding.route_factors ? 3.1 : 1.1) * 0x1p-8;
        worst = worst + route;
        likely =
            likely + Interval::around(weight * dot.centre, std::abs(weight) * own_error + rounding_error);
        variance += repeats[j] * weight * weight * (dot.inherited_variance + product_variance);
        magnitude += route.magnitude();
        points = points && route.low == route.high;
        terms[j] = route.low;
      }
      likely = likely.widened(kSigmas * std::sqrt(variance));
      const double summing = points && sum_is_exact(terms) ? 0 : magnitude * 0x1p-23 * m_shape.top_k;
      const Interval sum = worst.clamped(likely.low, likely.high).widened(summing).rounded_to_bf16();
      outputs[h] = {static_cast<float>(sum.low), static_cast<float>(sum.high)};
    }
  }

 private:
  void find_passes() {
    std::map<std::string_view, size_t> first_token_with_row;
    std::map<std::tuple<size_t, int, float>, size_t> known;
    for (size_t token = 0; token < static_cast<size_t>(m_shape.tokens); ++token) {
      const auto x = m_inputs.x.subspan(token * m_hidden, m_hidden);
      const std::string_view bytes(reinterpret_cast<const char*>(x.data()), x.size_bytes());
      const size_t row = first_token_with_row.emplace(bytes, token).first->second;
      for (size_t route = token * m_shape.top_k; route < (token + 1) * m_shape.top_k; ++route) {
        const int expert = m_inputs.ids[route];
        const float input_weight = m_shape.weight_on_input ? m_inputs.weights[route] : 1.0F;
        const auto [entry, is_new] = known.emplace(std::tuple(row, expert, input_weight), m_passes.size());
        m_pass_of_route.push_back(entry->second);
        if (!is_new) continue;
        m_passes_of_expert.at(expert).push_back(m_passes.size());
        m_passes.push_back({std::vector<double>(m_hidden), input_weight, UncertainVector(m_intermediate),
                            std::vector<Dot>(m_hidden)});
        std::ranges::transform(x, m_passes.back().x.begin(), decode_bf16);
      }
    }
  }

  template <typename Body>
  void for_weight_rows(size_t rows, Body body) {
    const size_t tasks = ceil_div(rows, kRowsPerTask);
    parallel_for(tasks * m_shape.experts, threads_for(m_passes.size() * m_hidden * m_intermediate),
                 [&](size_t task) {
                   const size_t first = task % tasks * kRowsPerTask;
                   const auto expert = static_cast<int>(task / tasks);
                   if (!m_passes_of_expert[expert].empty())
                     body(expert, first, std::min(first + kRowsPerTask, rows));
                 });
  }

  double product_squares(const Dot& dot) const { return m_rounding.bf16_products ? dot.squares : 0; }

  Interval projection(const Dot& dot, double weight, double product_sigmas) const {
    const double error = accumulation_error(dot, weight) +
                         product_sigmas * kBf16ProductSigma * std::sqrt(product_squares(dot));
    return (Interval::around(dot.centre, error) * Interval::around(weight)).after_fp32(1).maybe_bf16();
  }

  Interval weighted(Interval y, double weight) const {
    Interval factor = Interval::around(weight);
    if (m_rounding.route_factors) {
      y = y.maybe_bf16();
      factor = factor.maybe_bf16();
    }
    return (y * factor).after_fp32(1).maybe_bf16();
  }

  void gate_and_up(size_t expert, size_t first, size_t end) {
    const auto row = [&](size_t index) {
      return m_inputs.gate_up.subspan((expert * 2 * m_intermediate + index) * m_hidden, m_hidden);
    };
    WeightRow gate;
    WeightRow up;
    for (size_t i = first; i < end; ++i) {
      gate.load(row(m_shape.interleaved() ? 2 * i : i));
      up.load(row(m_shape.interleaved() ? 2 * i + 1 : m_intermediate + i));
      for (const size_t index : m_passes_of_expert[expert]) {
        Pass& pass = m_passes[index];
        const Dot g = gate.dot(pass.x);
        const Dot u = up.dot(pass.x);
        const auto activation = [&](double product_sigmas) {
          return activate(m_shape, m_rounding, projection(g, pass.input_weight, product_sigmas),
                          projection(u, pass.input_weight, product_sigmas))
              .maybe_bf16();
        };
        const Interval a = activation(kSigmas);
        // Product errors are already taken at kSigmas: a quarter of that is still above their deviation.
        const double size =
            m_rounding.bf16_products ? (a.radius() + 3 * activation(0).radius()) / 4 : a.radius();
        pass.a.centre[i] = a.centre();
        pass.a.radius[i] = a.radius();
        pass.a.variance[i] = size * size;
      }
    }
  }

  void down(size_t expert, size_t first, size_t end) {
    WeightRow row;
    for (size_t h = first; h < end; ++h) {
      row.load(m_inputs.down.subspan((expert * m_hidden + h) * m_intermediate, m_intermediate));
      for (const size_t index : m_passes_of_expert[expert]) m_passes[index].y[h] = row.dot(m_passes[index].a);
    }
  }

  const ExpertsShape& m_shape;
  const ExpertsInputs& m_inputs;
  Rounding m_rounding;
  size_t m_hidden = m_shape.hidden;
  size_t m_intermediate = m_shape.intermediate;
  std::vector<Pass> m_passes;
  std::vector<size_t> m_pass_of_route;
  std::vector<std::vector<size_t>> m_passes_of_expert;
};

}  // namespace

std::vector<Allowed> allowed_outputs(const ExpertsShape& shape, const ExpertsInputs& inputs,
                                     const Rounding& rounding) {
  const Layer layer(shape, inputs, rounding);
  const size_t hidden = shape.hidden;
  std::vector<Allowed> allowed(shape.tokens * hidden);
  parallel_for(shape.tokens, threads_for(allowed.size() * shape.top_k * 32), [&](size_t token) {
    layer.sum_routes(token, std::span(allowed).subspan(token * hidden, hidden));
  });
  return allowed;
}

std::optional<std::string> judge_experts(const ExpertsShape& shape, std::span<const Allowed> allowed,
                                         std::span<const uint16_t> y) {
  size_t wrong = 0;
  size_t first = 0;
  std::vector<size_t> tokens;
  for (size_t i = 0; i < allowed.size(); ++i) {
    if (Interval{allowed[i].low, allowed[i].high}.holds(decode_bf16(y[i]))) continue;
    if (wrong++ == 0) first = i;
    if (tokens.empty() || tokens.back() != i / shape.hidden) tokens.push_back(i / shape.hidden);
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format("y[{}][{}] is {:.6g}, outside [{:.6g}, {:.6g}]; {} of {} wrong, in {} of {}",
                     first / shape.hidden, first % shape.hidden, decode_bf16(y[first]), allowed[first].low,
                     allowed[first].high, wrong, count_of(allowed.size(), "value"), tokens.size(),
                     count_of(shape.tokens, "token"));
}

}  // namespace fmoe::reference
