#pragma once

#include "selection/saved.hpp"

// Not stale, and complete for at least one device. It never changes.
struct fmoe_record {
  fmoe::Saved saved;  // Without its record, which is below.
  fmoe::Record record;
  std::filesystem::path code_directory;
  std::string verdict;
  std::string report;
};

namespace fmoe::library {

const char* selected_in(const std::vector<Choice>& choices, const char* op);

}  // namespace fmoe::library
