#pragma once

// What `list` and `explain` say about weight formats.

#include <optional>
#include <string>
#include <vector>

namespace fmoe {

// For each family, how its names are spelt and what it is.
std::vector<std::pair<std::string, std::string>> format_rows();

// Nothing unless `id` is a format, or the operation of one that we have no kernel for.
std::optional<std::string> explain_format(const std::string& id);

}  // namespace fmoe
