#include "reports/findings.hpp"

#include <array>

namespace fmoe {

std::span<const FindingText> finding_texts() {
  static constexpr auto kTexts = std::to_array<FindingText>({
      {"gpu-unusable", "a requested or visible GPU could not be reached",
       "The driver did not load, did not start or listed no device. Nothing ran, so the verdict is "
       "unverified.\n"
       "Check that the kernel module is loaded and that a container was started with its GPUs.\n"
       "--backend cpu checks the CPU paths alone."},
      {"hip-too-old", "the HIP runtime is version 5 or older",
       "Its structures and constants differ from those of HIP 6 and later, and current engines do not run on "
       "it.\n"
       "Install ROCm 6 or later, or name another libamdhip64 in FMOE_HIP."},
      {"integrated-gpu-masked", "a processor's small GPU is visible beside a card",
       "Engines would spread work over both. It is left out of the check, and env and run hide it."},
      {"ggml-without-gpu", "the llama.cpp or ollama that was checked has no back end for this host's GPU",
       "It runs on the CPU, and that is what was checked. probe lists its back ends."},
      {"simulated-runtime", "the HIP runtime is the project's test double",
       "Kernels ran on the host's processor. The report says nothing about any GPU."},
      {"compile-failed", "the run-time compiler gave an error for a target",
       "`compile` builds every kernel with the compiler that a check would try first. The message holds its "
       "log."},
      {"compiler-crashed", "the run-time compiler killed or hung its worker",
       "In a check, the next compiler or the embedded code ran instead, so the results hold, but other users "
       "of\n"
       "that compiler may fail. hipRTC crashes on a target that it does not know, and some builds of 6.0 and "
       "6.1\n"
       "on every one. FMOE_NVRTC and FMOE_HIPRTC name another library."},
      {"compiler-passed-over", "a run-time compiler could not be used",
       "It was too new for the driver, did not know the GPU, or failed. The next one, or the embedded code, "
       "ran\n"
       "instead; devices[].code in the report says which."},
      {"python-unusable", "the active Python interpreter does not answer",
       "No installed engine could be looked for. --python names another interpreter, or none."},
      {"engine-unusable", "an installed engine could not be imported, or could not reach the GPU",
       "None of its kernels ran, so it is unverified. The message holds Python's error."},
      {"engine-entry-unknown",
       "an engine's function is missing or has a signature that this release does not know",
       "Calling it blindly could pass the wrong arguments, so its cases are skipped."},
      {"engine-path-unbuildable", "an engine compiles one of its paths at first use, and cannot here",
       "FreeToken builds its GGUF kernels and its expert copy with nvcc. Where that fails the engine stops\n"
       "with the same error, so the path cannot be wrong in silence, and is listed as not checked."},
      {"engine-flags-unknown",
       "an engine fails inside graphs, and no flag that turns them off is known to work",
       "A flag is offered only after the installed engine's own parser has taken it."},
      {"engine-switch-ignored", "a variable is set that the installed engine does not read",
       "The engine runs its default path. FREETOKEN_MOE_ALIGN_IMPL has no effect on FreeToken 0.1.2 to "
       "0.2.1, nor on\n"
       "any version when sgl_kernel is installed."},
      {"failure-accepted", "an entry of --accept matches failures",
       "They are still failures, and nothing that failed is selected. The verdict is degraded and not "
       "unsafe\n"
       "when every failed case and every error is accepted, and nothing else is unverified."},
      {"acceptance-expired", "an entry of --accept is past its last day",
       "It accepts nothing. The day is UTC's."},
      {"acceptance-unused", "an entry of --accept matches no failed case and no error",
       "The fault may be mended or not on this host, or the pattern may be mistyped."},
      {"state-unwritable", "the record could not be saved",
       "The verdict stands, but status, env and run can use neither it nor an earlier pass.\n"
       "Set FMOE_STATE_DIR to a writable folder."},
      {"cache-unwritable", "the default cache folder cannot be written",
       "Compiled kernels go to temporary space instead. FMOE_CACHE_DIR moves the cache."},
  });
  return kTexts;
}

}  // namespace fmoe
