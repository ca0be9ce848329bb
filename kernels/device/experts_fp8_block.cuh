#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(fp8_block, Fp8Block)
}  // namespace fmoe::device
