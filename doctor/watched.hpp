#pragma once

#include "probes/host/host.hpp"
#include "spec/footprint.hpp"

namespace fmoe {

// What a record must watch: what the workers used, the preloaded libraries, the places where another engine
// could appear, and the files of each installed engine that no worker got to load.
Footprint watched_for(const Host& host, Footprint used);

// For one engine's layer, which other engines do not bear on.
Footprint watched_for_layer(Footprint used);

}  // namespace fmoe
