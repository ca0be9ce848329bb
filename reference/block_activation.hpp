#pragma once

#include "spec/layer.hpp"

namespace fmoe::reference {

// In float64. An ungated activation ignores `gate`.
double activation_value(const LayerActivation& activation, double gate, double up);

}  // namespace fmoe::reference
