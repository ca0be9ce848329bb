#include "core/json.hpp"

#include <bit>
#include <cmath>

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "core/random.hpp"

namespace fmoe {
namespace {

using namespace std::string_literals;

std::string json_refusal(const std::string& text) {
  try {
    return "read as " + dump_json(parse_json(text, "f"));
  } catch (const UsageError& error) {
    return error.what();
  }
}

std::string utf16_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Json, ReadsEveryUsualEncoding) {
  const std::string utf8 = "[\"\u00e9\u0100\U0001F600\", 1]\r\n";
  const std::u16string utf16 = u"[\"\u00e9\u0100\U0001F600\", 1]\r\n";
  for (const std::string& text :
       {utf8, "\xEF\xBB\xBF" + utf8, utf16_bytes(utf16, false), utf16_bytes(utf16, true),
        utf16_bytes(u"\uFEFF" + utf16, false), utf16_bytes(u"\uFEFF" + utf16, true)}) {
    EXPECT_EQ(parse_json(text, "text"), Json::array({"\u00e9\u0100\U0001F600", 1}));
  }
}

TEST(Json, EveryNumberComesBackAsItWasWritten) {
  Random random(14);
  Json numbers = {0, -0.0, 1.0, UINT64_MAX, INT64_MIN, 5e-324, 1.7976931348623157e308};
  for (int i = 0; i < 2000; ++i) {
    const uint64_t bits = random.next();
    numbers.insert(numbers.end(), {bits, static_cast<int64_t>(bits), std::bit_cast<double>(bits)});
  }
  const std::string text = dump_json(numbers);
  EXPECT_EQ(dump_json(parse_json(text, "numbers")), text);
  EXPECT_EQ(parse_json("[1e-400, 18446744073709551616]", "f"), Json::array({0.0, 0x1p64}));
}

TEST(Json, ReadsWhatPythonWritesForNumbersThatAreNotFinite) {
  const Json read = parse_json("[Infinity, -Infinity, NaN]", "f");
  EXPECT_EQ(read[0], HUGE_VAL);
  EXPECT_EQ(read[1], -HUGE_VAL);
  EXPECT_TRUE(std::isnan(read[2].get<double>()));
}

TEST(Json, AnErrorNamesItsPlace) {
  const std::string missing_colon =
      "f is not valid JSON: line 2, column 6: Missing a colon after a name of object member.";
  EXPECT_EQ(json_refusal("{\n \"\u00e9\" 1}"), missing_colon);
  EXPECT_EQ(json_refusal(utf16_bytes(u"\uFEFF{\n \"\u00e9\" 1}", false)), missing_colon);
  EXPECT_EQ(json_refusal("{}\0{"s), "f is not valid JSON: line 1, column 3: It holds a NUL.");
  EXPECT_EQ(json_refusal("[9e308]"), "f is not valid JSON: line 1, column 2: Invalid number.");
  EXPECT_EQ(json_refusal(std::string(100000, '[')), "f is nested more than 64 deep at line 1, column 66");
  for (const std::string& text :
       {""s, "{\"a\":"s, "[\"\xE9\"]"s, "\"\xF0"s, "[NaN.5]"s, utf16_bytes(u"[\"\xD800\"]", true)})
    EXPECT_TRUE(json_refusal(text).starts_with("f is not valid JSON: line 1")) << json_refusal(text);
}

}  // namespace
}  // namespace fmoe
