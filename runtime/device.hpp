#pragma once

// One interface over every back end. It holds only what the CUDA driver API and HIP's module API share.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/embedded.hpp"

namespace fmoe {

class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class OutOfMemory : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// The runtime says that it does not have a feature, which is no fault.
class Unsupported : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

struct DeviceInfo {
  std::string name;
  std::string uuid;
  std::string pci;
  std::string arch;  // "sm_90", "gfx942"
  size_t memory_bytes = 0;
  int wave = 32;
  bool bf16_tiles = true;   // Has matrix units for bf16.
  bool exclusive = false;   // Only one process may use it at a time.
  int other_processes = 0;  // Computing on it now.
  bool simulated = false;   // The runtime is a test double.
};

// A kernel compiled by the host compiler, for the cpu back end.
struct HostKernel {
  const char* name;
  void (*run)(const void* arguments);
  size_t argument_bytes = 0;
};

// One translation unit of kernels, in every form that a back end can load.
struct Program {
  std::string name;                        // Its main source is "<name>.cuh".
  std::span<const EmbeddedFile> sources;   // For the run-time compiler.
  std::span<const EmbeddedFile> prebuilt;  // "<name>[.plantable].<arch>.ptx", and ".co" for AMD.
  std::span<const HostKernel> wave32;
  std::span<const HostKernel> wave64;
};

// Which code a back end really loaded.
struct CodeOrigin {
  std::string compiler;
  std::string hash;
  std::vector<std::string> rejected;  // Compilers that were passed over, each with the reason.
};

using Kernel = const void*;

class Module {
 public:
  virtual ~Module() = default;
  virtual Kernel kernel(const std::string& name) = 0;
  virtual const CodeOrigin& origin() const = 0;
  // Whether it was built for Hopper's matrix instructions and shared memory.
  virtual bool has_wide_tiles() const = 0;
};

struct Launch {
  Kernel kernel = nullptr;
  int blocks = 1;  // Grids are one-dimensional: the other dimensions stop at 65535.
  int threads = 1;
  size_t shared_bytes = 0;
  std::span<const std::byte> arguments;  // The kernel's one parameter, a struct. Copied at launch.
  // The kernel calls wait_for_previous_kernel(), so it may start early where the device and the code can.
  bool may_start_early = false;
};

// A word that the host and streams both read and write.
using Signal = std::shared_ptr<uint64_t>;

struct SignalOperation {
  enum class Kind { write, wait };  // A wait ends once the signal is at least `value`.
  Kind kind = Kind::write;
  uint64_t* signal = nullptr;
  uint64_t value = 0;
};

// The parameters of an explicit graph node. Before ROCm 10 a graph points into them, so they must outlive it.
struct SignalNode {
  SignalOperation operation;
  std::array<uint64_t, 6> native{};  // The back end's own form of the operation.
};

enum class Capability { stream_signals, signal_nodes, host_calls };

class Graph {
 public:
  virtual ~Graph() = default;
  // Queues the graph on the stream that captured it, which must outlive the graph.
  virtual void replay() = 0;
  virtual size_t node_count() const = 0;
};

class Stream {
 public:
  virtual ~Stream() = default;
  virtual void launch(const Launch& launch) = 0;
  // Between any two of device and pinned memory.
  virtual void copy(void* destination, const void* source, size_t bytes) = 0;
  virtual void signal(const SignalOperation& operation) = 0;
  // The function must not call the GPU's API.
  virtual void call_host(void (*function)(void*), void* argument) = 0;

  virtual void begin_capture() = 0;
  virtual std::unique_ptr<Graph> end_capture() = 0;
  virtual bool is_capturing() const = 0;
  // Both only under capture. The graph holds `resource` until its last replay has finished.
  virtual void add_signal_node(SignalNode& node) = 0;
  virtual void keep_alive(std::shared_ptr<void> resource) = 0;

  // Throws the first error of the queued work.
  virtual void synchronize() = 0;

  // Ordered after the queued work, and never captured. An upload's source must last until the stream has
  // finished; a download is complete on return.
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* device, size_t bytes) = 0;
  virtual void fill(void* device, uint32_t word, size_t words) = 0;

  // The vendor's handle, for plug-ins. Null on the cpu back end.
  virtual void* native_handle() = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;
  // Aligned to 256 bytes. Must not outlive the device.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  // Host memory that the device reaches at the same address.
  virtual std::shared_ptr<std::byte> allocate_pinned(size_t bytes) = 0;
  // Zeroed. They need not be adjacent: ROCm allocates each by itself.
  virtual std::vector<Signal> allocate_signals(size_t count) = 0;
  // On a GPU this counts every process.
  virtual size_t used_memory() = 0;
  virtual std::optional<std::string> why_unsupported(Capability capability) = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;
  // A non-zero `planted_fault` loads the build that has faults compiled in, and turns that one on.
  // Any thread may call it.
  virtual std::unique_ptr<Module> load(const Program& program, int planted_fault) = 0;
  // Waits for whatever a plug-in queued on streams of its own.
  virtual void finish_foreign_work() = 0;
  // For the calling thread. Only a process that opens several devices needs it.
  virtual void make_current() const {}
  // Lets this device's copies write the memory of another. False when the driver says that they cannot.
  virtual bool enable_peer_access(int /*peer_index*/) { return false; }
};

// The graph of whatever `enqueue` queues. An exception ends the capture too.
template <typename Enqueue>
std::unique_ptr<Graph> capture_graph(Stream& stream, Enqueue enqueue) {
  stream.begin_capture();
  try {
    enqueue();
  } catch (...) {
    // The runtime has often invalidated the capture, and that error must not replace the first.
    try {
      stream.end_capture();
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    }
    throw;
  }
  return stream.end_capture();
}

}  // namespace fmoe
