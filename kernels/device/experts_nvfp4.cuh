#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(nvfp4, Nvfp4)
}  // namespace fmoe::device

#if FMOE_WIDE_TILES
#include "wide_fp4.cuh"

namespace fmoe::device {
FMOE_PACKED_WIDE_KERNELS(nvfp4, Nvfp4)
}  // namespace fmoe::device
#endif
