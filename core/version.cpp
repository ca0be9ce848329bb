#include "core/version.hpp"

#include <algorithm>
#include <charconv>

namespace fmoe {

std::optional<Version> Version::parse(std::string_view text) {
  if (text.starts_with('v') || text.starts_with('V') || text.starts_with('r')) text.remove_prefix(1);
  Version version;
  for (int part = 0; !text.starts_with('-');) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), part);
    if (error != std::errc()) break;
    version.m_parts.push_back(part);
    text.remove_prefix(end - text.data());
    if (!text.starts_with('.')) break;
    text.remove_prefix(1);
  }
  return version.m_parts.empty() ? std::nullopt : std::optional(version);
}

std::strong_ordering Version::operator<=>(const Version& other) const {
  for (size_t i = 0; i < std::max(m_parts.size(), other.m_parts.size()); ++i) {
    if (part(i) != other.part(i)) return part(i) <=> other.part(i);
  }
  return std::strong_ordering::equal;
}

}  // namespace fmoe
