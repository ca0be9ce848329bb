#pragma once

// A right expert layer in fp32, which takes every liberty that a Rounding declares. It stands in for the
// engines' kernels, which need a GPU.

#include <cmath>
#include <numeric>

#include "core/random.hpp"
#include "formats/q4_0.hpp"
#include "reference/bf16.hpp"
#include "reference/formats.hpp"
#include "reference/rounding.hpp"

namespace fmoe::reference {

class ModelledExperts {
 public:
  // The seed settles what the declaration leaves open.
  ModelledExperts(const ExpertsShape& shape, const Rounding& rounding, uint64_t seed)
      : m_shape(shape), m_rounding(rounding), m_random(seed) {}

  std::vector<uint16_t> run(const ExpertsBuffers& in) {
    const size_t hidden = m_shape.hidden;
    const Rows gate_up = decode(m_shape.gate_up(), in.gate_up);
    const Rows down = decode(m_shape.down(), in.down);
    std::vector<uint16_t> y;
    for (int token = 0; token < m_shape.tokens; ++token) {
      Floats x(hidden);
      std::transform(in.x + token * hidden, in.x + (token + 1) * hidden, x.begin(), decode_bf16);
      // With partial sums, each route runs on one of two sides.
      std::array<Floats, 2> sums = {Floats(hidden), Floats(hidden)};
      for (int route = token * m_shape.top_k; route < (token + 1) * m_shape.top_k; ++route) {
        const size_t expert = in.ids[route];
        const float weight = in.weights[route];
        const Floats a =
            operand(activations(gate_up, expert, operand(x), m_shape.weight_on_input ? weight : 1));
        Floats& sum = sums.at(m_rounding.partial_sums ? m_random.below(2) : 0);
        for (size_t h = 0; h < hidden; ++h) {
          sum[h] += weighted(dot(down[expert * hidden + h], a), m_shape.weight_on_input ? 1 : weight);
          sum[h] = rounded_if(m_rounding.bf16_route_sum, sum[h]);
        }
      }
      for (size_t h = 0; h < hidden; ++h) y.push_back(encode_bf16(rounded(sums[0][h]) + rounded(sums[1][h])));
    }
    return y;
  }

 private:
  using Floats = std::vector<float>;
  using Rows = std::vector<Floats>;

  static float rounded(float value) { return static_cast<float>(round_to_bf16(value)); }
  static float rounded_if(bool rounds, float value) { return rounds ? rounded(value) : value; }
  bool rounds_at(Point point) {
    return point == Point::either ? m_random.below(4) != 0 : point == Point::rounded;
  }

  // After its weights, a row has what meets the extra values of operand().
  Rows decode(const MatrixShape& shape, const Matrix& all) const {
    Rows rows;
    std::vector<double> values(shape.depth);
    for (int64_t index = 0; index < m_shape.experts * shape.rows; ++index) {
      const Matrix matrix = shape.of_expert(all, index / shape.rows);
      const int64_t row = index % shape.rows;
      decode_row(shape, matrix, row, values);
      Floats& weights = rows.emplace_back(values.begin(), values.end());
      for (int64_t block = 0; m_rounding.quantizer == Quantizer::q8_1 && block < shape.depth / 32; ++block)
        weights.push_back(static_cast<float>(8 * q4_block_scale(shape, matrix, row, block)));
      if (shape.format == Format::mxfp4) weights.push_back(decode_bf16(matrix.row_terms[row]));
    }
    return rows;
  }

  // Returns what q8_1's offset meets: the sum of the block as quantised, less its stored sum.
  float quantize_block(std::span<float> block) const {
    const Quantizer rule = m_rounding.quantizer;
    const auto stored_sum =
        static_cast<float>(round_to_fp16(std::accumulate(block.begin(), block.end(), 0.0F)));
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    float scale = largest / 127;
    if (rule == Quantizer::fp8) scale = std::max(largest, 1e-10F) / 448;
    if (rule == Quantizer::fp8_power_of_two)
      scale = static_cast<float>(
          std::exp2(std::ceil(std::log2(double{std::max(largest, 1e-4F) * (1.0F / 448)}))));
    const bool is_fp8 = rule == Quantizer::fp8 || rule == Quantizer::fp8_power_of_two;
    const float stored_scale = rule == Quantizer::q8_1 ? static_cast<float>(round_to_fp16(scale)) : scale;
    float codes = 0;
    for (float& value : block) {
      const float ratio = scale == 0 ? 0 : value / scale;
      const float code = is_fp8 ? static_cast<float>(round_to_e4m3(ratio)) : std::round(ratio);
      codes += code;
      value = code * stored_scale;
    }
    return codes * stored_scale - stored_sum;
  }

