#include "reference/block_bounds.hpp"

#include <algorithm>
#include <cmath>

#include "core/wide_loops.hpp"
#include "reference/block_activation.hpp"
#include "reference/sums.hpp"

namespace fmoe::reference {
namespace {

constexpr size_t kFp4Block = 32;
// The square of the offset of evenly drawn codes, over their variance.
constexpr double kOffsetEnergy = 3;
constexpr double kFp16RoundingVariance = 0x1p-22 / 3;

double squared(double value) { return value * value; }

// Of a weight, relative to its square. E4M3's step is at most an eighth of a value.
double requantising_variance(InputType type) {
  return type == InputType::fp8_requantised ? 1.0 / 64 / 12 : 0;
}

// A row of weights, in the forms that the products below need.
struct SquaredRow {
  std::vector<double> weights;
  std::vector<float> squares;
  double bias = 0;

  explicit SquaredRow(size_t size) : weights(size), squares(size) {}

  void read(const RowReader& reader, int64_t row) {
    bias = reader(row, weights);
#pragma omp simd
    for (size_t i = 0; i < weights.size(); ++i) squares[i] = static_cast<float>(weights[i] * weights[i]);
  }
};

FMOE_WIDE_LOOPS double exact_product(const SquaredRow& row, const float* values) {
  const double* weights = row.weights.data();
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < row.weights.size(); ++i) sum += weights[i] * values[i];
  return sum + row.bias;
}

FMOE_WIDE_LOOPS float inherited_variance(const SquaredRow& row, const float* variances) {
  const float* squares = row.squares.data();
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < row.squares.size(); ++i) sum += squares[i] * variances[i];
  return sum;
}

float peak_of(std::span<const float> values) {
  float peak = 0;
  for (const float value : values) peak = std::max(peak, std::abs(value));
  return peak;
}

// ggml's Q8_0 and Q8_K. The first keeps its step in fp16, which is coarse for tiny values.
std::vector<float> int8_block_variances(std::span<const float> values, size_t block_size) {
  constexpr double kLeastFp16Step = 0x1p-24;
  std::vector<float> variances(values.size());
  for (size_t first = 0; first < values.size(); first += block_size) {
    const std::span block = values.subspan(first, std::min(block_size, values.size() - first));
    const double step = peak_of(block) / 127.0;
    for (size_t i = 0; i < block.size() && step > 0; ++i)
      variances[first + i] =
          static_cast<float>((squared(step) + squared(block[i] / step * kLeastFp16Step)) / 12);
  }
  return variances;
}

// Each value's error is taken as uniform over the widest step that the quantiser can have there.
std::vector<float> quantizer_variances(InputType type, std::span<const float> values, double shared_peak,
                                       size_t int8_block) {
  if (type == InputType::int8 && int8_block > 0) return int8_block_variances(values, int8_block);
  std::vector<float> variances(values.size());
  if (type == InputType::none) return variances;
  const double peak = std::max<double>(peak_of(values), shared_peak);
  for (size_t first = 0; first < values.size(); first += kFp4Block) {
    const std::span block = values.subspan(first, std::min(kFp4Block, values.size() - first));
    // A scale that is a power of two can be twice as large as it need be.
    const double fp4_step = peak_of(block) / 6;
    const double fp8_subnormal_step = 2 * peak / 448 * 0x1p-9;
    for (size_t i = 0; i < block.size(); ++i) {
      const double size = std::abs(block[i]);
      double step = peak / 127;
      if (type == InputType::fp8 || type == InputType::fp8_requantised)
        step = std::max(size / 8, fp8_subnormal_step);
      if (type == InputType::fp4) step = std::max(size / 2, fp4_step);
      variances[first + i] = static_cast<float>(squared(step) / 12);
    }
  }
  return variances;
}

std::vector<float> offset_variances(InputType type, std::span<const float> values, const Int8Blocks& blocks) {
  if (type != InputType::int8 || blocks.size_under_offset == 0) return std::vector<float>(values.size());
  std::vector<float> variances = int8_block_variances(values, blocks.size_under_offset);
  for (float& variance : variances) variance *= kOffsetEnergy;
  return variances;
}

