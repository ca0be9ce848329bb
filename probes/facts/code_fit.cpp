#include "probes/facts/code_fit.hpp"

#include <map>

#include "core/integers.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

bool serves_amd(const std::string& code, const std::string& gpu) {
  static const std::map<std::string, std::string> generic = {
      {"gfx9-generic", "gfx90[02469c]"}, {"gfx9-4-generic", "gfx9[45]?"}, {"gfx10-1-generic", "gfx101?"},
      {"gfx10-3-generic", "gfx103?"},    {"gfx11-generic", "gfx11[05]?"}, {"gfx12-generic", "gfx120?"}};
  const auto family = generic.find(code);
  return code == gpu || code.starts_with("amdgcnspirv") ||
         (family != generic.end() && glob_match(family->second, gpu));
}

// A cubin serves later GPUs of its generation, and PTX every later one. The suffix "a" ties either to one
// GPU, and "f" to its generation.
bool serves_nvidia(const std::string& number, bool is_ptx, int64_t gpu) {
  const int64_t built_for = leading_integer(number).value_or(INT64_MAX);
  if (number.ends_with('a')) return built_for == gpu;
  return built_for <= gpu && (built_for / 10 == gpu / 10 || (is_ptx && !number.ends_with('f')));
}

}  // namespace

CodeFit fit_of(const std::set<std::string>& unit, const std::string& gpu) {
  if (!gpu.starts_with("sm_"))
    return {std::ranges::any_of(unit, [&](const std::string& code) { return serves_amd(code, gpu); })};
  const int64_t wanted = leading_integer(gpu.substr(3)).value_or(0);
  std::map<int64_t, std::string> ptx;
  for (const std::string& code : unit) {
    if (code.starts_with("sm_") && serves_nvidia(code.substr(3), false, wanted)) return {true};
    const std::vector<std::string> parts = split(code.substr(code.find('_') + 1), '/');
    if (code.starts_with("compute_") && parts.size() == 2 && serves_nvidia(parts[0], true, wanted))
      ptx[leading_integer(parts[0]).value_or(0)] = parts[1];
  }
  return {false, ptx.empty() ? std::nullopt : std::optional(ptx.rbegin()->second)};
}

}  // namespace fmoe
