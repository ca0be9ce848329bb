#include "probes/behaviour/driver_errors.hpp"

#include <array>
#include <span>

#include "core/integers.hpp"

namespace fmoe {
namespace {

constexpr auto kCudaErrors = std::to_array<DriverError>({
    {2, "The driver could not reserve memory", "Raise ulimit -v, and stop the processes that fill the GPU"},
    {3, "The driver did not start", "Look for NVRM lines in dmesg; load nvidia and nvidia-uvm, or reboot"},
    {34, "The libcuda that was loaded is the toolkit's link-time stub",
     "Take the stubs folder off the loader's path"},
    {35, "The driver is older than the runtime", "Upgrade the driver"},
    {46, "The GPU is held exclusively, or closed to compute",
     "Stop its other user, or run nvidia-smi -c DEFAULT"},
    {100, "The driver sees no GPU that this process may use",
     "Check CUDA_VISIBLE_DEVICES, /dev/nvidia*, and that a container was given its GPUs"},
    {101, "A device's number names nothing", "Correct CUDA_VISIBLE_DEVICES"},
    {102, "The virtual GPU has no licence", "Check the licence server with nvidia-smi -q"},
    {214, "The GPU's memory has an uncorrectable error",
     "Have the GPU reset, and read nvidia-smi -q -d ECC,ROW_REMAPPER"},
    {304, "A system call of the driver's was refused",
     "Let the container's seccomp and device rules through to /dev/nvidia*"},
    {801, "The driver does not support this GPU or mode", "Install a driver that is newer than the GPU"},
    {802, "The NVSwitch fabric is not ready",
     "Start nvidia-fabricmanager on the host, in the driver's version"},
    {803, "libcuda and the kernel module are of different versions",
     "Put the host's libcuda first on the loader's path, or reboot after an upgrade"},
    {804, "A compat libcuda is in use, which this GPU does not allow",
     "Take the compat folder off the loader's path, or upgrade the host's driver"},
    {805, "The MPS daemon does not answer",
     "Start nvidia-cuda-mps-control, or unset CUDA_MPS_PIPE_DIRECTORY"},
    {806, "A call to the MPS server failed", "Restart the MPS daemon"},
    {807, "The MPS server is not ready", "Wait for it, or restart the MPS daemon"},
    {808, "The MPS server has all the clients that it can take", "Stop one of them"},
    {999, "The driver gave no reason; often nvidia-uvm is not loaded, or did not survive a suspend",
     "Run modprobe -r nvidia-uvm && modprobe nvidia-uvm, and look for Xid lines in dmesg"},
});

constexpr auto kHipErrors = std::to_array<DriverError>({
    {2, "The runtime could not reserve memory", "Raise ulimit -v, and stop the processes that fill the GPU"},
    {3, "The runtime did not start", "Look for amdgpu lines in dmesg"},
    {35, "The amdgpu module is older than this ROCm needs", "Upgrade the kernel or amdgpu-dkms"},
    {100, "The runtime sees no GPU that it supports and may open",
     "Check that amdgpu is loaded, the masks, and that you can open /dev/kfd and /dev/dri (a container needs "
     "both passed in)"},
    {101, "The runtime sees no GPU, or a mask names none",
     "Check HIP_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES and /dev/kfd"},
    {304, "A system call of the runtime's was refused",
     "Let the container's seccomp and device rules through to /dev/kfd"},
    {999, "The runtime gave no reason",
     "Run it again with AMD_LOG_LEVEL=3, and look for amdgpu lines in dmesg"},
});

}  // namespace

std::optional<DriverError> explain_driver_error(const std::string& backend, const std::string& message) {
  const size_t open = message.find(" (", message.find(" failed with "));
  const std::optional<int64_t> code =
      open == std::string::npos ? std::nullopt : leading_integer(message.substr(open + 2, 6));
  if (!code) return std::nullopt;
  for (const DriverError& known : backend == "hip" ? std::span<const DriverError>(kHipErrors) : kCudaErrors) {
    if (known.code == code) return known;
  }
  return DriverError{static_cast<int>(*code), "This release does not know that code",
                     "Look for the driver's lines in dmesg"};
}

}  // namespace fmoe
