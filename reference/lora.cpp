#include "reference/lora.hpp"

#include <fmt/format.h>

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "core/wide_loops.hpp"
#include "reference/dot.hpp"

namespace fmoe::reference {
namespace {

// A matrix whose elements are known to within a radius.
class UncertainMatrix {
 public:
  template <typename At>
  UncertainMatrix(size_t rows, size_t depth, At at) : rows(rows), depth(depth) {
    m_centres.reserve(rows * depth);
    m_radii.reserve(rows * depth);
    for (size_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < depth; ++i) {
        const Interval value = at(row, i);
        m_centres.push_back(value.centre());
        m_radii.push_back(value.radius());
        m_integers = m_integers && value.low == value.high && value.low == std::trunc(value.low);
      }
    }
  }

  Interval at(size_t row, size_t i) const {
    return Interval::around(m_centres[row * depth + i], m_radii[row * depth + i]);
  }

  UncertainMatrix transposed() const {
    return {depth, rows, [this](size_t row, size_t i) { return at(i, row); }};
  }

  // One of our rows times one of `other`'s.
  FMOE_WIDE_LOOPS Interval dot(size_t row, const UncertainMatrix& other, size_t other_row,
                               const Rounding& rounding) const {
    const double* mine = m_centres.data() + row * depth;
    const double* my_radii = m_radii.data() + row * depth;
    const double* theirs = other.m_centres.data() + other_row * depth;
    const double* their_radii = other.m_radii.data() + other_row * depth;
    double sum = 0;
    double magnitude = 0;
    double squares = 0;
    double worst = 0;
    double variance = 0;
#pragma omp simd reduction(+ : sum, magnitude, squares, worst, variance)
    for (size_t i = 0; i < depth; ++i) {
      const double product = mine[i] * theirs[i];
      const double error =
          (std::abs(mine[i]) + my_radii[i]) * their_radii[i] + my_radii[i] * std::abs(theirs[i]);
      sum += product;
      magnitude += std::abs(product);
      squares += product * product;
      worst += error;
      variance += error * error;
    }
    const bool exact = m_integers && other.m_integers && magnitude <= kMostExactQuanta;
    const double inherited = Dot{.inherited_worst = worst, .inherited_variance = variance}.inherited();
    const double accumulation = exact ? 0 : addition_error(depth, magnitude + worst);
    const double parts = rounding.partial_sums ? kSigmas * 0x1p-8 * std::sqrt(squares + variance) : 0;
    return Interval::around(sum, inherited + accumulation + parts);
  }

  size_t rows;
  size_t depth;

 private:
  std::vector<double> m_centres;
  std::vector<double> m_radii;
  bool m_integers = true;
};

UncertainMatrix decoded(const uint16_t* values, size_t rows, size_t depth) {
  return {rows, depth,
          [&](size_t row, size_t i) { return Interval::around(decode_bf16(values[row * depth + i])); }};
}

// Where an expert's real rows lie.
struct ExpertRows {
  size_t input = 0;
  size_t output = 0;
  size_t count = 0;
};

std::vector<ExpertRows> rows_of_experts(const LoraShape& shape, const LoraBuffers& buffers) {
  std::vector<ExpertRows> all;
  ExpertRows next;
  for (int expert = 0; expert < shape.experts; ++expert) {
    const size_t split = buffers.splits[expert];
    next.count = shape.padded == PaddedSide::none ? split : buffers.real_splits[expert];
    all.push_back(next);
    next.input += shape.padded == PaddedSide::input ? split : next.count;
    next.output += shape.padded == PaddedSide::output ? split : next.count;
  }
  return all;
}

void compute_expert(const LoraShape& shape, const LoraBuffers& in, const Rounding& rounding, size_t expert,
                    const ExpertRows& rows, LoraOutputs<Interval>& outputs) {
  const size_t rank = shape.rank;
  const size_t k = shape.inputs;
  const size_t n = shape.outputs;
  const auto write = [&](const UncertainMatrix& left, const UncertainMatrix& right, Interval* to) {
    // One expert may have most of the rows.
    parallel_for(left.rows, threads_for(left.rows * right.rows * left.depth), [&](size_t row) {
      for (size_t column = 0; column < right.rows; ++column)
        to[row * right.rows + column] = left.dot(row, right, column, rounding);
    });
  };
  const auto stored = [&](const UncertainMatrix& left, const UncertainMatrix& right) {
    std::vector<Interval> products(left.rows * right.rows);
    write(left, right, products.data());
    return UncertainMatrix(left.rows, right.rows, [&](size_t row, size_t column) {
      return at_point(products[row * right.rows + column], rounding.activations);
    });
  };
  // A framework scales in a step of its own, between bf16 tensors. A fused kernel does not.
  const auto maybe_stored = [&](Interval value) {
    return rounding.activations == Point::kept ? value : value.maybe_bf16();
  };
  const auto scaled = [&](Interval value) { return (value * Interval::around(shape.scale)).after_fp32(1); };
  auto& [y, dx, da, db] = outputs;

  const UncertainMatrix x = decoded(in.x + rows.input * k, rows.count, k);
  const UncertainMatrix a = decoded(in.a + expert * rank * k, rank, k);
  const UncertainMatrix b = decoded(in.b + expert * n * rank, n, rank);
  const UncertainMatrix h = stored(x, a);
  const std::span y_rows(y.data() + rows.output * n, rows.count * n);
  write(h, b, y_rows.data());
  for (Interval& value : y_rows) value = scaled(maybe_stored(value));

  const UncertainMatrix dy = decoded(in.dy + rows.output * n, rows.count, n);
  const UncertainMatrix g(rows.count, n,
                          [&](size_t row, size_t i) { return maybe_stored(scaled(dy.at(row, i))); });
  const UncertainMatrix dh = stored(g, b.transposed());
  write(dh, a.transposed(), dx.data() + rows.input * k);
  write(dh.transposed(), x.transposed(), da.data() + expert * rank * k);
  write(g.transposed(), h.transposed(), db.data() + expert * n * rank);
}

std::string place_of_row(const std::vector<ExpertRows>& experts, size_t ExpertRows::*first, size_t row) {
  size_t expert = experts.size() - 1;
  while (experts[expert].*first > row) --expert;
  const bool is_real = row < experts[expert].*first + experts[expert].count;
  return fmt::format("{} of expert {}", is_real ? "a row" : "padding", expert);
}

}  // namespace

