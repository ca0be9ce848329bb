#pragma once

// One expert's output for a few tokens, and how far right arithmetic can stray from it. docs/layer.md derives
// the variances.

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <vector>

#include "spec/layer.hpp"

namespace fmoe::reference {

// What an engine may do to the inputs of each projection, tightest first.
constexpr std::array kInputTypes = {InputType::none, InputType::int8, InputType::fp8,
                                    InputType::fp8_requantised, InputType::fp4};

// Its place in kInputTypes.
constexpr ptrdiff_t looseness_of(InputType inputs) {
  return std::ranges::find(kInputTypes, inputs) - kInputTypes.begin();
}

template <typename T>
using PerInputType = std::array<T, kInputTypes.size()>;

// Of one rounding to bf16, relative to the value's square, where the value is just above a power of two.
constexpr double kRoundingVariance = 0x1p-16 / 3;

struct ExpertInput {
  std::span<const float> x;
  double weight = 1;
  bool survives_float_quantizers = false;  // FP8 and FP4 hold x exactly, under any scale that engines use.
};

struct Straying {
  std::vector<float> variance;  // Of each output, from the errors before the last product.
  double slope_variance = 0;    // Of the part of the error that only rescales the whole output.
  double concentration = 0;     // One over the number of activations that the error mostly comes from.
};

struct Contribution {
  int expert = 0;  // kSharedExpert for the shared one.
  std::vector<float> centre;
  PerInputType<Straying> straying;

  void scale(double factor);
};

constexpr int kSharedExpert = -1;

// Writes one row of a projection, and returns its bias.
using RowReader = std::function<double(int64_t row, std::span<double> weights)>;

// How ggml quantises the inputs of a projection to int8.
struct Int8Blocks {
  size_t size = 0;  // How many successive values share a scale. Zero for all of a token's.
  // Some kernels multiply unsigned codes by the quantised inputs, and take the codes' offset off by the sum
  // of the unquantised ones. Each input's error then counts once more, times that offset. This is the size of
  // the blocks there, or zero.
  size_t size_under_offset = 0;
};

struct ExpertArithmetic {
  int intermediate = 0;
  LayerActivation activation;
  bool weight_on_input = false;
  // Where one scale serves a whole batch, the values that it is made for. Zero elsewhere.
  double largest_input = 0;
  double largest_activation = 0;
  Int8Blocks input_blocks;
  Int8Blocks activation_blocks;
  int routes = 1;             // How many experts are given the same quantised input.
  bool sums_in_fp16 = false;  // A product's running sum may be rounded to fp16 after every term.
  RowReader gate;             // Not called for an ungated activation.
  RowReader up;
  RowReader down;
};

// One for each input, already weighted.
std::vector<Contribution> bound_expert(const ExpertArithmetic& expert, std::span<const ExpertInput> inputs);

// The same for an expert that returns its input, which no engine quantises.
std::vector<Contribution> bound_identity(std::span<const ExpertInput> inputs);

}  // namespace fmoe::reference
