#include <sys/statvfs.h>

#include "core/text.hpp"
#include "probes/facts/facts.hpp"

namespace fmoe {
namespace {

// The tightest limit along the cgroup's ancestors, in either version.
std::optional<int64_t> cgroup_memory_limit(const Tree& tree) {
  // The first version spells "no limit" as a huge number.
  constexpr int64_t kNoLimit = int64_t{1} << 60;
  int64_t tightest = kNoLimit;
  for (const std::string& line : split(tree.read("/proc/self/cgroup").value_or("0::/"), '\n')) {
    const bool unified = line.starts_with("0::");
    if (!unified && !glob_match("*memory*:*", line)) continue;
    const fs::path top = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    fs::path group = fs::path(line.substr(line.rfind(':') + 1, 4096)).relative_path();
    for (bool more = true; more; group = group.parent_path()) {
      tightest = std::min(
          tightest,
          tree.number(top / group / (unified ? "memory.max" : "memory.limit_in_bytes")).value_or(kNoLimit));
      more = !group.empty();
    }
  }
  return tightest < kNoLimit ? std::optional(tightest) : std::nullopt;
}

std::optional<int64_t> shared_memory_mib(const Tree& tree) {
  struct statvfs status {};
  if (!tree.is_this_host() || statvfs("/dev/shm", &status) != 0) {
    for (const std::string& line : split(tree.read("/proc/mounts").value_or(""), '\n')) {
      if (!glob_match("* /dev/shm *size=*k*", line)) continue;
      return leading_integer(line.substr(line.find("size=") + 5)).value_or(0) / 1024;
    }
    return std::nullopt;
  }
  return static_cast<int64_t>(status.f_blocks * status.f_frsize >> 20);
}

bool has_c_compiler(const Installation& installation) {
  const std::vector<std::string> chosen = split(installation.variable("CC").value_or(""), ' ');
  for (const std::string& name :
       chosen.empty() ? std::vector<std::string>{"gcc", "clang"} : std::vector{chosen.front()}) {
    for (const fs::path folder : split(installation.variable("PATH").value_or("/usr/bin:/bin"), ':')) {
      if (installation.tree.exists(folder / name)) return true;
    }
  }
  return false;
}

}  // namespace

Json system_facts(const Installation& installation) {
  const Tree& tree = installation.tree;
  Json facts = {{"container", tree.exists("/.dockerenv") || tree.exists("/run/.containerenv") ||
                                  tree.exists("/run/secrets/kubernetes.io")},
                {"c_compiler", has_c_compiler(installation)}};
  if (const auto release = tree.read("/proc/sys/kernel/osrelease"))
    facts["wsl"] = glob_match("*microsoft*", lower(*release));
  if (const auto kib = leading_integer(tree.field("/proc/meminfo", "MemTotal", ':')))
    facts["memory_mib"] = *kib >> 10;
  if (const auto bytes = cgroup_memory_limit(tree)) facts["cgroup_memory_mib"] = *bytes >> 20;
  set_if_known(facts, "shm_mib", shared_memory_mib(tree));
  return facts;
}

}  // namespace fmoe
