#pragma once

#include <filesystem>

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

}  // namespace fmoe
