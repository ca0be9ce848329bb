#include "probes/facts/driver_library.hpp"

#include "core/text.hpp"

namespace fmoe {

Json libcuda_facts(const LoadedLibrary& library) {
  const auto lies_in = [&](const char* pattern) {
    return glob_match(pattern, library.path.string()) || glob_match(pattern, library.file.string());
  };
  Json facts = {{"path", library.file},
                {"folder", library.path.parent_path()},
                {"source", library.source},
                {"stub", lies_in("*/stubs/*") || lies_in("*-stubs/lib/*")},
                {"compat", lies_in("*/compat/*") || lies_in("*/cuda-compat*/*")}};
  const std::string name = library.file.filename();
  if (glob_match("libcuda.so.[0-9][0-9][0-9].*", name))
    facts["version"] = name.substr(std::string_view("libcuda.so.").size());
  return facts;
}

}  // namespace fmoe
