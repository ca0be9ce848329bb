#pragma once

#include "core/timings.hpp"
#include "reports/document.hpp"

namespace fmoe {

Document timings_document(const BenchReport& report);
Json timings_json(const BenchReport& report);

}  // namespace fmoe
