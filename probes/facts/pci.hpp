#pragma once

#include "core/json.hpp"
#include "probes/host/tree.hpp"

namespace fmoe {

// The GPUs on the bus, and the count of NVSwitches.
Json pci_facts(const Tree& tree);

// The narrowest and the slowest link between a device and its root port. Speeds drop while a card idles.
Json link_facts(const Tree& tree, const fs::path& device);

}  // namespace fmoe
