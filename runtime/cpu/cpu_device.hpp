#pragma once

#include "runtime/attachment.hpp"

namespace fmoe::cpu {

// A GPU emulated on the host. Each stream is a thread, so launches are really asynchronous. It has the wave
// size and matrix units of the AMD target `like`, or NVIDIA's when that is empty.
std::unique_ptr<Device> open_device(const std::string& like);

// The caller has no stream of ours, so work has finished when run() returns.
std::unique_ptr<Attachment> attach_device();

}  // namespace fmoe::cpu
