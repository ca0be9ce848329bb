#pragma once

// Enumerations with public spellings. FMOE_NAMES lists them in the enumerators' order.

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

#define FMOE_NAMES(Enum, ...)                                                              \
  constexpr auto names_of(Enum) { return std::to_array<std::string_view>({__VA_ARGS__}); } \
  template <typename JsonType>                                                             \
  void to_json(JsonType& json, Enum value) {                                               \
    json = name_of(value);                                                                 \
  }                                                                                        \
  template <typename JsonType>                                                             \
  void from_json(const JsonType& json, Enum& value) {                                      \
    value = from_name<Enum>(json.template get<std::string>());                             \
  }

namespace fmoe {

template <typename Enum>
std::string name_of(Enum value) {
  return std::string(names_of(value).at(static_cast<size_t>(value)));
}

// Unlike nlohmann's own enum mapping, an unknown name is an error and not the first enumerator.
template <typename Enum>
Enum from_name(std::string_view name) {
  constexpr auto kNames = names_of(Enum{});
  const auto found = std::ranges::find(kNames, name);
  if (found != kNames.end()) return static_cast<Enum>(found - kNames.begin());
  std::string message = "unknown name '" + std::string(name) + "', which is none of:";
  for (const std::string_view known : kNames) message.append(" ").append(known);
  throw std::invalid_argument(message);
}

}  // namespace fmoe
