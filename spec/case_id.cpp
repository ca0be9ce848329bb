#include "spec/case_id.hpp"

#include <charconv>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.hpp"
#include "core/text.hpp"

namespace fmoe {
namespace {

template <typename Number>
Number parameter_within(const Parameters& parameters, const std::string& name, const char* kind, Number least,
                        Number most) {
  const std::string& text = parameters.text(name);
  const char* end = text.data() + text.size();
  Number value{};
  const auto parsed = std::from_chars(text.data(), end, value);
  parameters.require(parsed.ec == std::errc() && parsed.ptr == end && value >= least && value <= most, name,
                     fmt::format("must be {} from {} to {}", kind, least, most));
  return value;
}

}  // namespace

std::string CaseId::text() const { return join({op, impl, name_of(mode), parameters}, "/"); }

CaseId parse_case_id(const std::string& text) {
  const std::vector<std::string> parts = split(trim(text), '/');
  if (parts.size() != 4)
    throw UsageError("a case id has four parts: OPERATION/IMPLEMENTATION/MODE/NAME=VALUE,...");
  if (!contains(names_of(Mode{}), parts[2]))
    throw UsageError(fmt::format("the mode is {}, not '{}'", fmt::join(names_of(Mode{}), " or "), parts[2]));
  return {parts[0], parts[1], from_name<Mode>(parts[2]), parts[3]};
}

bool is_training_step(const std::string& case_id) { return glob_match("layer/*[,/]dy=*", case_id); }

Parameters::Parameters(const std::string& text, const std::vector<std::string>& known_names) {
  for (const std::string& pair : split(text, ',')) {
    const size_t equals = pair.find('=');
    const std::string name = trim(pair.substr(0, equals));
    if (!contains(known_names, name))
      throw UsageError(
          fmt::format("unknown parameter '{}', which is none of {}", name, join(known_names, ", ")));
    if (equals == std::string::npos) throw UsageError(fmt::format("parameter {} has no value", name));
    if (!m_values.emplace(name, trim(pair.substr(equals + 1))).second)
      throw UsageError(fmt::format("parameter {} is repeated", name));
  }
}

const std::string& Parameters::text(const std::string& name) const {
  if (!has(name)) throw UsageError(fmt::format("parameter {} is missing", name));
  return m_values.at(name);
}

int Parameters::integer(const std::string& name, int least, int most) const {
  return parameter_within(*this, name, "a whole number", least, most);
}

float Parameters::number(const std::string& name, float least, float most) const {
  return parameter_within(*this, name, "a number", least, most);
}

bool Parameters::is_set(const std::string& name, std::string_view value) const {
  require(!has(name) || text(name) == value, name, fmt::format("must be {}, or be left out", value));
  return has(name);
}

void Parameters::refuse(const std::string& name, const std::string& rule) const {
  throw UsageError(fmt::format("parameter {}={} {}", name, text(name), rule));
}

void Parameters::require(bool holds, const std::string& name, const std::string& rule) const {
  if (!holds) refuse(name, rule);
}

void Parameters::require_at_most(const std::string& formula, double size, int64_t most) {
  if (size > static_cast<double>(most))
    throw UsageError(fmt::format("too large: {} is {:.0f}, and may be at most {}", formula, size, most));
}

}  // namespace fmoe
