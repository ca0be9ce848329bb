#pragma once

// A family says, as data, how a configuration becomes a MoeLayer. families/blank.json lists every key with
// the value that turns it off, and docs/models.md explains them.

#include <filesystem>
#include <string>
#include <vector>

#include "spec/models/configuration.hpp"

namespace fmoe::models {

const Json& blank_family();

// Whether this is a family or a list of them, as opposed to a configuration.
bool is_family_file(const Json& json);

// Those that are built in, and any of the user's, which come first.
class Families {
 public:
  // Throws UsageError for a key that no family has.
  void add(const Json& family_or_list, const std::filesystem::path& file);

  // The family whose `types` has the configuration's, or if it has none, the one that recognises it best.
  // Null if there is none.
  const Json* find_for(const Configuration& configuration) const;

  // `family` with all that it inherits, and the variants that the configuration selects.
  Json complete(const Json& family, const Configuration& configuration) const;

 private:
  std::vector<const Json*> all() const;

  std::vector<Json> m_added;
};

}  // namespace fmoe::models