// A running sum wanders from zero to its last value, and rounds at each step.
double fp16_sum_variance(size_t terms, double sum, double squared_terms) {
  return kFp16RoundingVariance * static_cast<double>(terms) * (squared_terms / 6 + squared(sum) / 3);
}

// One token on its way through the expert.
class TokenPass {
 public:
  TokenPass(const ExpertArithmetic& expert, const ExpertInput& input)
      : m_expert(expert), m_input(input), m_activations(expert.intermediate) {
    for (const float value : input.x) m_x_squares.push_back(value * value);
    const bool is_exact = input.survives_float_quantizers && !expert.weight_on_input;
    for (size_t t = 0; t < kInputTypes.size(); ++t) {
      // Weights that are decoded to bf16 round once, and so does x when it takes the route's weight.
      m_relative_variance.at(t) =
          kRoundingVariance * (expert.weight_on_input ? 2 : 1) + requantising_variance(kInputTypes.at(t));
      if (!is_exact || kInputTypes.at(t) == InputType::int8) {
        m_relative_variance.at(t) +=
            total_of(quantizer_variances(kInputTypes.at(t), input.x, expert.largest_input,
                                         expert.input_blocks.size)) /
            total_of(m_x_squares);
      }
      const double by_offset =
          total_of(offset_variances(kInputTypes.at(t), input.x, expert.input_blocks)) / total_of(m_x_squares);
      m_relative_variance.at(t) += by_offset;
      m_offset_share.at(t) = by_offset / m_relative_variance.at(t);
      m_variances.at(t).resize(expert.intermediate);
      result.straying.at(t).variance.resize(input.x.size());
    }
    result.centre.resize(input.x.size());
  }

  void activate(size_t index, const SquaredRow& gate_row, const SquaredRow& up_row) {
    const Projection g = m_expert.activation.gated ? project(gate_row) : Projection{};
    const Projection u = project(up_row);
    const auto at = [&](double gate_shift, double up_shift) {
      return activation_value(m_expert.activation, g.value + gate_shift, u.value + up_shift);
    };
    const double a = at(0, 0);
    m_activations[index] = static_cast<float>(a);
    for (size_t t = 0; t < kInputTypes.size(); ++t) {
      // A slope at the centre would be zero just past a clamp, so the differences span three deviations.
      const double dg = 3 * std::sqrt(g.variance(m_relative_variance.at(t)));
      const double du = 3 * std::sqrt(u.variance(m_relative_variance.at(t)));
      const double by_gate = std::max(std::abs(at(dg, 0) - a), std::abs(at(-dg, 0) - a)) / 3;
      const double by_up = std::max(std::abs(at(0, du) - a), std::abs(at(0, -du) - a)) / 3;
      // Plain torch rounds up to four times inside an activation, and the down weights round once.
      m_variances.at(t)[index] =
          static_cast<float>(squared(by_gate) + squared(by_up) + squared(dg * du / 9) +
                             (5 * kRoundingVariance + requantising_variance(kInputTypes.at(t))) * a * a);
    }
  }

  void quantize_activations() {
    for (const float value : m_activations) m_activation_squares.push_back(value * value);
    for (size_t t = 0; t < kInputTypes.size(); ++t) {
      const std::vector<float> added = quantizer_variances(
          kInputTypes.at(t), m_activations, m_expert.largest_activation, m_expert.activation_blocks.size);
      const std::vector<float> by_offset =
          offset_variances(kInputTypes.at(t), m_activations, m_expert.activation_blocks);
      const double from_input_offset = m_offset_share.at(t) * total_of(m_variances.at(t));
      double energy = 0;
      double along = 0;
      double total = 0;
      double total_squares = 0;
      for (size_t i = 0; i < added.size(); ++i) {
        const double variance = m_variances.at(t)[i] += added[i] + by_offset[i];
        energy += squared(m_activations[i]);
        along += squared(m_activations[i]) * variance;
        total += variance;
        total_squares += squared(variance);
      }
      // Doubled, since the columns of a quantised matrix differ in scale.
      result.straying.at(t).slope_variance = energy > 0 ? 2 * along / squared(energy) : 0;
      result.straying.at(t).concentration = total > 0 ? std::min(2 * total_squares / squared(total), 1.0) : 1;
      // Offsets can be alike in every row, so their error may be one number. That of x reaches every route.
      if (total > 0) {
        result.straying.at(t).concentration +=
            (m_expert.routes * squared(from_input_offset) + squared(total_of(by_offset))) / squared(total);
      }
    }
  }

