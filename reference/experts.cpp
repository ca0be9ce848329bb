#include "reference/experts.hpp"

#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "formats/q4_0.hpp"
#include "formats/weights.hpp"
#include "reference/activation.hpp"
#include "reference/dot.hpp"
#include "reference/products.hpp"
#include "reference/quantize.hpp"

namespace fmoe::reference {
namespace {

constexpr size_t kRowsPerTask = 64;
constexpr size_t kNoPass = SIZE_MAX;

// One input row through one expert. Routes that agree on both share it, so a large batch of a few distinct
// tokens costs no more than those few.
struct Pass {
  size_t x;  // Into the distinct rows.
  double input_weight;
  std::vector<Interval> activations;
  std::vector<double> typical_errors;  // Of the activations, where products round. See typical_error.
  UncertainVector a;
  std::vector<Dot> y;
};

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::frexp(std::abs(value), &exponent) == 0.5;
}

class Layer {
 public:
  Layer(const ExpertsShape& shape, const ExpertsBuffers& inputs, const Rounding& rounding)
      : m_shape(shape), m_inputs(inputs), m_rounding(rounding), m_passes_of_expert(shape.experts) {
    find_passes();
    for_weight_rows(m_intermediate,
                    [&](int expert, size_t first, size_t end) { gate_and_up(expert, first, end); });
    parallel_for(m_passes.size(), threads_for(m_passes.size() * m_intermediate * 32),
                 [&](size_t pass) { prepare_activations(m_passes[pass]); });
    for_weight_rows(m_hidden, [&](int expert, size_t first, size_t end) { down(expert, first, end); });
  }

  void sum_routes(size_t token, std::span<Allowed> outputs) const {
    const size_t top_k = m_shape.top_k;
    const size_t first = token * top_k;
    std::vector<double> terms(top_k);
    // Routes to one expert share their errors; routes to different experts do not.
    std::vector<double> repeats(top_k);
    const auto ids = std::span(m_inputs.ids + first, top_k);
    for (size_t j = 0; j < top_k; ++j) repeats[j] = static_cast<double>(std::ranges::count(ids, ids[j]));

    for (size_t h = 0; h < m_hidden; ++h) {
      Interval worst;
      Interval likely;
      double variance = 0;
      double magnitude = 0;
      bool points = true;
      for (size_t j = 0; j < top_k; ++j) {
        if (m_pass_of_route[first + j] == kNoPass) continue;
        const Dot& dot = m_passes[m_pass_of_route[first + j]].y[h];
        const double weight = m_shape.weight_on_input ? 1.0 : m_inputs.weights[first + j];
        const double own_variance = product_variance(m_rounding.products, dot);
        const double own_error = accumulation_error(dot, weight);
        const Interval route = weighted(
            Interval::around(dot.centre, dot.inherited() + kSigmas * std::sqrt(own_variance) + own_error),
            weight);
        const double rounding_error = route.magnitude() * (m_rounding.route_factors ? 3.1 : 1.1) * 0x1p-8;
        worst = worst + route;
        likely =
            likely + Interval::around(weight * dot.centre, std::abs(weight) * own_error + rounding_error);
        variance += repeats[j] * weight * weight * (dot.inherited_variance + own_variance);
        magnitude += route.magnitude();
        points = points && route.low == route.high;
        terms[j] = route.low;
      }
      likely = likely.widened(kSigmas * std::sqrt(variance));
      double summing = points && sum_is_exact(terms) ? 0 : magnitude * 0x1p-23 * m_shape.top_k;
      if (m_rounding.partial_sums) summing += magnitude * 0x1p-8;
      // The first addition is exact, and the last rounding is everyone's.
      if (m_rounding.bf16_route_sum) summing += magnitude * 1.1 * 0x1p-8 * std::max(m_shape.top_k - 2, 0);
      const Interval sum = worst.clamped(likely.low, likely.high).widened(summing).rounded_to_bf16();
      outputs[h] = {static_cast<float>(sum.low), static_cast<float>(sum.high)};
    }
  }

 private:
  void find_passes() {
    std::map<std::string_view, size_t> rows;
    std::map<std::tuple<size_t, int, float>, size_t> known;
    m_pass_of_route.assign(m_shape.routes(), kNoPass);
    for (size_t token = 0; token < static_cast<size_t>(m_shape.tokens); ++token) {
      const std::span x(m_inputs.x + token * m_hidden, m_hidden);
      const std::string_view bytes(reinterpret_cast<const char*>(x.data()), x.size_bytes());
      const size_t row = rows.emplace(bytes, rows.size()).first->second;
      if (row == m_rows.size()) {
        std::vector<Interval> values;
        for (const uint16_t bits : x) values.push_back(Interval::around(decode_bf16(bits)));
        m_rows.push_back(operand(values));
      }
      for (size_t route = token * m_shape.top_k; route < (token + 1) * m_shape.top_k; ++route) {
        const int expert = m_inputs.ids[route];
        if (expert < 0 || expert >= m_shape.experts) continue;
        const float input_weight = m_shape.weight_on_input ? m_inputs.weights[route] : 1.0F;
        const auto [entry, is_new] = known.emplace(std::tuple(row, expert, input_weight), m_passes.size());
        m_pass_of_route[route] = entry->second;
        if (!is_new) continue;
        m_passes_of_expert[expert].push_back(m_passes.size());
        m_passes.push_back({.x = row,
                            .input_weight = input_weight,
                            .activations = std::vector<Interval>(m_intermediate),
                            .y = std::vector<Dot>(m_hidden)});
        if (m_rounding.products == Products::bf16) m_passes.back().typical_errors.resize(m_intermediate);
      }
    }
  }

