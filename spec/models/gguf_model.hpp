#pragma once

#include "spec/model.hpp"
#include "spec/models/gguf_header.hpp"

namespace fmoe::models {

// Layers whose tensors differ in any type or shape are different kinds. Throws DenseModel or BadGguf, with
// the reason alone.
Model read_gguf_model(const GgufHeader& header);

// For people: "Q4_K" if that is the type of all three projections, else "Q4_K/Q4_K/Q6_K" for gate, up and
// down.
std::string ggml_type_words(const MoeLayer& layer, const Projections& projections);

}  // namespace fmoe::models
