#pragma once

#include "kernels/launcher.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

struct AlignBuffers {
  const int32_t* ids;
  int32_t* sorted_ids;
  int32_t* expert_ids;
  int32_t* num_post_pad;
};

using AlignPath = KernelPath<AlignShape, AlignBuffers>;

extern const AlignPath kAlignTuned;
extern const AlignPath kAlignPortable;

}  // namespace fmoe
