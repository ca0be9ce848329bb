#pragma once

#include <map>
#include <optional>

#include "kernels/device/faults.cuh"
#include "runtime/device.hpp"

namespace fmoe {

// Every program of device code, one for each operation.
std::vector<Program> kernel_programs();

// `early` is for kernels that call wait_for_previous_kernel().
enum class Start { in_order, early };

// Our kernels, loaded on one device and bound to one stream.
class Launcher {
 public:
  Launcher(Device& device, Stream& stream, KernelFault fault = KernelFault::none);
  // With the code already loaded, by program name.
  using Modules = std::map<std::string, std::unique_ptr<Module>>;
  Launcher(Device& device, Stream& stream, Modules modules);

  template <typename Arguments>
  void launch(const std::string& program, const std::string& kernel, int blocks, int threads,
              size_t shared_bytes, const Arguments& arguments, Start start = Start::in_order) {
    m_stream.launch({find(program, kernel), blocks, threads, shared_bytes,
                     std::as_bytes(std::span(&arguments, 1)), start == Start::early});
  }

  Device& device() const { return m_device; }
  Stream& stream() const { return m_stream; }
  int wave() const { return m_device.info().wave; }
  bool has_wide_tiles(const std::string& program) const { return m_modules.at(program)->has_wide_tiles(); }
  KernelFault fault() const { return m_fault; }
  bool planted(KernelFault fault) const { return fault == m_fault; }
  std::map<std::string, CodeOrigin> origins() const;

 private:
  Kernel find(const std::string& program, const std::string& kernel);

  Device& m_device;
  Stream& m_stream;
  KernelFault m_fault;
  Modules m_modules;
  std::map<std::string, Kernel> m_kernels;
};

// One implementation of an operation. `launch` never allocates or synchronises, so it can be captured; its
// workspace is 256-byte aligned and need not be cleared.
template <typename Shape, typename Buffers>
struct KernelPath {
  const char* name;
  const char* description;
  const char* uses;  // "op/name" of the path that this one calls, or null.
  std::optional<std::string> (*why_unsupported)(const DeviceInfo&,
                                                const Shape&);  // Null when it takes every shape.
  size_t (*workspace_bytes)(const Shape&);
  void (*launch)(Launcher&, const Shape&, const Buffers&, std::byte* workspace);
};

}  // namespace fmoe
