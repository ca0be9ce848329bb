#include "core/environment.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <ctime>

#include "core/cgroup.hpp"
#include "core/files.hpp"
#include "core/integers.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

fs::path xdg_directory(const char* own, const char* xdg, const char* under_home) {
  if (const auto path = variable(own)) return *path;
  if (const auto path = variable(xdg); path && path->starts_with('/')) return fs::path(*path) / "fmoe-doctor";
  if (const auto home = variable("HOME")) return fs::path(*home) / under_home / "fmoe-doctor";
  return {};
}

}  // namespace

Variables process_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string::npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return variables;
}

std::optional<std::string> variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path state_directory() { return xdg_directory("FMOE_STATE_DIR", "XDG_STATE_HOME", ".local/state"); }
fs::path cache_directory() { return xdg_directory("FMOE_CACHE_DIR", "XDG_CACHE_HOME", ".cache"); }

std::string host_name() {
  utsname names{};
  return uname(&names) == 0 ? names.nodename : "unknown";
}

std::optional<int> cgroup_cores(const fs::path& root) {
  std::optional<int> cores;
  for (const auto& [path, unified] :
       cgroup_folders(try_read_file(root / "proc/self/cgroup").value_or(""), "cpu")) {
    const auto text = [folder = root / path.relative_path()](const char* name) {
      return try_read_file(folder / name).value_or("");
    };
    const std::vector<std::string> words =
        split(unified ? text("cpu.max") : text("cpu.cfs_quota_us") + " " + text("cpu.cfs_period_us"), ' ');
    // No limit is "max" or -1.
    const int64_t time = words.size() == 2 ? leading_integer(words[0]).value_or(-1) : -1;
    const int64_t span = words.size() == 2 ? leading_integer(words[1]).value_or(0) : 0;
    if (time > 0 && span > 0)
      cores = static_cast<int>(std::clamp<int64_t>(time / span, 1, cores.value_or(INT_MAX)));
  }
  return cores;
}

int usable_cores() {
  static const int quota = cgroup_cores("/").value_or(INT_MAX);
  cpu_set_t set;
  return std::min(quota, sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1);
}

std::optional<size_t> available_host_memory(const fs::path& root) {
  const auto number = [&](const fs::path& file) {
    return leading_integer(try_read_file(root / file.relative_path()));
  };
  const auto entry = [&](const fs::path& file, const std::string& key) {
    return leading_integer(read_field(root / file.relative_path(), key, ' '));
  };
  std::optional<int64_t> available = leading_integer(read_field(root / "proc/meminfo", "MemAvailable", ':'));
  if (!available) return std::nullopt;
  *available *= 1024;
  for (const CgroupFolder& folder :
       cgroup_folders(try_read_file(root / "proc/self/cgroup").value_or("0::/"), "memory")) {
    if (const auto memory = cgroup_memory(folder, number, entry))
      available = std::min(*available, memory->free);
  }
  return available;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  gmtime_r(&now, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

}  // namespace fmoe
