#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace fmoe {

// `*` matches any run of characters, `/` included; `?` matches one.
bool glob_match(std::string_view pattern, std::string_view text);
bool matches_any(std::initializer_list<std::string_view> patterns, std::string_view text);

std::string glob_escape(std::string_view text);

// Drops empty parts.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);

// Quotes only where a POSIX shell needs it.
std::string shell_quote(std::string_view word);

// Makes foreign text safe for a terminal: control characters become spaces.
std::string one_line(std::string_view text);

// "1 case", "2 cases".
std::string count_of(size_t count, std::string_view noun);

template <typename Range, typename Value>
bool contains(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

template <typename Value>
void add_once(std::vector<Value>& values, const Value& value) {
  if (!contains(values, value)) values.push_back(value);
}

}  // namespace fmoe
