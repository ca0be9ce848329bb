#include "runtime/hip/hip_code.hpp"

#include <mutex>

#include <fmt/format.h>

#include "runtime/hip/architecture.hpp"

namespace fmoe::hip {

gpu::Code compile(const std::string& library, const Program& program, const std::string& target,
                  bool plantable, const std::string& cache_directory) {
  // Its LLVM keeps options in globals, so programs would not compile side by side anyway.
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const Architecture traits = architecture(target);
  const std::vector<std::string> flags = {"--offload-arch=" + target,
                                          "-O3",
                                          "-std=c++17",
                                          "-fno-strict-aliasing",
                                          "-DFMOE_AMD",
                                          fmt::format("-DFMOE_WAVE={}", traits.wave),
                                          fmt::format("-DFMOE_HAS_TILES={:d}", traits.bf16_tiles),
                                          fmt::format("-DFMOE_PLANTABLE={:d}", plantable)};
  // hiprtcVersion says 9.0 in every release, so the file's name stands for the version.
  return {fmt::format("hipRTC ({})", library),
          gpu::Compiler(library, gpu::Vendor::hip).compile(program, flags, cache_directory)};
}

gpu::Code embedded_code(const Program& program, const std::string& target, bool plantable) {
  if (auto image = gpu::prebuilt_image(program, plantable, target + ".co"))
    return {"embedded code object for " + target, *image};
  throw DeviceError(
      fmt::format("this build has no code object for {} {}", target,
                  plantable ? "with planted faults"
                            : "(build it with clang 22, and that target in FMOE_GPUS and FMOE_AMD_TARGETS)"));
}

}  // namespace fmoe::hip
