#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>

#include "core/text.hpp"

namespace fmoe {

struct CgroupFolder {
  std::filesystem::path path;
  bool unified;  // Of the second version.
};

// The folders whose limits on `controller` bind a process with that /proc/self/cgroup: its own and every
// ancestor's. A container may see its own group at the top.
inline std::vector<CgroupFolder> cgroup_folders(std::string_view membership, const std::string& controller) {
  constexpr size_t kMostFolders = 256;
  std::vector<CgroupFolder> folders;
  for (const std::string& line : split(membership, '\n')) {
    const std::vector<std::string> fields = split(line, ':');
    const bool unified = line.starts_with("0::");
    if (!unified && (fields.size() < 3 || !contains(split(fields[1], ','), controller))) continue;
    std::filesystem::path folder = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    folders.push_back({folder, unified});
    for (const std::string& name : split(fields.back(), '/')) {
      if (folders.size() >= kMostFolders) return folders;
      folders.push_back({folder /= name, unified});
    }
  }
  return folders;
}

struct CgroupMemory {
  int64_t limit;
  int64_t free;
};

// In bytes, and nothing when the folder sets no limit. `number(file)` reads a whole file, and `entry(file,
// key)` one of its lines.
std::optional<CgroupMemory> cgroup_memory(const CgroupFolder& folder, const auto& number, const auto& entry) {
  // The first version spells "no limit" as a huge number.
  constexpr int64_t kNoLimit = int64_t{1} << 60;
  const auto& [path, unified] = folder;
  const int64_t limit = number(path / (unified ? "memory.max" : "memory.limit_in_bytes")).value_or(kNoLimit);
  if (limit >= kNoLimit || limit < 0) return std::nullopt;
  int64_t used =
      std::max<int64_t>(number(path / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0), 0);
  // Cached files fill any group that has read a model, but the kernel gives them up on demand.
  for (const std::string key : {"active_file", "inactive_file"})
    used -=
        std::clamp<int64_t>(entry(path / "memory.stat", unified ? key : "total_" + key).value_or(0), 0, used);
  return CgroupMemory{limit, limit - std::min(used, limit)};
}

}  // namespace fmoe
