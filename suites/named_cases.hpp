#pragma once

// From a case id to its case, whether any level lists it or not.

#include "spec/case_id.hpp"
#include "spec/model.hpp"
#include "suites/case.hpp"

namespace fmoe {

// The id as reports print it, with its parameters in their usual order. Throws UsageError for a bad one.
std::string canonical_case_id(const std::string& text);

// The listed case if there is one, so that an id always means the same inputs. It lives as long as the
// process. Throws UsageError.
const Case& case_named(const CaseId& id, const std::optional<Model>& model = std::nullopt);

}  // namespace fmoe