  Floats operand(Floats values) const {
    using enum Quantizer;
    const Quantizer rule = m_rounding.quantizer;
    const size_t block = rule == int8_16 ? 16 : (rule == int8_32 || rule == q8_1 ? 32 : 128);
    const size_t size = rule == none ? 0 : values.size();
    for (size_t first = 0; first < size; first += block) {
      const float left_over = quantize_block(std::span(values).subspan(first, block));
      if (rule == q8_1) values.push_back(left_over);
    }
    if (m_shape.format == Format::mxfp4) values.push_back(1);
    return values;
  }

  // As Triton sums a bf16 tile: each thread adds its own run, and then the threads add in a tree.
  float bf16_tile_sum(std::span<float> terms) const {
    for (float& term : terms) term = rounded(term);
    for (size_t i = 0; i < terms.size(); ++i) {
      if (i % m_run != 0) terms[i - i % m_run] = rounded(terms[i - i % m_run] + terms[i]);
    }
    for (size_t step = m_run; step < terms.size(); step *= 2) {
      for (size_t i = 0; i + step < terms.size(); i += 2 * step)
        terms[i] = rounded(terms[i] + terms[i + step]);
    }
    return terms[0];
  }

  // Each step of 32 cuts its terms, and the sum so far, 13 bits below the largest of them.
  static float fp8_tile_sum(std::span<float> terms) {
    if (std::ranges::count(terms, 0.0F) + 1 >= std::ssize(terms))
      return std::accumulate(terms.begin(), terms.end(), 0.0F);
    float sum = 0;
    for (size_t first = 0; first < terms.size(); first += 32) {
      float largest = std::max(std::abs(sum), 0x1p-100F);
      for (const float term : terms.subspan(first, 32)) largest = std::max(largest, std::abs(term));
      const float unit = std::ldexp(1.0F, std::ilogb(largest) - 13);
      sum = std::trunc(sum / unit) * unit;
      for (const float term : terms.subspan(first, 32)) sum += std::trunc(term / unit) * unit;
    }
    return sum;
  }

  float dot(const Floats& weights, const Floats& values) const {
    if (m_rounding.products == Products::fp32)
      return std::inner_product(weights.begin(), weights.end(), values.begin(), 0.0F);
    Floats terms(values.size());
    std::ranges::transform(weights, values, terms.begin(), std::multiplies());
    const size_t tile = m_rounding.products == Products::bf16 ? 64 : 128;
    float sum = 0;
    for (size_t first = 0; first < terms.size(); first += tile) {
      const auto part = std::span(terms).subspan(first, std::min(tile, terms.size() - first));
      sum += m_rounding.products == Products::bf16 ? bf16_tile_sum(part) : fp8_tile_sum(part);
    }
    return sum;
  }

  float gated(float g) {
    if (m_shape.activation == Activation::gelu) return g * (1 + std::erf(g * 0.70710678F)) / 2;
    if (m_shape.activation != Activation::gelu_tanh)
      return g / (1 + std::exp(-g * (offsets_up() ? m_shape.alpha : 1)));
    float tanh = std::tanh(0.79788456F * (g + 0.044715F * g * g * g));
    if (m_rounding.approximate_tanh && std::abs(tanh) < 1) tanh *= 1 + m_random.sign() * 0x1p-11F;
    return g * (1 + tanh) / 2;
  }

  bool offsets_up() const { return m_shape.activation == Activation::swigluoai || m_shape.interleaved(); }

  Floats activations(const Rows& gate_up, size_t expert, const Floats& x, float weight) {
    const size_t units = m_shape.intermediate;
    const bool clamps_late = m_shape.activation == Activation::silu_then_clamp;
    const float limit = is_clamped(m_shape.activation) ? m_shape.limit : INFINITY;
    const auto project = [&](size_t row) {
      return rounded_if(m_rounds_projections, dot(gate_up[2 * units * expert + row], x) * weight);
    };
    Floats a;
    for (size_t i = 0; i < units; ++i) {
      const float g = project(m_shape.interleaved() ? 2 * i : i);
      const float u = std::clamp(project(m_shape.interleaved() ? 2 * i + 1 : units + i), -limit, limit);
      const float gate = rounded_if(m_rounding.rounded_gate, gated(clamps_late ? g : std::min(g, limit)));
      a.push_back(rounded_if(m_rounds_activations,
                             (clamps_late ? std::min(gate, limit) : gate) * (offsets_up() ? u + 1 : u)));
    }
    return a;
  }

  float weighted(float y, float weight) const {
    const bool factors = m_rounding.route_factors;
    return rounded_if(m_rounds_routes, rounded_if(factors, y) * rounded_if(factors, weight));
  }

  ExpertsShape m_shape;
  Rounding m_rounding;
  Random m_random;
  bool m_rounds_projections = rounds_at(m_rounding.projections);
  // Products in bf16 need their operands in it.
  bool m_rounds_activations = rounds_at(m_rounding.activations) || m_rounding.products == Products::bf16;
  bool m_rounds_routes = rounds_at(Point::either);
  size_t m_run = size_t{1} << m_random.below(4);
};

}  // namespace fmoe::reference
