#pragma once

// What the options and variables of a llama.cpp command mean for its MoE block.

#include <string>
#include <vector>

namespace fmoe::ggml {

struct Settings {
  int threads = 1;
  int batch_threads = 1;  // For more than one token.
  bool spurns_gpus = false;
};

// Throws Undrivable for one that would change the block in a way that the worker cannot follow.
Settings read_settings(const std::vector<std::string>& arguments);

// Those that llama.cpp and ggml read, and that can change the block or the device that runs it.
std::vector<std::string> deciding_variables();

}  // namespace fmoe::ggml
