#include "lora_portable.cuh"

#if FMOE_HAS_TILES
#include "lora_narrow.cuh"
#endif
#if FMOE_WIDE_TILES
#include "lora_wide.cuh"
#endif

namespace fmoe::device {

FMOE_KERNEL(lora_store_splits, kLoraSplitsPerLaunch, LoraSplitsArguments, a) {
  take_turn();
  if (thread_index() >= a.count) return;
  a.splits[thread_index()] = a.values[0][thread_index()];
  a.real_splits[thread_index()] = a.values[1][thread_index()];
}

}  // namespace fmoe::device
