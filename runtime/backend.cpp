#include "runtime/backend.hpp"

#include "runtime/cpu/cpu_device.hpp"
#include "runtime/cuda/cuda_device.hpp"

namespace fmoe {
namespace {

[[noreturn]] void unsupported(const std::string& backend) {
  throw DeviceError("this release has no " + backend + " back end");
}

}  // namespace

DeviceList list_devices(const std::string& backend) {
  if (backend == "cpu") return {.devices = {cpu::open_device(32)->info()}};
  if (backend == "cuda") return cuda::list_devices();
  unsupported(backend);
}

std::unique_ptr<Device> open_device(const DeviceRequest& request) {
  if (request.backend == "cpu") return cpu::open_device(request.wave);
  if (request.backend == "cuda") return cuda::open_device(request);
  unsupported(request.backend);
}

}  // namespace fmoe
