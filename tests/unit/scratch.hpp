#pragma once

#include <cstdlib>

#include "core/files.hpp"

namespace fmoe {

// A folder that lasts for one test.
class Scratch {
 public:
  Scratch() {
    std::string name = fs::temp_directory_path() / "fmoe-test-XXXXXX";
    root = fs::canonical(mkdtemp(name.data()));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { fs::remove_all(root); }

  fs::path add(const fs::path& relative, std::string_view content = "") const {
    fs::create_directories((root / relative).parent_path());
    write_file(root / relative, content);
    return root / relative;
  }

  fs::path root;
};

}  // namespace fmoe
