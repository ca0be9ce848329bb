#pragma once

// The weight formats that our own kernels read, on the device and on the CPU. Other formats need no entry.

#include <span>

#include "kernels/cpu/rows.hpp"
#include "spec/layer.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

struct OwnFormat {
  Format format;
  RowFormat rows;               // Which row kernel the CPU takes.
  const char* benchmark_model;  // The preset that `bench` times it at.

  Activation activation = Activation::silu;  // That of the models which are stored this way.
  bool packed = true;                        // Otherwise it takes interleaved rows or not, as asked.
  bool takes_weight_on_input = true;
  bool takes_fnuz = false;
  InputType inputs = InputType::none;  // What x and a are quantised to.
  int input_block = 0;                 // The inputs that share a scale, where they are quantised.

  // Whether it takes gate and up rows that alternate, or else rows that do not.
  bool takes_interleaving(bool interleaved) const {
    return !packed || interleaved == (activation == Activation::gpt_oss_swiglu);
  }
};

std::span<const OwnFormat> own_format_table();
std::vector<Format> own_formats();

// Null when we have no kernel for it.
const OwnFormat* find_own_format(Format format);
// Throws std::invalid_argument instead.
const OwnFormat& own_format(Format format);

RowShape row_shape(const MatrixShape& shape);

}  // namespace fmoe
