#include "core/json.hpp"

#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/files.hpp"

namespace fmoe {
namespace {

constexpr size_t kDeepestNesting = 64;

// Builds a Json from RapidJSON's events, whose names its methods have.
class JsonBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonBuilder> {
 public:
  explicit JsonBuilder(Json& root) : m_slot(&root) {}

  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }
  bool String(const char* text, rapidjson::SizeType size, bool) { return add(std::string(text, size)); }
  bool StartObject() { return open(Json::object()); }
  bool StartArray() { return open(Json::array()); }
  bool EndObject(rapidjson::SizeType) { return close(); }
  bool EndArray(rapidjson::SizeType) { return close(); }

  bool Key(const char* text, rapidjson::SizeType size, bool) {
    m_slot = &m_open.back()->get_ref<Json::object_t&>()[std::string(text, size)];
    return true;
  }

  // RapidJSON 1.1 rounds some doubles wrongly, and a record's checksum needs every bit.
  bool RawNumber(const char* text, rapidjson::SizeType size, bool) {
    const std::string_view number(text, size);
    if (add_as<uint64_t>(number) || add_as<int64_t>(number) || add_as<double>(number)) return true;
    const bool underflows = number.find("e-") != number.npos || number.find("E-") != number.npos;
    return underflows && add(number.starts_with('-') ? -0.0 : 0.0);
  }

  bool too_deep() const { return m_open.size() > kDeepestNesting; }

 private:
  Json& next_value() {
    return !m_open.empty() && m_open.back()->is_array() ? m_open.back()->emplace_back() : *m_slot;
  }

  bool add(Json value) {
    next_value().swap(value);
    return true;
  }

  template <typename Number>
  bool add_as(std::string_view text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() && add(number);
  }

  bool open(Json container) {
    m_open.push_back(&(next_value() = std::move(container)));
    return !too_deep();
  }

  bool close() {
    m_open.pop_back();
    return true;
  }

  std::vector<Json*> m_open;  // The objects and arrays that have begun and not ended, outermost first.
  Json* m_slot;               // The value of the last key, or the root.
};

// The line and column of what follows `before`.
std::string place_after(std::string_view before) {
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto begins_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                     std::ranges::count_if(line, begins_character) + 1);
}

[[noreturn]] void refuse_json(std::string_view source, std::string_view before, std::string_view cause) {
  throw UsageError(fmt::format("{} is not valid JSON: {}: {}", source, place_after(before), cause));
}

// Without its byte-order mark.
std::string as_utf8(std::string_view text, std::string_view source) {
  rapidjson::MemoryStream bytes(text.data(), text.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(bytes);
  if (input.GetType() == rapidjson::kUTF8) return std::string(text.substr(input.HasBOM() ? 3 : 0));
  rapidjson::StringBuffer utf8;
  while (input.Peek() != 0 || input.Tell() < text.size()) {
    if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(input, utf8))
      refuse_json(source, {utf8.GetString(), utf8.GetSize()}, "Invalid encoding.");
  }
  return {utf8.GetString(), utf8.GetSize()};
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  constexpr unsigned kFlags = rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  const std::string utf8 = as_utf8(text, source);
  rapidjson::MemoryStream stream(utf8.data(), utf8.size());
  Json root;
  JsonBuilder builder(root);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  const std::string_view before =
      std::string_view(utf8).substr(0, result.IsError() ? result.Offset() : stream.Tell());
  if (builder.too_deep()) {
    throw UsageError(
        fmt::format("{} is nested more than {} deep at {}", source, kDeepestNesting, place_after(before)));
  }
  // The parser takes a NUL for the end of the text.
  if (before.size() < utf8.size() && utf8[before.size()] == '\0')
    refuse_json(source, before, "It holds a NUL.");
  if (result.Code() == rapidjson::kParseErrorTermination) refuse_json(source, before, "Invalid number.");
  if (result.IsError()) refuse_json(source, before, rapidjson::GetParseError_En(result.Code()));
  return root;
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