  // A bias is one more weight, whose input is one.
  UncertainVector operand(const std::vector<Interval>& values) const {
    std::vector<Interval> extended = quantize(m_rounding.quantizer, values);
    if (m_shape.format->has(ArrayRole::bias)) extended.push_back(Interval::around(1));
    return UncertainVector(extended);
  }

  // The counterpart of operand().
  void load(WeightRow& row, const MatrixShape& shape, const Matrix& all, int64_t expert,
            int64_t index) const {
    const Matrix matrix = shape.of_expert(all, expert);
    const int64_t blocks = m_rounding.quantizer == Quantizer::q8_1 ? shape.depth / 32 : 0;
    const bool biased = shape.format->has(ArrayRole::bias);
    row.load(shape.depth + blocks + (biased ? 1 : 0), [&](std::span<double> values) {
      decode_row(shape, matrix, index, values);
      for (int64_t block = 0; block < blocks; ++block) {
        values[shape.depth + block] = 8 * q4_block_scale(shape, matrix, index, block);
      }
      if (biased) values.back() = row_bias(shape, matrix, index);
    });
  }

  void prepare_activations(Pass& pass) const {
    pass.a = operand(std::exchange(pass.activations, {}));
    for (size_t i = 0; i < pass.typical_errors.size(); ++i) {
      pass.a.variance[i] = pass.typical_errors[i] * pass.typical_errors[i];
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

  // The errors that are taken at their worst. Scaling by anything but a power of two can round, wherever an
  // implementation does it.
  double accumulation_error(const Dot& dot, double weight) const {
    const double lone = lone_product_error(m_rounding.products, dot);
    return dot.exact && lone == 0 && is_power_of_two(weight) ? 0 : dot.accumulation + lone;
  }

  Interval projection(const Dot& dot, double weight, double product_sigmas) const {
    const double error = accumulation_error(dot, weight) + dot.inherited() +
                         product_sigmas * std::sqrt(product_variance(m_rounding.products, dot));
    return at_point((Interval::around(dot.centre, error) * Interval::around(weight)).after_fp32(1),
                    m_rounding.projections);
  }

  Interval weighted(Interval y, double weight) const {
    Interval factor = Interval::around(weight);
    if (m_rounding.route_factors) {
      y = y.maybe_bf16();
      factor = factor.maybe_bf16();
    }
    return (y * factor).after_fp32(1).maybe_bf16();
  }

  void gate_and_up(int expert, size_t first, size_t end) {
    WeightRow gate;
    WeightRow up;
    for (size_t i = first; i < end; ++i) {
      load(gate, m_shape.gate_up(), m_inputs.gate_up, expert, m_shape.interleaved() ? 2 * i : i);
      load(up, m_shape.gate_up(), m_inputs.gate_up, expert,
           m_shape.interleaved() ? 2 * i + 1 : m_intermediate + i);
      for (const size_t index : m_passes_of_expert[expert]) {
        Pass& pass = m_passes[index];
        const Dot g = gate.dot(m_rows[pass.x]);
        const Dot u = up.dot(m_rows[pass.x]);
        const auto activation = [&](double product_sigmas) {
          return at_point(activate(m_shape, m_rounding, projection(g, pass.input_weight, product_sigmas),
                                   projection(u, pass.input_weight, product_sigmas)),
                          m_rounding.activations);
        };
        pass.activations[i] = activation(kSigmas);
        if (!pass.typical_errors.empty())
          pass.typical_errors[i] = typical_error(pass.activations[i], activation);
      }
    }
  }

  void down(int expert, size_t first, size_t end) {
    WeightRow row;
    for (size_t h = first; h < end; ++h) {
      load(row, m_shape.down(), m_inputs.down, expert, h);
      for (const size_t index : m_passes_of_expert[expert]) m_passes[index].y[h] = row.dot(m_passes[index].a);
    }
  }

  const ExpertsShape& m_shape;
  const ExpertsBuffers& m_inputs;
  Rounding m_rounding;
  size_t m_hidden = m_shape.hidden;
  size_t m_intermediate = m_shape.intermediate;
  std::vector<UncertainVector> m_rows;
  std::vector<Pass> m_passes;
  std::vector<size_t> m_pass_of_route;
  std::vector<std::vector<size_t>> m_passes_of_expert;
};

}  // namespace

std::vector<Allowed> allowed_outputs(const ExpertsShape& shape, const ExpertsBuffers& inputs,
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
                                         std::span<const uint16_t> y, std::vector<bool>* wrong,
                                         std::span<const int> rows) {
  const size_t hidden = shape.hidden;
  const size_t values = shape.tokens * hidden;
  if (wrong != nullptr) wrong->assign(values, false);
  size_t wrong_values = 0;
  size_t wrong_tokens = 0;
  std::string first;
  for (int token = 0; token < shape.tokens; ++token) {
    const int row = rows.empty() ? token : rows[token];
    if (row == kAnyOutput) continue;
    const size_t before = wrong_values;
    for (size_t h = 0; h < hidden; ++h) {
      const Allowed& bound = allowed[row * hidden + h];
      const float value = decode_bf16(y[token * hidden + h]);
      if (bound.low <= value && value <= bound.high) continue;
      if (wrong != nullptr) (*wrong)[token * hidden + h] = true;
      if (wrong_values++ > 0) continue;
      first = fmt::format("y[{}][{}] is {:.6g}, outside [{:.6g}, {:.6g}]", token, h, value, bound.low,
                          bound.high);
    }
    wrong_tokens += wrong_values > before ? 1 : 0;
  }
  if (wrong_values == 0) return std::nullopt;
  return fmt::format("{}; {} of {} wrong, in {} of {}", first, wrong_values, count_of(values, "value"),
                     wrong_tokens, count_of(shape.tokens, "token"));
}

}  // namespace fmoe::reference
