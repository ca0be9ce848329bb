#include "experts_combine.cuh"
#include "experts_portable.cuh"

#if FMOE_HAS_TILES
#include "experts_decode.cuh"
#include "experts_prefill.cuh"
#endif

namespace fmoe::device {
FMOE_PORTABLE_KERNELS(bf16, Bf16)
}

#if FMOE_WIDE_TILES
#include "wide_bf16.cuh"

namespace fmoe::device {
FMOE_WIDE_KERNELS(bf16, Bf16)
}  // namespace fmoe::device
#endif
