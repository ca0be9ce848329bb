#pragma once

#include <compare>
#include <optional>
#include <string_view>
#include <vector>

namespace fmoe {

// The leading numbers of a version, such as 2.11.0 in "2.11.0a0+rocm7.14". Missing ones count as zero.
class Version {
 public:
  // Nothing unless it starts with a number, or with "v" or "r" and a number.
  static std::optional<Version> parse(std::string_view text);

  int part(size_t index) const { return index < m_parts.size() ? m_parts[index] : 0; }
  std::strong_ordering operator<=>(const Version& other) const;
  bool operator==(const Version& other) const { return std::is_eq(*this <=> other); }

 private:
  std::vector<int> m_parts;
};

}  // namespace fmoe
