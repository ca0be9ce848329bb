#pragma once

namespace fmoe {

// Whether some descendant of this process is a compiler at work. Any worker's counts, since workers that
// share a cache wait for the one that is filling it.
bool descendant_is_compiling();

}  // namespace fmoe
