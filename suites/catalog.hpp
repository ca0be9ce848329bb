#pragma once

#include "spec/engine.hpp"
#include "suites/suite.hpp"

namespace fmoe {

// The operations that every check knows.
const std::vector<Suite>& suites();
// One of those, or `experts_<format>` for a format that we have no kernel for. Null if it is neither.
const Suite* find_suite(const std::string& op);
// Throws std::invalid_argument instead.
const Suite& suite_of(const std::string& op);

// Best first within each operation.
std::vector<Implementation> own_implementations();

// Of every level, in the order that they run: for the presets, and for `model` too. An operation outside
// `suites` has its cases here once an engine has a path for it. They live as long as the process.
const std::vector<Case>& all_cases(const std::optional<Model>& model = std::nullopt);

reference::Rounding declared_rounding(const Implementation& implementation, const Json& shape);
const OwnPath& own_path_of(const std::string& op, const std::string& name);
bool is_case_for(const Implementation& implementation, const Case& test);

}  // namespace fmoe
