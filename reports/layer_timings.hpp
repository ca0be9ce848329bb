#pragma once

// What `bench --engine` prints: the back ends that passed, the fastest first.

#include "reports/document.hpp"

namespace fmoe {

Document layer_timings_document(const Report& report);
Json layer_timings_json(const Report& report);

}  // namespace fmoe
