#include <sys/statvfs.h>

#include "core/cgroup.hpp"
#include "probes/facts/facts.hpp"

namespace fmoe {
namespace {

// The tightest limit along the cgroup's ancestors, and the least that any of them has left.
void add_memory(const Tree& tree, Json& facts) {
  const auto keep_least = [&](const char* name, int64_t mib) {
    facts[name] = std::min(mib, facts.value(name, mib));
  };
  for (const auto& [key, name] :
       {std::pair("MemTotal", "memory_mib"), std::pair("MemAvailable", "available_mib")}) {
    if (const auto kib = leading_integer(tree.field("/proc/meminfo", key, ':'))) facts[name] = *kib >> 10;
  }
  if (!facts.contains("memory_mib") && tree.exists("/proc/meminfo"))
    tree.mark_unknown("/proc/meminfo", "it has no MemTotal");
  const auto number = [&](const fs::path& file) { return tree.number(file); };
  const auto entry = [&](const fs::path& file, const std::string& key) {
    return leading_integer(tree.field(file, key, ' '));
  };
  for (const CgroupFolder& folder :
       cgroup_folders(tree.read("/proc/self/cgroup").value_or("0::/"), "memory")) {
    if (const auto memory = cgroup_memory(folder, number, entry)) {
      keep_least("cgroup_memory_mib", memory->limit >> 20);
      keep_least("available_mib", memory->free >> 20);
    }
  }
}

Json shared_memory_mib(const Tree& tree) {
  struct statvfs status {};
  if (tree.is_this_host() && statvfs("/dev/shm", &status) == 0)
    return status.f_bavail * status.f_frsize >> 20;
  const std::vector<std::string> mounts = tree.lines("/proc/mounts", "* /dev/shm *");
  // The last hides the others.
  if (mounts.empty() || !glob_match("*size=*", mounts.back())) return nullptr;
  const std::string size = lower(mounts.back().substr(mounts.back().find("size=") + 5)) + " ";
  const size_t unit = std::string_view("kmg").find(size[size.find_first_not_of("0123456789")]);
  const std::optional<int64_t> number = leading_integer(size);
  if (!number || *number < 0 || *number > INT32_MAX || unit == std::string::npos) return nullptr;
  return (*number << (10 * unit)) >> 10;
}

// Nothing when there is no limit, or the process may exceed it.
std::optional<int64_t> memlock_kib(const Tree& tree) {
  constexpr int kIpcLock = 14;
  const std::string capabilities = tree.field("/proc/self/status", "CapEff", ':').value_or("0");
  const std::vector<std::string> found = tree.lines("/proc/self/limits", "Max locked memory *");
  if (found.empty() || (std::strtoull(capabilities.c_str(), nullptr, 16) >> kIpcLock & 1) != 0)
    return std::nullopt;
  const std::optional<int64_t> bytes = leading_integer(split(found.front(), ' ').at(3));
  return bytes ? std::optional(*bytes >> 10) : std::nullopt;
}

// The kernel lists only what it has enabled.
std::optional<int> x86_level(const Tree& tree) {
  const std::vector<std::string> flags = split(tree.field("/proc/cpuinfo", "flags", ':').value_or(""), ' ');
  if (flags.empty()) return std::nullopt;
  const auto has = [&](const char* names) {
    return std::ranges::all_of(split(names, ' '),
                               [&](const std::string& name) { return contains(flags, name); });
  };
  if (has("avx512f avx512bw avx512dq avx512vl")) return 4;
  if (has("avx2 fma")) return 3;
  return has("sse4_2") ? 2 : 1;
}

}  // namespace

Json system_facts(const Installation& installation, const Host& host) {
  const Tree& tree = installation.tree;
  const auto any_exists = [&](std::initializer_list<const char*> paths) {
    return std::ranges::any_of(paths, [&](const char* path) { return tree.exists(path); });
  };
  Json facts = {{"container", any_exists({"/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io",
                                          "/.singularity.d"})},
                {"rdma_devices", tree.list("/sys/class/infiniband").size()}};
  if (const std::string kernel = text_at(host.description, "/kernel"); kernel != "unknown")
    facts["wsl"] = glob_match("*microsoft*", lower(kernel));
  add_memory(tree, facts);
  if (const Json mib = tree.remember("free in /dev/shm", [&] { return shared_memory_mib(tree); });
      mib.is_number())
    facts["shm_mib"] = mib;
  set_if_known(facts, "memlock_kib", memlock_kib(tree));
  set_if_known(facts, "x86_level", x86_level(tree));
  return facts;
}

}  // namespace fmoe
