#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(fp8_block, Fp8Block)
}  // namespace fmoe::device

#if FMOE_WIDE_TILES
#include "wide_fp8.cuh"

namespace fmoe::device {
FMOE_PACKED_WIDE_KERNELS(fp8_block, Fp8Block)
}  // namespace fmoe::device
#endif
