#pragma once

#include "spec/engine.hpp"
#include "suites/suite.hpp"

namespace fmoe {

const std::vector<Suite>& suites();
const Suite& suite_of(const std::string& op);

// Best first within each operation.
std::vector<Implementation> own_implementations();

// Of every level, in the order that they run: for the presets, and for `model` too. They live as long as the
// process.
const std::vector<Case>& all_cases(const std::optional<Model>& model = std::nullopt);

reference::Rounding declared_rounding(const Implementation& implementation, const Json& shape);
const OwnPath& own_path_of(const std::string& op, const std::string& name);
bool is_case_for(const Implementation& implementation, const Case& test);

}  // namespace fmoe
