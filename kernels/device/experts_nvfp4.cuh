#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(nvfp4, Nvfp4)
}  // namespace fmoe::device
