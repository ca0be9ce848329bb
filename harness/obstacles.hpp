#pragma once

#include "core/process.hpp"
#include "spec/footprint.hpp"

namespace fmoe {

// Something other than a kernel stopped a worker: a host limit, the OOM killer or a failed build. Nothing is
// known of that kernel, and the worker is of no further use.
struct Obstacle : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Whether `ulimit -v` or `ulimit -d` is in force.
bool memory_is_limited();

// Throws Obstacle if an error's text shows that the host refused memory, a thread, a process or a file.
void throw_if_host_limit(const std::string& error);

// These two throw Obstacle, or else WorkerLost. What the worker says it has used goes to `footprint`.
std::unique_ptr<WorkerProcess> start_worker(const Command& command);
Message ask_worker(Worker& worker, const Message& message, Deadline& deadline,
                   Footprint* footprint = nullptr);

}  // namespace fmoe
