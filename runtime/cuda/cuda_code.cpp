#include "runtime/cuda/cuda_code.hpp"

#include <fmt/format.h>

#include "core/files.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "runtime/code_cache.hpp"
#include "runtime/cuda/nvrtc.hpp"

namespace fmoe::cuda {
namespace {

struct Code {
  std::string compiler;
  std::string image;
};

Code compile(const std::string& library, const Program& program, const CodeTarget& target,
             const std::string& cache_directory) {
  const Nvrtc nvrtc(library);
  // A cubin loads on any driver of its own major version, or a later one.
  if (nvrtc.major() > target.driver_version / 1000) {
    throw DeviceError(fmt::format("NVRTC {} is too new for a CUDA {} driver", nvrtc.version(),
                                  target.driver_version / 1000));
  }
  if (!nvrtc.supports(target.arch)) {
    throw DeviceError(fmt::format("NVRTC {} does not support sm_{}", nvrtc.version(), target.arch));
  }
  const std::vector<std::string> flags = {fmt::format("--gpu-architecture=sm_{}", target.arch), "--std=c++17",
                                          "-lineinfo",
                                          fmt::format("-DFMOE_PLANTABLE={:d}", target.plantable)};
  std::string key = join({library, file_stamp(library), program.name, join(flags, " ")}, "\n");
  for (const EmbeddedFile& source : program.sources) key += source.text;
  return {fmt::format("NVRTC {} ({})", nvrtc.version(), library),
          cached_code(cache_directory, key, [&] { return nvrtc.compile(program, flags); })};
}

Code embedded_ptx(const Program& program, const CodeTarget& target) {
  for (int arch = target.arch; arch > 0; --arch) {
    const std::string name =
        fmt::format("{}{}.sm_{}.ptx", program.name, target.plantable ? ".plantable" : "", arch);
    for (const EmbeddedFile& file : program.prebuilt) {
      if (file.name == name) return {fmt::format("embedded PTX for sm_{}", arch), std::string(file.text)};
    }
  }
  throw DeviceError(fmt::format("this build has no PTX for sm_{}", target.arch));
}

}  // namespace

CodeOrigin load_code(const Program& program, const CodeTarget& target, const DeviceRequest& request,
                     const std::function<void(const std::string&)>& load) {
  std::vector<std::string> rejected;
  const auto use = [&](const Code& code) {
    load(code.image);
    return CodeOrigin{code.compiler, digest(code.image), rejected};
  };
  for (const std::string& library : request.compilers) {
    try {
      return use(compile(library, program, target, request.cache_directory));
    } catch (const DeviceError& error) {
      rejected.push_back(library + ": " + error.what());
    }
  }
  try {
    return use(embedded_ptx(program, target));
  } catch (const DeviceError& error) {
    rejected.emplace_back(error.what());
    throw DeviceError("no code for the GPU: " + join(rejected, "; "));
  }
}

}  // namespace fmoe::cuda
