#pragma once

// One case of `moe_align`: its id, its inputs and its judge.

#include "suites/case.hpp"

namespace fmoe {

FMOE_DECLARE_JSON(AlignShape);

constexpr const char* kAlignOp = "moe_align";

enum class AlignIds {
  uniform,
  skewed,   // A few experts get most routes, and many get none.
  one,      // Every route to one expert.
  last,     // Mostly the highest experts.
  full,     // Whole blocks, with no padding.
  remote,   // Id -1 among valid ones, as under expert parallelism.
  absent,   // Every id is -1.
  ragged,   // One route over a whole number of blocks in every bin: all of the capacity is used.
  extra,    // Id E among valid ones.
  invalid,  // Ids below 0 and above E among valid ones.
  none,     // No id is kept.
};
FMOE_NAMES(AlignIds, "uniform", "skewed", "one", "last", "full", "remote", "absent", "ragged", "extra",
           "invalid", "none")

struct AlignSpec {
  int E, T, k, B;  // As in case ids.
  AlignIds ids = AlignIds::uniform;
  int calls = 0;
  bool fresh = false;
};

Case align_case(const AlignSpec& spec, Level level, Reach reach = Reach::everywhere);
Case parse_align(const std::string& parameters);

}  // namespace fmoe
