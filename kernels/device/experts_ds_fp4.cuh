#include "experts_packed.cuh"

namespace fmoe::device {
FMOE_PACKED_KERNELS(ds_fp4, DsFp4)
FMOE_QUANTIZE_KERNELS(ds_fp4, DsFp4)
}  // namespace fmoe::device

#if FMOE_WIDE_TILES
#include "sparse_ds_fp4.cuh"
#include "wide_fp4.cuh"

namespace fmoe::device {
FMOE_PACKED_WIDE_KERNELS(ds_fp4, DsFp4)
FMOE_SPARSE_KERNELS(ds_fp4)
}  // namespace fmoe::device
#endif
