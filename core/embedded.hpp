#pragma once

#include <span>
#include <string_view>

namespace fmoe {

// A file compiled into the executable. Both views end in a NUL.
struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

}  // namespace fmoe