LoraOutputs<Interval> lora_intervals(const LoraShape& shape, const LoraBuffers& inputs,
                                     const Rounding& rounding) {
  const size_t k = shape.inputs;
  const size_t n = shape.outputs;
  const size_t ranks = static_cast<size_t>(shape.experts) * shape.rank;
  // What no expert writes is zero: padding rows, and the gradients of an expert with no rows.
  LoraOutputs<Interval> outputs = {std::vector<Interval>(shape.output_rows() * n),
                                   std::vector<Interval>(shape.input_rows() * k),
                                   std::vector<Interval>(ranks * k), std::vector<Interval>(ranks * n)};
  const std::vector<ExpertRows> experts = rows_of_experts(shape, inputs);
  parallel_for(experts.size(), threads_for(8 * (k + n) * shape.tokens * shape.rank), [&](size_t expert) {
    if (experts[expert].count > 0) compute_expert(shape, inputs, rounding, expert, experts[expert], outputs);
  });
  return outputs;
}

LoraOutputs<Allowed> allowed_lora(const LoraShape& shape, const LoraBuffers& inputs,
                                  const Rounding& rounding) {
  const LoraOutputs<Interval> intervals = lora_intervals(shape, inputs, rounding);
  LoraOutputs<Allowed> allowed;
  for (size_t output = 0; output < allowed.size(); ++output) {
    allowed[output].reserve(intervals[output].size());
    for (const Interval& interval : intervals[output]) {
      const Interval rounded = interval.rounded_to_bf16();
      allowed[output].push_back({static_cast<float>(rounded.low), static_cast<float>(rounded.high)});
    }
  }
  return allowed;
}

std::optional<std::string> judge_lora(const LoraShape& shape, const LoraOutputs<Allowed>& allowed,
                                      const LoraBuffers& buffers, ErrorMap* where) {
  const size_t k = shape.inputs;
  const size_t n = shape.outputs;
  const size_t rank = shape.rank;
  const std::array values = {buffers.y, buffers.dx, buffers.da, buffers.db};
  const std::array<ErrorMap, 4> maps = {{{"y", "row", "output", 0, n},
                                         {"dx", "row", "input", 0, k},
                                         {"da", "expert", "weight", 0, rank * k},
                                         {"db", "expert", "weight", 0, n * rank}}};
  for (size_t output = 0; output < values.size(); ++output) {
    const std::vector<Allowed>& bounds = allowed[output];
    std::vector<bool> wrong(bounds.size());
    size_t count = 0;
    size_t first = 0;
    for (size_t i = 0; i < bounds.size(); ++i) {
      if (Interval{bounds[i].low, bounds[i].high}.holds(decode_bf16(values[output][i]))) continue;
      if (count++ == 0) first = i;
      wrong[i] = true;
    }
    if (count == 0) continue;
    if (where != nullptr) *where = draw_errors(maps[output], wrong);
    const std::vector<ExpertRows> experts = rows_of_experts(shape, buffers);
    const size_t row = first / maps[output].columns;
    const std::string place =
        output < 2 ? place_of_row(experts, output == 0 ? &ExpertRows::output : &ExpertRows::input, row)
                   : "an expert with " + count_of(experts[row].count, "row");
    return fmt::format("{}[{}][{}], in {}, is {:.6g}, outside [{:.6g}, {:.6g}]; {} of {} wrong",
                       maps[output].tensor, row, first % maps[output].columns, place,
                       decode_bf16(values[output][first]), bounds[first].low, bounds[first].high, count,
                       count_of(bounds.size(), "value"));
  }
  return std::nullopt;
}

}  // namespace fmoe::reference
