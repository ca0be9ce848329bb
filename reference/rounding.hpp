#pragma once

#include <compare>

#include "spec/shapes.hpp"

namespace fmoe::reference {

// Whether a value is rounded to bf16.
enum class Point { either, kept, rounded };
FMOE_NAMES(Point, "either", "kept", "rounded")

// What happens to x and a before they meet the weights. docs/formats.md defines each.
enum class Quantizer { none, fp8_power_of_two, fp8, int8_32, int8_16, q8_1 };
FMOE_NAMES(Quantizer, "none", "fp8_power_of_two", "fp8", "int8_32", "int8_16", "q8_1")

enum class Products {
  fp32,
  bf16,       // Products, and sums within 64 of them, round to bf16.
  fp8_tiles,  // Hopper's FP8 matrix units keep 14 bits of a sum.
};
FMOE_NAMES(Products, "fp32", "bf16", "fp8_tiles")

// Whose conventions an alignment follows. docs/engines.md compares them.
enum class Dialect { freetoken, sgl_kernel, vllm, vllm_any_tail };
FMOE_NAMES(Dialect, "freetoken", "sgl_kernel", "vllm", "vllm_any_tail")

// The arithmetic and the conventions that an implementation declares. Any may round each weighted route to
// bf16.
struct Rounding {
  Point projections = Point::either;  // g and u.
  Point activations = Point::either;
  Quantizer quantizer = Quantizer::none;
  Products products = Products::fp32;
  bool route_factors = false;     // y and w round to bf16 before their product.
  bool approximate_tanh = false;  // gelu_tanh, or a router's sigmoid, uses a tanh that is good to 2^-11.
  bool partial_sums = false;     // A sum is taken in parts, each rounded to bf16: routes, or LoRA's products.
  bool rounded_gate = false;     // The gated g rounds to bf16 before it meets u.
  bool bf16_route_sum = false;   // The sum over routes rounds to bf16 after each one.
  bool unbiased_scores = false;  // A router adds its bias to the scores, and takes it off again.
  bool nonfinite_repeats = false;  // A router may repeat an expert in a row whose logits are not all finite.
  Dialect dialect = Dialect::freetoken;

  auto operator<=>(const Rounding&) const = default;
};

}  // namespace fmoe::reference
