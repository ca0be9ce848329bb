#include "runtime/backend.hpp"

#include <regex.h>

#include "runtime/cpu/cpu_device.hpp"
#include "runtime/cuda/cuda_code.hpp"
#include "runtime/cuda/cuda_device.hpp"
#include "runtime/hip/hip_code.hpp"
#include "runtime/hip/hip_device.hpp"

namespace fmoe {
namespace {

// With glibc's matcher, since std::regex takes seconds to compile.
bool matches_expression(const char* expression, const std::string& text) {
  regex_t compiled;
  if (regcomp(&compiled, expression, REG_EXTENDED | REG_NOSUB) != 0) throw std::bad_alloc();
  const bool matches = regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return matches;
}

}  // namespace

DeviceList list_devices(const DeviceRequest& request) {
  if (request.backend == "cuda") return cuda::list_devices(request);
  if (request.backend == "hip") return hip::list_devices(request.library);
  return {.devices = {open_device(request)->info()}};
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  if (request.backend == "cuda") return cuda::open_device(request);
  if (request.backend == "hip") return hip::open_device(request);
  if (request.backend == "cpu") return cpu::open_device(request.like);
  throw DeviceError("there is no " + request.backend + " back end");
}

std::unique_ptr<Attachment> attach_device(const AttachRequest& request) {
  if (request.backend == "cuda") return cuda::attach_device(request);
  return request.backend == "hip" ? hip::attach_device(request) : cpu::attach_device();
}

std::optional<std::string> backend_of_target(const std::string& target) {
  if (matches_expression("^sm_[0-9]{2,3}$", target)) return "cuda";
  if (target.size() < 40 &&
      matches_expression("^gfx([0-9a-f]{3,4}|[0-9-]+-generic)(:sramecc[+-])?(:xnack[+-])?$", target))
    return "hip";
  return std::nullopt;
}

std::string compile_for(const std::string& target, const std::string& compiler, const Program& program,
                        const std::string& cache_directory) {
  if (backend_of_target(target) == "hip")
    return hip::compile(compiler, program, target, false, cache_directory).compiler;
  return cuda::compile(compiler, program,
                       {.arch = std::stoi(target.substr(3)), .cache_directory = cache_directory})
      .compiler;
}

}  // namespace fmoe
