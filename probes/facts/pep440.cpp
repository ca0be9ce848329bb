#include "probes/facts/pep440.hpp"

#include <charconv>
#include <cstdint>
#include <tuple>

#include "core/text.hpp"

namespace fmoe {
namespace {

struct PythonVersion {
  int64_t epoch = 0;
  std::vector<int64_t> release;
  std::optional<std::pair<int, int64_t>> pre;  // 0 is alpha, 1 beta and 2 a release candidate.
  std::optional<int64_t> post;
  std::optional<int64_t> dev;
  std::string local;

  // Orders versions, without their local part.
  auto rank() const {
    std::vector<int64_t> numbers = release;
    while (!numbers.empty() && numbers.back() == 0) numbers.pop_back();
    // 1.0.dev1 comes before 1.0a1, and 1.0 after 1.0rc1.
    const std::pair<int, int64_t> stage = pre.value_or(std::pair(dev && !post ? -1 : 3, 0));
    return std::tuple(epoch, numbers, stage, post.value_or(-1), dev.value_or(INT64_MAX));
  }

  bool starts_with(const PythonVersion& prefix) const {
    std::vector<int64_t> numbers = release;
    numbers.resize(prefix.release.size());
    return epoch == prefix.epoch && numbers == prefix.release;
  }
};

class VersionReader {
 public:
  explicit VersionReader(std::string_view text) : m_rest(text) {}

  std::optional<PythonVersion> read() {
    PythonVersion version;
    take("v");
    if (contains(m_rest, '!')) {
      version.epoch = number().value_or(-1);
      if (version.epoch < 0 || !take("!")) return std::nullopt;
    }
    for (auto part = number(); part; part = number_after(".")) version.release.push_back(*part);
    constexpr std::array<std::pair<const char*, int>, 8> kStages = {
        {{"alpha", 0}, {"a", 0}, {"beta", 1}, {"b", 1}, {"preview", 2}, {"pre", 2}, {"rc", 2}, {"c", 2}}};
    for (const auto& [word, stage] : kStages) {
      if (const auto count = version.pre ? std::nullopt : suffix(word)) version.pre = {stage, *count};
    }
    version.post = number_after("-");
    for (const char* word : {"post", "rev", "r"}) {
      if (!version.post) version.post = suffix(word);
    }
    version.dev = suffix("dev");
    if (take("+")) version.local = std::exchange(m_rest, {});
    std::ranges::replace_if(
        version.local, [](char c) { return c == '-' || c == '_'; }, '.');
    return version.release.empty() || !m_rest.empty() ? std::nullopt : std::optional(version);
  }

 private:
  bool take(std::string_view word) {
    const bool is_next = m_rest.starts_with(word);
    if (is_next) m_rest.remove_prefix(word.size());
    return is_next;
  }

  std::optional<int64_t> number() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(m_rest.begin(), m_rest.end(), value);
    if (error != std::errc() || m_rest.starts_with('-')) return std::nullopt;
    m_rest.remove_prefix(end - m_rest.begin());
    return value;
  }

  // Like `suffix`, it takes nothing unless all is there.
  std::optional<int64_t> number_after(std::string_view word) {
    const std::string_view before = m_rest;
    const std::optional<int64_t> value = take(word) ? number() : std::nullopt;
    if (!value) m_rest = before;
    return value;
  }

  bool take_separator() { return take(".") || take("-") || take("_"); }

  std::optional<int64_t> suffix(std::string_view word) {
    const std::string_view before = m_rest;
    take_separator();
    if (!take(word)) {
      m_rest = before;
      return std::nullopt;
    }
    take_separator();
    return number().value_or(0);
  }

  std::string_view m_rest;
};

std::optional<PythonVersion> python_version(std::string_view text) {
  return VersionReader(lower(trim(text))).read();
}

// "<2.12" leaves out 2.12rc1.
bool is_below(const PythonVersion& version, PythonVersion bound) {
  if (!bound.pre && !bound.dev) bound.dev = 0;
  return version.rank() < bound.rank();
}

// ">2.12" leaves out 2.12.post1.
bool is_above(const PythonVersion& version, PythonVersion bound) {
  if (!bound.post && !bound.dev) bound.post = INT64_MAX;
  return version.rank() > bound.rank();
}

std::optional<bool> meets_clause(const PythonVersion& version, std::string_view comparison,
                                 std::string_view text) {
  const bool is_prefix = text.ends_with(".*");
  std::optional<PythonVersion> bound = python_version(text.substr(0, text.size() - (is_prefix ? 2 : 0)));
  if (!bound) return std::nullopt;
  if (comparison == "==" || comparison == "!=") {
    const bool is_equal = is_prefix ? version.starts_with(*bound)
                                    : version.rank() == bound->rank() &&
                                          (bound->local.empty() || bound->local == version.local);
    return is_equal == (comparison == "==");
  }
  if (is_prefix) return std::nullopt;
  if (comparison == "<") return is_below(version, *bound);
  if (comparison == ">") return is_above(version, *bound);
  if (comparison == "<=") return version.rank() <= bound->rank();
  const bool is_at_least = version.rank() >= bound->rank();
  if (comparison == ">=") return is_at_least;
  if (comparison != "~=" || bound->release.size() < 2) return std::nullopt;
  bound->release.pop_back();
  return is_at_least && version.starts_with(*bound);
}

}  // namespace

std::optional<bool> meets_specifiers(std::string_view version, std::string_view specifiers) {
  const std::optional<PythonVersion> parsed = python_version(version);
  if (!parsed) return std::nullopt;
  bool meets_all = true;
  for (const std::string& part : split(specifiers, ',')) {
    const std::string clause = trim(part);
    const std::string comparison = clause.substr(0, clause.find_first_not_of("<>=!~"));
    const std::string bound = trim(clause.substr(comparison.size()));
    const std::optional<bool> meets =
        comparison == "===" ? lower(bound) == lower(version) : meets_clause(*parsed, comparison, bound);
    if (!meets) return std::nullopt;
    meets_all = meets_all && *meets;
  }
  return meets_all;
}

}  // namespace fmoe
