#include "runtime/cuda/cuda_code.hpp"

#include <dlfcn.h>

#include <fmt/format.h>

#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe::cuda {
namespace {

bool supports(const SharedLibrary& nvrtc, int arch) {
  int count = 0;
  nvrtc.require<int(int*)>("nvrtcGetNumSupportedArchs")(&count);
  std::vector<int> archs(count);
  nvrtc.require<int(int*)>("nvrtcGetSupportedArchs")(archs.data());
  return contains(archs, arch);
}

}  // namespace

gpu::Code compile(const std::string& library, const Program& program, const CodeTarget& target) {
  const gpu::Compiler nvrtc(library, gpu::Vendor::cuda);
  int major = 0;
  int minor = 0;
  nvrtc.library().require<int(int*, int*)>("nvrtcVersion")(&major, &minor);
  const std::string version = fmt::format("{}.{}", major, minor);
  // A cubin loads on any driver of its own major version, or a later one.
  if (target.driver_version && major > *target.driver_version / 1000) {
    throw DeviceError(
        fmt::format("NVRTC {} is too new for a CUDA {} driver", version, *target.driver_version / 1000));
  }
  if (!supports(nvrtc.library(), target.arch))
    throw Unsupported(fmt::format("NVRTC {} does not support sm_{}", version, target.arch));
  // NVRTC opens its builtins by soname, which the loader cannot find inside a pip wheel.
  dlopen((fs::path(library).parent_path() / ("libnvrtc-builtins.so." + version)).c_str(),
         RTLD_NOW | RTLD_LOCAL);
  // The suffix allows wgmma.
  const bool is_hopper = target.arch == 90 && major >= 12;
  const std::vector<std::string> flags = {
      fmt::format("--gpu-architecture=sm_{}{}", target.arch, is_hopper ? "a" : ""), "--std=c++17",
      "-lineinfo", fmt::format("-DFMOE_PLANTABLE={:d}", target.plantable)};
  return {fmt::format("NVRTC {} ({})", version, library),
          nvrtc.compile(program, flags, target.cache_directory)};
}

gpu::Code embedded_ptx(const Program& program, const CodeTarget& target) {
  for (int arch = target.arch; arch > 0; --arch) {
    if (auto image = gpu::prebuilt_image(program, target.plantable, fmt::format("sm_{}.ptx", arch))) {
      return {fmt::format("embedded PTX for sm_{}", arch), *image};
    }
  }
  throw DeviceError(
      fmt::format("this build has no PTX for sm_{} (build it with clang and FMOE_GPUS=all)", target.arch));
}

}  // namespace fmoe::cuda
