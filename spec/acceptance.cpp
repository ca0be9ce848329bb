#include "spec/acceptance.hpp"

#include <chrono>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/text.hpp"
#include "spec/declaration.hpp"

namespace fmoe {
namespace {

bool is_calendar_day(const std::string& text) {
  if (!glob_match("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]", text)) return false;
  const std::chrono::year year(std::stoi(text));
  return (year / std::stoi(text.substr(5)) / std::stoi(text.substr(8))).ok();
}

Acceptance read_acceptance(const Json& entry) {
  Acceptance one;
  Declaration(entry)
      .required("match", one.match)
      .required("reason", one.reason)
      .required("until", one.until)
      .finish();
  one = {trim(one.match), trim(one.reason), trim(one.until)};
  if (one.match.find_first_not_of("*?/=,.") == std::string::npos)
    throw std::invalid_argument("'match' must name something, or it would hide every new failure");
  if (one.reason.empty()) throw std::invalid_argument("'reason' is empty");
  if (!is_calendar_day(one.until))
    throw std::invalid_argument(fmt::format("'until' must be a day such as 2027-03-31, not '{}'", one.until));
  return one;
}

}  // namespace

std::vector<Acceptance> read_acceptances(const std::string& path) {
  const Json entries = read_json(path);
  if (!entries.is_array())
    throw UsageError(path + " must hold a list of entries, each with match, reason and until");
  std::vector<Acceptance> all;
  for (const Json& entry : entries) {
    try {
      all.push_back(read_acceptance(entry));
    } catch (const std::invalid_argument& error) {
      throw UsageError(fmt::format("{}, entry {}: {}", path, all.size() + 1, error.what()));
    }
  }
  return all;
}

}  // namespace fmoe
