#include "core/environment.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <ctime>

#include "core/files.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

fs::path xdg_directory(const char* own, const char* xdg, const char* under_home) {
  if (const auto path = variable(own)) return *path;
  if (const auto path = variable(xdg); path && path->starts_with('/')) return fs::path(*path) / "fmoe-doctor";
  if (const auto home = variable("HOME")) return fs::path(*home) / under_home / "fmoe-doctor";
  return {};
}

std::optional<size_t> leading_number(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  char* end = nullptr;
  const size_t value = std::strtoull(text->c_str(), &end, 10);
  return end == text->c_str() ? std::nullopt : std::optional(value);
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
  const auto limit_by = [&](const std::optional<std::string>& quota,
                            const std::optional<std::string>& period) {
    // No limit is "max" or -1.
    const size_t time = leading_number(quota).value_or(SIZE_MAX);
    const size_t span = leading_number(period).value_or(0);
    if (span > 0 && time / span < INT_MAX)
      cores = std::min(cores.value_or(INT_MAX), std::max(1, static_cast<int>(time / span)));
  };
  for (const std::string& line : split(try_read_file(root / "proc/self/cgroup").value_or(""), '\n')) {
    // Every ancestor's limit binds too. A container may see its own group at the top.
    for (fs::path group = fs::path(line.substr(line.rfind(':') + 1)).relative_path();;
         group = group.parent_path()) {
      if (line.starts_with("0::")) {
        const auto words = split(try_read_file(root / "sys/fs/cgroup" / group / "cpu.max").value_or(""), ' ');
        if (words.size() == 2) limit_by(words[0], words[1]);
      } else if (glob_match("*:cpu:*", line) || glob_match("*cpu,*:*", line) || glob_match("*,cpu:*", line)) {
        const fs::path folder = root / "sys/fs/cgroup/cpu" / group;
        limit_by(try_read_file(folder / "cpu.cfs_quota_us"), try_read_file(folder / "cpu.cfs_period_us"));
      }
      if (group.empty()) break;
    }
  }
  return cores;
}

int usable_cores() {
  static const int quota = cgroup_cores("/").value_or(INT_MAX);
  cpu_set_t set;
  return std::min(quota, sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1);
}

std::optional<size_t> available_host_memory() {
  std::optional<size_t> available = leading_number(read_field("/proc/meminfo", "MemAvailable", ':'));
  if (!available) return std::nullopt;
  *available *= 1024;
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (const auto limit = leading_number(try_read_file(path))) available = std::min(*available, *limit);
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
