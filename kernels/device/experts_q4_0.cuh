#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(q4_0, Q4)
FMOE_QUANTIZE_KERNELS(q4_0, Q4)
}  // namespace fmoe::device
