#pragma once

// Gathers every fact: from files, and from workers where the host itself is the subject.

#include <future>

#include "probes/host/host.hpp"

namespace fmoe {

struct Examination {
  // What the driver answered: {"backend", "error", "devices": [{"index", "target", "usable"}], "findings"},
  // or null. It may still be starting while the files are read.
  std::shared_future<Json> driver;
  std::vector<std::string> targets;  // In place of the host's GPUs.
  std::string ggml_path;             // A llama.cpp or ollama that need not be on PATH.
  std::string parser;                // An interpreter that only parses source and metadata. Empty for none.
  std::string cache_directory;       // Empty for no cache.
  double timeout_seconds = 120;
  bool compiles = false;       // With the host's interpreter and compilers.
  bool opens_devices = false;  // Makes contexts, pins memory, imports the engines and runs their builders.
};

Json examine(const Installation& installation, const Host& host, const Examination& examination);

}  // namespace fmoe
