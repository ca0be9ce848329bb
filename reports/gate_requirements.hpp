#pragma once

#include "reports/gate.hpp"

namespace fmoe {

// Ours must be the one selected. An engine's or a plug-in's may never be, so passing real batches is enough.
std::optional<std::string> why_unmet(const Requirement& required, const Report& report,
                                     const std::string& device);

}  // namespace fmoe
