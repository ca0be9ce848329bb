#pragma once

// The second model of a llama.cpp that decodes speculatively.

#include "spec/report.hpp"
#include "spec/served.hpp"

namespace fmoe {

// Nothing if the layout has none. Unless it is known to be dense, it is of the kind `models`, which leaves a
// layer's verdict unverified.
std::optional<NotChecked> unchecked_draft_model(const Layout& layout);

}  // namespace fmoe
