#pragma once

// What the options and variables of a llama.cpp command mean for its MoE block.

#include <optional>
#include <string>
#include <vector>

#include "spec/served.hpp"

namespace fmoe::ggml {

struct Settings {
  int threads = 1;
  int batch_threads = 1;  // For more than one token.

  std::optional<std::vector<std::string>> devices;  // The GPUs, by ggml's names, if the command chooses.
  std::optional<int> only_gpu;                      // Its place among those. Negative for none.
  bool offloads = true;            // A GPU computes the long batches of weights that are kept on the CPU.
  std::string beyond_us_on_a_gpu;  // An option that the worker cannot follow there, if any.

  std::optional<int> gpu_layers;  // Nothing where the engine decides.
  bool all_experts_on_cpu = false;
  bool some_experts_on_cpu = false;
  bool overrides_tensors = false;
};

// Throws Undrivable for one that would change the block in a way that the worker cannot follow.
Settings read_settings(const std::vector<std::string>& arguments);

// The indices of those that llama.cpp would use. Throws Undrivable if the command names one that is not
// there.
std::vector<int> gpus_in_use(const Settings& settings, const std::vector<GgmlGpu>& gpus);

// Each way in which some layer of the model may be spread between a GPU and the CPU. Never empty.
std::vector<OnCpu> placements(const Settings& settings, int last_moe_layer);

// Those that llama.cpp and ggml read, and that can change the block or the device that runs it. The ones that
// choose a back end are not among them: a record holds a result for each back end.
std::vector<std::string> deciding_variables();

}  // namespace fmoe::ggml
