#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(mxfp4, Mxfp4)
}  // namespace fmoe::device
