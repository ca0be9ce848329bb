#pragma once

// A libamdhip64 for tests, compiled against the real headers, whose kernels run on the cpu back end. It
// enforces the documented limits, and misbehaves as real releases were reported to. $FMOE_SIMULATED_HIP is a
// comma-separated list of one profile, any extra behaviours, and a target for each device.

#include <functional>

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include "runtime/device.hpp"

namespace simulated {

struct Profile {
  int version = 0;
  std::vector<std::string> behaviours;
  std::vector<std::string> targets;
};

const Profile& profile();
bool does(std::string_view behaviour);

int current_device();
fmoe::Device& device();

struct Failure {
  hipError_t error;
};

inline void require(bool condition, hipError_t error = hipErrorInvalidValue) {
  if (!condition) throw Failure{error};
}

// The body of an entry point.
hipError_t call(const std::function<void()>& body);

enum class Memory { device, pinned, signal };

// The kind of the allocation that holds all of the range, if one does.
std::optional<Memory> memory_at(const void* address, size_t bytes);

// Queues work on a stream of the cpu back end.
using Work = std::function<void(fmoe::Stream&)>;

// Queues it, or records it under capture.
void submit(hipStream_t stream, const Work& work, hipGraphNodeType type);
void forbid_during_capture();
void synchronize_all();
fmoe::SignalOperation signal_operation(fmoe::SignalOperation::Kind kind, void* address, uint64_t value,
                                       unsigned flags);

}  // namespace simulated

struct hipGraphNode {
  hipGraphNodeType type;
  simulated::Work work;
  std::vector<hipGraphNode_t> dependencies;
};

struct ihipGraph {
  hipGraphNode_t add(hipGraphNode node);

  std::vector<std::unique_ptr<hipGraphNode>> nodes;
};
