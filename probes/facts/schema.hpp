#pragma once

// The paths that facts can have, from schema.json. There, `[]` stands for a list's item and `*` for any key.

#include <optional>
#include <string>

namespace fmoe {

// Nothing when the absolute path is a fact, or holds some. Otherwise the most similar path that does, of
// those that a rule can reach: outside every list, or in the item `within`, such as "/targets/[]".
std::optional<std::string> correct_fact_path(const std::string& path, const std::string& within = "");

// The same for a path that must be a list.
std::optional<std::string> correct_list_path(const std::string& path);

}  // namespace fmoe
