#include "runtime/backend.hpp"

#include <regex>

#include "runtime/cpu/cpu_device.hpp"
#include "runtime/cuda/cuda_code.hpp"
#include "runtime/cuda/cuda_device.hpp"
#include "runtime/hip/hip_code.hpp"
#include "runtime/hip/hip_device.hpp"

namespace fmoe {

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
  if (std::regex_match(target, std::regex("sm_[0-9]{2,3}"))) return "cuda";
  if (target.size() < 40 &&
      std::regex_match(target, std::regex("gfx([0-9a-f]{3,4}|[0-9-]+-generic)(:sramecc[+-])?(:xnack[+-])?")))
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
