#pragma once

#include "runtime/device.hpp"

namespace fmoe {

template <int Wave>
std::span<const HostKernel> host_kernels();

template <>
std::span<const HostKernel> host_kernels<32>();
template <>
std::span<const HostKernel> host_kernels<64>();

}  // namespace fmoe
