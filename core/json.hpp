#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace fmoe {

using Json = nlohmann::json;

// Takes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, nested at most 64 deep, and the Infinity
// and NaN that Python writes. Throws UsageError with the line and column.
Json parse_json(std::string_view text, std::string_view source);
Json read_json(const std::filesystem::path& path);

// Invalid UTF-8, which drivers and compilers do print, becomes U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

// Empty unless there is text at that JSON pointer.
std::string text_at(const Json& value, const char* path);

}  // namespace fmoe
