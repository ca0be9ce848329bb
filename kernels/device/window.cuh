#ifndef FMOE_WINDOW_CUH
#define FMOE_WINDOW_CUH

#include "prelude.cuh"

namespace fmoe::device {
namespace {

// The part of a row-major matrix that starts at `values`. What lies outside it reads as zero.
struct Window {
  const bf16* values;
  int pitch;
  int rows;
  int columns;
};

FMOE_DEVICE Window window_at(const Window& whole, int row, int column) {
  return {whole.values + (row * whole.pitch + column), whole.pitch, whole.rows - row, whole.columns - column};
}

}  // namespace
}  // namespace fmoe::device

#endif
