#pragma once

#include <string_view>

namespace fmoe {

// How a back end's reason starts when it passed every training step on one rank, and failed only with another
// rank's routes, which nobody asked for.
constexpr std::string_view kOnlyUnderExpertParallelism = "only under expert parallelism";

}  // namespace fmoe
