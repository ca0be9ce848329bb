#pragma once

#include <string_view>

namespace fmoe::hip {

struct Architecture {
  int wave = 32;
  bool bf16_tiles = false;
  int rdna_generation = 0;  // Of its WMMA instructions.
};

// By target name. One that we do not know gets no matrix units, and so the portable experts.
constexpr Architecture architecture(std::string_view target) {
  if (target.starts_with("gfx9") || target.starts_with("gfx8")) {
    return {64, target.starts_with("gfx90a") || target.starts_with("gfx94") || target.starts_with("gfx950")};
  }
  if (target.starts_with("gfx110") || target.starts_with("gfx115")) return {32, true, 11};
  return target.starts_with("gfx120") ? Architecture{32, true, 12} : Architecture{};
}

}  // namespace fmoe::hip
