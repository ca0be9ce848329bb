#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(q4_0, Q4)
FMOE_QUANTIZE_KERNELS(q4_0, Q4)
}  // namespace fmoe::device

#if FMOE_WIDE_TILES
#include "sparse_q4_0.cuh"
#include "wide_q4_0.cuh"

namespace fmoe::device {
FMOE_PACKED_WIDE_KERNELS(q4_0, Q4)
FMOE_SPARSE_KERNELS(q4_0)
}  // namespace fmoe::device
#endif
