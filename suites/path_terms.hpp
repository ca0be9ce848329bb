#pragma once

#include "spec/engine.hpp"

namespace fmoe {

// Whether a case's shape meets every condition of a path's `takes`.
bool meets_conditions(const Json& shape, const Json& takes);

// Holds what the paths declare to the operations and their cases, so that a misspelt word cannot leave a path
// with no cases, or the wrong bounds. Throws std::invalid_argument.
void require_known_terms(const Engine& engine);

}  // namespace fmoe
