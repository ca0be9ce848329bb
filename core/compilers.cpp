#include "core/compilers.hpp"

#include <unistd.h>

#include <map>
#include <sstream>

#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe {

bool descendant_is_compiling() {
  std::map<int, int> parents;
  std::vector<int> compilers;
  for (const fs::path& process : list_directory("/proc")) {
    if (!glob_match("[0-9]*", process.filename().string())) continue;
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    const std::string line = try_read_file(process / "stat").value_or("");
    const size_t open = line.find('(');
    const size_t close = line.rfind(')');
    if (close == std::string::npos) continue;
    const int pid = std::stoi(line);
    char state = 0;
    std::istringstream(line.substr(close + 1)) >> state >> parents[pid];
    const std::string name = line.substr(open + 1, close - open - 1);
    if (state == 'R' && matches_any({"cicc", "ptxas", "cudafe++", "cc1", "cc1plus", "clang*"}, name))
      compilers.push_back(pid);
  }
  for (int pid : compilers) {
    for (size_t steps = parents.size(); steps > 0 && pid != 0 && pid != getpid(); --steps) pid = parents[pid];
    if (pid == getpid()) return true;
  }
  return false;
}

}  // namespace fmoe
