#include "core/environment.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ctime>

#include "core/files.hpp"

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

int usable_cores() {
  cpu_set_t set;
  return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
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
