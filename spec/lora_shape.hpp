#pragma once

// What `grouped_lora` is asked to do. docs/lora.md defines the results.

#include "core/names.hpp"

namespace fmoe {

// The side on which each expert's real rows are followed by padding. The other side has the real rows alone.
enum class PaddedSide { none, output, input };
FMOE_NAMES(PaddedSide, "none", "output", "input")

struct LoraShape {
  int experts = 0;
  int rank = 0;
  int inputs = 0;       // K
  int outputs = 0;      // N
  int tokens = 0;       // The real rows of all experts.
  int padded_rows = 0;  // The same with their padding.
  float scale = 1;
  PaddedSide padded = PaddedSide::none;
  bool host_splits = false;

  int input_rows() const { return padded == PaddedSide::input ? padded_rows : tokens; }
  int output_rows() const { return padded == PaddedSide::output ? padded_rows : tokens; }
};

// Each is 16-byte aligned.
struct LoraBuffers {
  const int32_t* splits = nullptr;       // [E], with the padding. In host memory if the shape says so.
  const int32_t* real_splits = nullptr;  // The same without. Null where there is no padding.
  const uint16_t* x = nullptr;
  const uint16_t* a = nullptr;
  const uint16_t* b = nullptr;
  const uint16_t* dy = nullptr;
  uint16_t* y = nullptr;
  uint16_t* dx = nullptr;
  uint16_t* da = nullptr;
  uint16_t* db = nullptr;
};

}  // namespace fmoe
