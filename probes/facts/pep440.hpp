#pragma once

// Versions as pip compares them. `probe` must work with no interpreter, and the distributions have no C++
// library for PEP 440 or PEP 508, so a test holds both to Python's `packaging`.

#include <optional>
#include <string>
#include <string_view>

namespace fmoe {

// Whether the version meets every clause of a list such as ">=2.11,<2.12". A pre-release may, as it does for
// `pip check`. Nothing when either is malformed.
std::optional<bool> meets_specifiers(std::string_view version, std::string_view specifiers);

}  // namespace fmoe
