#pragma once

// Known faults as data: probes/rules/*.json, and any file given with --rules. docs/findings.md has the
// format.

#include <array>

#include "core/json.hpp"

namespace fmoe {

inline constexpr std::array kRuleTests = {"exists",  "is",    "is_not",   "one_of",
                                          "matches", "below", "at_least", "version_is_not"};

// A rule of the user's gains `file`. Throws UsageError, naming the file, the rule and what is wrong with it.
std::vector<Json> load_rules(const std::vector<std::string>& extra_files);

// The paths between braces in a rule's text, in order.
std::vector<std::string> paths_in(const std::string& text);

// The path, when a value to compare with is "{path}".
std::optional<std::string> referenced_path(const Json& value);

// Each path of the rule that names no fact, with the right path that is most like it.
std::map<std::string, std::string> unknown_paths_of(const Json& rule);

}  // namespace fmoe
