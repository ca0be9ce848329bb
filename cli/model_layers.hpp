#pragma once

// --model without --engine asks about the host, and about each installed engine's layer for that model. Each
// has a record of its own.

#include "cli/saved.hpp"

namespace fmoe {

// Checks all that the options ask about. With --if-stale, only the parts whose saved verdict does not hold.
Report check_or_recall(Options options);

// As `saved_for`, with the layers that have a record.
Saved saved_with_layers(Options options);

}  // namespace fmoe
