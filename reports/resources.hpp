#pragma once

#include <algorithm>

#include "core/embedded.hpp"

namespace fmoe {

std::span<const EmbeddedFile> report_files();

// One of the files that reports/CMakeLists.txt embeds.
inline std::string_view report_resource(std::string_view name) {
  const std::span<const EmbeddedFile> files = report_files();
  return std::ranges::find(files, name, &EmbeddedFile::name)->text;
}

}  // namespace fmoe
