#include "suites/ops/experts_data.hpp"

#include <cmath>
#include <numeric>

#include "core/parallel.hpp"
#include "core/random.hpp"
#include "core/wide_loops.hpp"
#include "formats/weights.hpp"
#include "kernels/formats.hpp"

namespace fmoe {
namespace {

// Column 0 of x and the gate's one weight both hold this, so g = 64 and the gate is exactly one.
constexpr float kGateAnchor = 8;

float power_of_two(Random& random, int lowest, int highest) {
  return std::ldexp(1.0F, random.between(lowest, highest));
}

bool has_exact_activations(ExpertsData data) {
  return data == ExpertsData::down || data == ExpertsData::exact;
}

// Each row has its own generator, so the result does not depend on the number of threads.
template <typename Fill>
Buffer matrix(size_t rows, size_t columns, uint64_t seed, Fill fill) {
  Buffer buffer(rows * columns * sizeof(uint16_t));
  parallel_for(rows, threads_for(rows * columns), [&](size_t row) {
    Random random(Random(seed + row).next());
    fill(row, buffer.as<uint16_t>().subspan(row * columns, columns), random);
  });
  return buffer;
}

FMOE_WIDE_LOOPS void fill_dense(std::span<uint16_t> row, float scale, const Random random) {
  uint16_t* values = row.data();
#pragma omp simd
  for (size_t i = 0; i < row.size(); ++i) values[i] = cut_to_bf16(random.after(i).bell() * scale);
}

void fill_selector(Format format, std::span<uint16_t> row, size_t column, float value) {
  std::ranges::fill(row, 0);
  write_number(format->codes().code, reinterpret_cast<uint8_t*>(row.data()),
               static_cast<int64_t>(column % row.size()), value);
}

// Other formats cannot hold the powers of two that make a route exact, so they draw their own selectors.
bool is_unquantised(Format format) { return code_bits(format->codes().code) == 16; }

float unit_variance(int depth) { return 1 / std::sqrt(static_cast<float>(depth)); }

}  // namespace

Buffer draw_tokens(const ExpertsShape& shape, ExpertsData data, int distinct, uint64_t seed) {
  // 2^-20 underflows fp16 and 2^17 overflows it; 4 and 16 reach the clamps.
  constexpr std::array kScales = {1.0F,    0x1p9F, 0x1p-20F, 4.0F, 1.0F, 16.0F,
                                  0x1p-7F, 1.0F,   0x1p17F,  1.0F, 0.0F};
  // Some engines keep the scales of int8 inputs in fp16. Packed selectors have no anchor to keep a large gate
  // open.
  constexpr std::array kNarrowScales = {1.0F, 4.0F, 0x1p-6F, 1.0F, 16.0F, 0x1p-3F,
                                        1.0F, 2.0F, 0.5F,    1.0F, 0.0F};
  const bool packed = !is_unquantised(shape.format);
  const OwnFormat* own = find_own_format(shape.format);
  const bool has_int8_inputs = own != nullptr && own->inputs == InputType::int8;
  const auto& scales = has_int8_inputs || (packed && has_exact_activations(data)) ? kNarrowScales : kScales;
  Buffer x =
      matrix(shape.tokens, shape.hidden, seed, [&](size_t token, std::span<uint16_t> row, Random& random) {
        const float scale = scales.at(token % scales.size());
        // Exact data has no zero token: every token must be able to show an error of scale.
        fill_dense(row, has_exact_activations(data) && scale == 0 ? 1 : scale, random);
        if (has_exact_activations(data) && !packed) row[0] = cut_to_bf16(kGateAnchor);
      });
  Random random(seed);
  const auto row = [&](size_t token) { return x.as<uint16_t>().subspan(token * shape.hidden, shape.hidden); };
  for (int token = distinct; token < shape.tokens; ++token)
    std::ranges::copy(row(random.below(distinct)), row(token).begin());
  return x;
}

Tensors draw_gate_up(const ExpertsShape& shape, ExpertsData data, uint64_t seed) {
  const bool dense = !has_exact_activations(data);
  if (dense || !is_unquantised(shape.format)) {
    const float typical = dense ? 1.5F * unit_variance(shape.hidden) : 1.5F;
    return draw_experts(shape.gate_up(), {.seed = seed, .typical = typical, .dense = dense, .parts = 2},
                        shape.experts);
  }
  const size_t units = shape.intermediate;
  return {matrix(2 * units * shape.experts, shape.hidden, seed,
                 [&](size_t index, std::span<uint16_t> row, Random& random) {
                   const bool is_gate = (shape.interleaved() ? index : index / units) % 2 == 0;
                   if (is_gate) {
                     fill_selector(shape.format, row, 0, kGateAnchor);
                   } else {
                     const int column = random.between(1, std::max(shape.hidden - 1, 1));
                     const float sign = random.sign();
                     fill_selector(shape.format, row, column, sign * power_of_two(random, -7, -5));
                   }
                 })};
}

Tensors draw_down(const ExpertsShape& shape, ExpertsData data, uint64_t seed, int spread) {
  const bool dense = data == ExpertsData::dense || data == ExpertsData::down;
  if (dense || !is_unquantised(shape.format)) {
    const float typical = dense ? unit_variance(shape.intermediate) : 1;
    return draw_experts(shape.down(), {.seed = seed, .typical = typical, .dense = dense}, shape.experts,
                        spread);
  }
  const size_t shift = Random(seed).below(shape.intermediate);
  const size_t rows = static_cast<size_t>(shape.hidden) * shape.experts;
  return {matrix(rows, shape.intermediate, seed, [&](size_t index, std::span<uint16_t> row, Random& random) {
    // Consecutive columns show as many different activations as there are rows; experts start apart.
    const float sign = random.sign();
    fill_selector(shape.format, row, index + index / shape.hidden + shift,
                  sign * power_of_two(random, -1, 1));
  })};
}

Tensors draw_dense_layer(const ExpertsShape& shape) {
  Tensors tensors = draw_gate_up(shape, ExpertsData::dense, 1);
  std::ranges::copy(draw_down(shape, ExpertsData::dense, 2), std::back_inserter(tensors));
  return tensors;
}

Buffer draw_route_weights(const ExpertsShape& shape, ExpertsData data, uint64_t seed) {
  // Routers scale their weights, or leave them unnormalised and tiny.
  constexpr std::array kScales = {1.0F, 1.0F, 2.5F, 0x1p-14F};
  Random random(seed);
  std::vector<float> weights;
  for (int token = 0; token < shape.tokens; ++token) {
    const bool one_route =
        data == ExpertsData::down || (data == ExpertsData::gate_up && random.below(2) == 0);
    const bool exact = data == ExpertsData::exact || (one_route && random.below(2) == 0);
    const int live = random.below(shape.top_k);
    const float scale = kScales.at(random.below(kScales.size()));
    for (int j = 0; j < shape.top_k; ++j) {
      const float weight = exact ? power_of_two(random, -3, 0) : scale * (0.05F + random.uniform());
      weights.push_back(one_route && j != live ? 0 : weight);
    }
  }
  return Buffer::of(weights);
}

Buffer draw_routes(const ExpertsShape& shape, Routing routing, uint64_t seed) {
  Random random(seed);
  std::vector<int32_t> preference(shape.experts);
  std::iota(preference.rbegin(), preference.rend(), 0);
  random.shuffle(std::span(preference).subspan(routing == Routing::same ? 1 : 0));
  std::vector<int32_t> ids;
  for (int token = 0; token < shape.tokens; ++token) {
    std::vector<int32_t> left = preference;
    if (routing == Routing::same) left.resize(shape.top_k);
    for (int j = 0; j < shape.top_k; ++j) {
      int pick = random.below(static_cast<int>(left.size()));
      if (routing == Routing::skewed || routing == Routing::repeated)
        pick = random.below(1 + random.below(1 + pick));
      ids.push_back(left[pick]);
      if (routing != Routing::repeated) left.erase(left.begin() + pick);
    }
  }
  const std::array<int32_t, 6> outside = {-1, shape.experts, -2, INT32_MAX, shape.experts + 1, INT32_MIN};
  for (int route = 0; drops_routes(routing) && route < shape.routes(); ++route) {
    if (route / shape.top_k != 1 && random.below(3) != 0) continue;
    ids[route] = outside.at(routing == Routing::invalid ? random.below(outside.size()) : 0);
  }
  return Buffer::of(ids);
}

}  // namespace fmoe
