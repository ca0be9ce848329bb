#pragma once

#include "core/json.hpp"
#include "reference/rounding.hpp"

namespace fmoe {

// `rounding`, with the fields that `declared` names. Throws std::invalid_argument for an unknown key or
// value.
reference::Rounding with_declared(reference::Rounding rounding, const Json& declared);

// How it departs from the plain contract, as "rounded_gate" or "quantizer=fp8".
std::vector<std::string> liberties_of(reference::Rounding rounding);

}  // namespace fmoe
