#pragma once

// Where the bytes of expert weights lie. docs/formats.md defines their values.

#include <cstdint>

#include "core/names.hpp"

namespace fmoe {

enum class Format { bf16, mxfp4, ds_fp4, q4_0, nvfp4, fp8_block };
FMOE_NAMES(Format, "bf16", "mxfp4", "ds_fp4", "q4_0", "nvfp4", "fp8_block")

constexpr Format kFormats[] = {Format::bf16, Format::mxfp4, Format::ds_fp4,
                               Format::q4_0, Format::nvfp4, Format::fp8_block};

constexpr int kQ4BlockBytes = 18;

// H and I must be multiples of this.
constexpr int size_multiple(Format format) {
  constexpr int kMultiples[] = {1, 32, 128, 32, 16, 128};
  return kMultiples[static_cast<int>(format)];
}

// One projection of every expert. An array that the format does not have is null.
struct Matrix {
  const uint8_t* data = nullptr;
  const uint8_t* scales = nullptr;
  const uint16_t* row_terms = nullptr;  // MXFP4's bf16 biases, or NVFP4's fp16 global scales.
};

// One projection of one expert.
struct MatrixShape {
  Format format;
  bool fnuz;
  int64_t rows;
  int64_t depth;

  constexpr int64_t data_bytes() const {
    if (format == Format::q4_0) return rows * depth / 32 * kQ4BlockBytes;
    if (format == Format::fp8_block) return rows * depth;
    return format == Format::bf16 ? rows * depth * 2 : rows * depth / 2;
  }

  constexpr int64_t scale_bytes() const {
    if (format == Format::bf16 || format == Format::q4_0) return 0;
    if (format == Format::fp8_block) return rows / 128 * (depth / 128) * 2;
    return rows * depth / (format == Format::nvfp4 ? 16 : 32);
  }

  constexpr int64_t row_terms() const {
    return format == Format::mxfp4 || format == Format::nvfp4 ? rows : 0;
  }
  constexpr int64_t bytes() const { return data_bytes() + scale_bytes() + 2 * row_terms(); }

  constexpr Matrix of_expert(const Matrix& all, int64_t expert) const {
    return {all.data + expert * data_bytes(), all.scales + expert * scale_bytes(),
            all.row_terms + expert * row_terms()};
  }
};

}  // namespace fmoe
