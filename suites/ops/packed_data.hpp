#pragma once

// How a format's arrays appear in a case, and which kinds of case the format has.

#include "formats/weights.hpp"
#include "suites/case.hpp"

namespace fmoe {

// One for each of the format's arrays, with the experts as a first dimension. The codes are called `name`,
// and the others `name` and their role.
std::vector<TensorSpec> matrix_specs(const std::string& name, const MatrixShape& shape, int experts,
                                     bool pinned);

// What the sizes of its ordinary cases are built from: whole blocks, and no smaller than engines take.
int case_unit(Format format);

// The activation of the models that are stored in the format.
Activation usual_activation(Format format);

// With a bias, or with inputs in FP8, it would matter whether the weight came before or after.
bool takes_weight_on_input(Format format);
bool takes_interleaving(Format format, bool interleaved);
bool takes_fnuz(Format format);
// Whether the experts' scales can be moved many octaves apart.
bool takes_spread(Format format);

}  // namespace fmoe
