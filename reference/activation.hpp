#pragma once

#include "reference/interval.hpp"
#include "reference/rounding.hpp"
#include "spec/shapes.hpp"

namespace fmoe::reference {

// Holds act(g, u) as fp32 arithmetic with fast exponentials may compute it, for every g and u given.
Interval activate(const ExpertsShape& shape, const Rounding& rounding, Interval g, Interval u);

}  // namespace fmoe::reference
