#pragma once

// ggml's back ends on a GPU. One is named for the GPU's family and for what variables turn off in it, as in
// "cuda", "cuda_no_graphs" or "vulkan_no_fusion".

#include "spec/served.hpp"

namespace fmoe {

// The name of the records of ggml's layers in place of a back end's, since ggml chooses its own devices.
constexpr const char* kGgmlRecords = "ggml";

// "vulkan" for the device "vulkan:0", or the back end "vulkan_no_fusion".
std::string ggml_family_of(const std::string& name);

// Of "cuda", "hip" or "vulkan": the plain one first, and then those that turn off more and more.
std::vector<std::string> ggml_gpu_backends(const std::string& family);

// The variables that make ggml run that back end. None for a name that is not one of ggml's.
Variables ggml_switches_for(const std::string& backend);

// The ones among those variables that turn something off in some family. Throws UsageError for a value whose
// meaning depends on the release.
Variables ggml_switches_among(Variables variables);

// The back end that the command leads to on that device, if it asks for `backend`. They differ only on a GPU
// of ggml's, where the command's variables stay in force and repacking plays no part.
std::string backend_on_device(const ServeCommand& command, const std::string& backend,
                              const std::string& device);

}  // namespace fmoe
