#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>

namespace fmoe {

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// The decimal number that the text starts with.
inline std::optional<int64_t> leading_integer(const std::optional<std::string>& text) {
  int64_t value = 0;
  if (!text || std::from_chars(text->data(), text->data() + text->size(), value).ec != std::errc())
    return std::nullopt;
  return value;
}

}  // namespace fmoe
