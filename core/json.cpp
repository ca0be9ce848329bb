#include "core/json.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/files.hpp"

namespace fmoe {
namespace {

constexpr int kDeepestNesting = 64;

std::u16string utf16_units(std::string_view bytes, bool big_endian) {
  std::u16string units;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const auto high = static_cast<unsigned char>(bytes[big_endian ? i : i + 1]);
    const auto low = static_cast<unsigned char>(bytes[big_endian ? i + 1 : i]);
    units.push_back(static_cast<char16_t>(high << 8 | low));
  }
  return units;
}

// Depth is counted beforehand: the parser's own callback takes time that grows with the square of an array.
template <typename Text>
Json parse_shallow(const Text& text, std::string_view source) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    // The parser would take it for the end.
    if (text[i] == 0) throw UsageError(fmt::format("{} is not valid JSON: it holds a NUL", source));
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted && (text[i] == ']' || text[i] == '}')) {
      --depth;
    } else if (!quoted && (text[i] == '[' || text[i] == '{') && ++depth > kDeepestNesting) {
      throw UsageError(fmt::format("{} is nested more than {} deep", source, kDeepestNesting));
    }
  }
  return Json::parse(text);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  const bool big_endian = text.starts_with("\xFE\xFF") || text.starts_with('\0');
  const bool little_endian = text.starts_with("\xFF\xFE") || (text.size() > 1 && text[1] == '\0');
  try {
    if (big_endian || little_endian) return parse_shallow(utf16_units(text, big_endian), source);
    return parse_shallow(text, source);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw UsageError(
        fmt::format("{} is not valid JSON: {:.200}", source, cause.substr(cause.find("] ") + 2)));
  }
}

Json read_json(const fs::path& path) { return parse_json(read_file(path), path.string()); }

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string text_at(const Json& value, const char* path) {
  const Json::json_pointer pointer(path);
  return value.contains(pointer) && value[pointer].is_string() ? value[pointer].get<std::string>() : "";
}

}  // namespace fmoe
