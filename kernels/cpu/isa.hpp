#pragma once

#include <optional>
#include <string>

#include "formats/format.hpp"
#include "kernels/cpu/rows.hpp"

namespace fmoe {

// Best first.
enum class Isa { avx512, avx2, scalar };
FMOE_NAMES(Isa, "avx512", "avx2", "scalar")

struct RowPath {
  RowKernel multiply;
  const char* extension = "";  // What it uses beyond the instruction set's base.
};

// Nothing when this processor, or its operating system, lacks the instructions.
std::optional<RowPath> row_path(Isa isa, Format format);

}  // namespace fmoe