  void project_down(size_t index, const SquaredRow& row) {
    const double weight = m_expert.weight_on_input ? 1 : m_input.weight;
    const double sum = exact_product(row, m_activations.data());
    result.centre[index] = static_cast<float>(weight * sum);
    const double by_summing = m_expert.sums_in_fp16
                                  ? fp16_sum_variance(m_activations.size(), sum - row.bias,
                                                      inherited_variance(row, m_activation_squares.data()))
                                  : 0;
    for (size_t t = 0; t < kInputTypes.size(); ++t) {
      const double variance = inherited_variance(row, m_variances.at(t).data()) +
                              kRoundingVariance * squared(row.bias) + by_summing;
      result.straying.at(t).variance[index] = static_cast<float>(squared(weight) * variance);
    }
  }

  Contribution result;

 private:
  struct Projection {
    double value = 0;
    double squares = 0;  // The sum of its squared terms.
    double by_summing = 0;

    // It may round before its bias is added, and again after.
    double variance(double relative) const {
      return squares * relative + 2 * kRoundingVariance * squared(value) + by_summing;
    }
  };

  Projection project(const SquaredRow& row) const {
    const double weight = m_expert.weight_on_input ? m_input.weight : 1;
    const double sum = weight * (exact_product(row, m_input.x.data()) - row.bias);
    const double squares = squared(weight) * inherited_variance(row, m_x_squares.data());
    return {sum + row.bias, squares,
            m_expert.sums_in_fp16 ? fp16_sum_variance(m_x_squares.size(), sum, squares) : 0};
  }

  const ExpertArithmetic& m_expert;
  const ExpertInput& m_input;
  std::vector<float> m_x_squares;
  PerInputType<double> m_relative_variance{};  // Of each term of gate and up.
  PerInputType<double> m_offset_share{};       // Of that.
  std::vector<float> m_activations;
  std::vector<float> m_activation_squares;
  PerInputType<std::vector<float>> m_variances;  // Of the activations.
};

}  // namespace

std::vector<Contribution> bound_expert(const ExpertArithmetic& expert, std::span<const ExpertInput> inputs) {
  if (inputs.empty()) return {};
  std::vector<TokenPass> passes;
  passes.reserve(inputs.size());
  for (const ExpertInput& input : inputs) passes.emplace_back(expert, input);

  const size_t hidden = inputs.front().x.size();
  SquaredRow gate(hidden);
  SquaredRow up(hidden);
  for (int i = 0; i < expert.intermediate; ++i) {
    if (expert.activation.gated) gate.read(expert.gate, i);
    up.read(expert.up, i);
    for (TokenPass& pass : passes) pass.activate(i, gate, up);
  }
  for (TokenPass& pass : passes) pass.quantize_activations();
  SquaredRow down(expert.intermediate);
  for (size_t h = 0; h < hidden; ++h) {
    down.read(expert.down, static_cast<int64_t>(h));
    for (TokenPass& pass : passes) pass.project_down(h, down);
  }

  std::vector<Contribution> contributions;
  contributions.reserve(passes.size());
  for (TokenPass& pass : passes) contributions.push_back(std::move(pass.result));
  return contributions;
}

std::vector<Contribution> bound_identity(std::span<const ExpertInput> inputs) {
  std::vector<Contribution> contributions;
  for (const ExpertInput& input : inputs) {
    Contribution& one = contributions.emplace_back();
    one.centre.assign(input.x.begin(), input.x.end());
    for (Straying& straying : one.straying) straying.variance.resize(input.x.size());
    one.scale(input.weight);
  }
  return contributions;
}

void Contribution::scale(double factor) {
  for (float& value : centre) value = static_cast<float>(value * factor);
  for (Straying& one : straying) {
    for (float& variance : one.variance) variance = static_cast<float>(variance * squared(factor));
  }
}

}  // namespace fmoe::reference
