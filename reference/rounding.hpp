#pragma once

#include <compare>

namespace fmoe::reference {

// Every implementation may round g, u, a and each weighted route to bf16. These are further liberties, which
// one must declare.
struct Rounding {
  bool route_factors = false;     // y and w round to bf16 before their product.
  bool approximate_tanh = false;  // gelu_tanh uses the hardware's tanh, good to 2^-11.
  bool bf16_products = false;     // Products, and sums within 64 of them, round to bf16.

  auto operator<=>(const Rounding&) const = default;
};

}  // namespace fmoe::reference
