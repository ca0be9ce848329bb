#pragma once

namespace fmoe {

// A digest, in hex, of the source and the compilers that made this build. cmake/BuildId.cmake defines it.
const char* build_id();

}  // namespace fmoe
