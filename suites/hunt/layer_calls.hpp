#pragma once

#include "core/random.hpp"
#include "suites/layer/envelope.hpp"

namespace fmoe {

// A random sequence of one rank's calls, in which replays of the captured sizes come between eager calls.
std::vector<LayerCall> draw_layer_calls(int rank, const EngineSizes& sizes, size_t count, Random& random);

}  // namespace fmoe
