#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace fmoe {

using Variables = std::map<std::string, std::string>;

Variables process_variables();

// Unset and empty read alike.
std::optional<std::string> variable(const std::string& name);

// $FMOE_STATE_DIR, else the XDG default. Empty when there is no home.
std::filesystem::path state_directory();

// $FMOE_CACHE_DIR, else the XDG default. Empty when there is no home.
std::filesystem::path cache_directory();

std::string host_name();

// The whole cores that the cgroup's quota allows, at least one. Nothing when there is no quota.
std::optional<int> cgroup_cores(const std::filesystem::path& root);

// The cores that this process may keep busy, by its affinity and its cgroup.
int usable_cores();

// MemAvailable, or what the cgroup has left if that is less. Nothing when unknown.
std::optional<size_t> available_host_memory(const std::filesystem::path& root = "/");

std::string utc_now();

}  // namespace fmoe
