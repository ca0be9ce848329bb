#pragma once

// A hunt's cases come in episodes. An episode is one layer that meets several batches, as in a server: they
// grow, shrink and repeat, with other routes each time. So whatever a kernel keeps between calls is put to
// use, and an engine that compiles for each layer does so once for several cases.

#include <string>
#include <vector>

#include "core/random.hpp"

namespace fmoe {

// How fast an implementation runs here, which decides how large a shape can be afforded.
enum class Pace { interpreted, emulated, native, gpu };

// The parameters of each case, in the order that they run, as the operation's suite would print them.
std::vector<std::string> draw_episode(const std::string& op, Pace pace, Random& random);

}  // namespace fmoe
