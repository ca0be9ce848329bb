#include "reports/plain_cases.hpp"

#include <rapidjson/reader.h>

namespace fmoe {
namespace {

// Takes rapidjson's events, under its names.
class CaseSifter : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, CaseSifter> {
 public:
  CaseSifter(std::string_view text, const rapidjson::InsituStringStream& stream)
      : m_text(text), m_stream(stream) {}

  bool StartObject() {
    if (m_in_cases && m_depth == 2) {
      m_case = {};
      m_fields = 0;
      m_plain = true;
      m_case_start = position() - 1;
    } else {
      Default();
    }
    return ++m_depth <= kDeepest;
  }

  bool EndObject(rapidjson::SizeType) {
    if (--m_depth != 2 || !m_in_cases) return true;
    if (m_plain && m_fields == kEveryRequiredField) {
      m_sifted.rest.append(m_text.substr(m_copied, m_case_start - m_copied)).push_back('0');
      m_copied = position();
      m_sifted.plain_cases.emplace_hint(m_sifted.plain_cases.end(), m_index, std::move(m_case));
    }
    ++m_index;
    return true;
  }

  bool StartArray() {
    const bool legal = Default();
    if (m_depth == 1 && m_key == "cases") m_in_cases = true;
    return ++m_depth <= kDeepest && legal;
  }

  bool EndArray(rapidjson::SizeType) {
    if (--m_depth == 1) m_in_cases = false;
    return true;
  }

  bool Key(const char* text, rapidjson::SizeType size, bool) {
    m_key = {text, size};
    return m_depth != 1 || m_key != "cases" || !std::exchange(m_seen_cases, true);
  }

  bool String(const char* text, rapidjson::SizeType size, bool) {
    if (!m_in_cases || m_depth != 3) return Default();
    const std::string_view value(text, size);
    const size_t field = std::ranges::find(kRequired, m_key) - kRequired.begin();
    const std::array targets = {&m_case.id, &m_case.device, &m_case.op, &m_case.impl, &m_case.detail};
    // The general parser judges any other encoding.
    if (std::ranges::any_of(value, [](unsigned char c) { return c >= 0x80; })) return Default();
    if (field < targets.size()) {
      *targets.at(field) = value;
    } else if (m_key == "mode" && (value == "eager" || value == "replay")) {
      m_case.mode = from_name<Mode>(value);
    } else if (m_key == "status" && (value == "pass" || value == "skip")) {
      m_case.status = from_name<Status>(value);
    } else {
      return Default();
    }
    m_fields |= 1U << field;
    return true;
  }

  bool Uint(unsigned value) {
    if (m_depth != 3 || m_key != "calls") return Double(value);
    m_case.calls = static_cast<int>(value);
    return true;
  }

  bool Double(double value) {
    if (m_depth != 3 || m_key != "seconds") return Default();
    m_case.seconds = value;
    return true;
  }

  // Anything else leaves its case to the general parser, and a case that is no object leaves it all.
  bool Default() {
    m_plain = false;
    return !m_in_cases || m_depth != 2;
  }

  SiftedReport finish() {
    m_sifted.rest += m_text.substr(m_copied);
    return std::move(m_sifted);
  }

 private:
  static constexpr int kDeepest = 64;
  static constexpr std::array<std::string_view, 7> kRequired = {"id",     "device", "op",    "impl",
                                                                "detail", "mode",   "status"};
  static constexpr unsigned kEveryRequiredField = (1U << kRequired.size()) - 1;

  size_t position() const { return m_stream.src_ - m_stream.head_; }

  std::string_view m_text;
  const rapidjson::InsituStringStream& m_stream;
  SiftedReport m_sifted;
  CaseResult m_case;
  std::string_view m_key;
  size_t m_copied = 0;
  size_t m_case_start = 0;
  size_t m_index = 0;
  unsigned m_fields = 0;
  int m_depth = 0;
  bool m_in_cases = false;
  bool m_seen_cases = false;
  bool m_plain = false;
};

}  // namespace

std::optional<SiftedReport> sift_plain_cases(std::string_view text) {
  std::string copy(text);
  rapidjson::InsituStringStream stream(copy.data());
  CaseSifter sifter(text, stream);
  if (rapidjson::Reader().Parse<rapidjson::kParseInsituFlag>(stream, sifter).IsError()) return std::nullopt;
  return sifter.finish();
}

}  // namespace fmoe
