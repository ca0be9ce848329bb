#pragma once

#include "reports/document.hpp"
#include "spec/timings.hpp"

namespace fmoe {

Document timings_document(const BenchReport& report);
Json timings_json(const BenchReport& report);

}  // namespace fmoe
