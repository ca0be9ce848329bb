// The device source, built by the host compiler for the cpu back end. Compiled once for each wave size.

#include "kernels/host_kernels.hpp"

#include "kernels/device/experts_bf16.cuh"
#include "kernels/device/experts_ds_fp4.cuh"
#include "kernels/device/experts_fp8_block.cuh"
#include "kernels/device/experts_mxfp4.cuh"
#include "kernels/device/experts_nvfp4.cuh"
#include "kernels/device/experts_q4_0.cuh"
#include "kernels/device/grouped_lora.cuh"
#include "kernels/device/handshake.cuh"
#include "kernels/device/hybrid.cuh"
#include "kernels/device/limits.cuh"
#include "kernels/device/moe_align.cuh"
#include "kernels/device/router.cuh"

namespace fmoe {

template <>
std::span<const HostKernel> host_kernels<FMOE_WAVE>() {
  return device::registered_kernels();
}

}  // namespace fmoe
