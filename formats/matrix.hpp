#pragma once

#include <cstdint>

namespace fmoe {

// Where the arrays of one projection are: those of one expert, or of all experts one after another. An array
// that the format does not have is null.
struct Matrix {
  const uint8_t* data = nullptr;
  const uint8_t* scales = nullptr;
  const uint16_t* row_terms = nullptr;  // A bias or a scale for each row.
  const uint8_t* zeros = nullptr;
  const uint8_t* groups = nullptr;
  const uint8_t* global_scale = nullptr;
};

// An fp16 scale, and then 32 codes of four bits.
constexpr int kQ4BlockBytes = 18;

}  // namespace fmoe
