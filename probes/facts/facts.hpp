#pragma once

// The facts that rules are matched against. They come from files and variables, with nothing loaded or run.
// A fact that could not be read is left out. `probe --json -` shows them.

#include "core/environment.hpp"
#include "core/json.hpp"
#include "probes/tree.hpp"

namespace fmoe {

struct Installation {
  const Tree& tree;
  Variables variables;
  // The two trees differ when packages are given apart from a copied host.
  const Tree& package_tree;
  std::vector<std::string> python_path;

  std::optional<std::string> variable(const std::string& name) const;
};

Json installation_facts(const Installation& installation);

Json system_facts(const Installation& installation);
Json nvidia_facts(const Installation& installation, const Json& pci);
Json amd_facts(const Installation& installation);
// The keys packages, torch, triton and freetoken.
Json package_facts(const Installation& installation);

// The variables that bear on a finding. No other is ever written to a snapshot.
Variables reportable_variables(const Variables& all);

template <typename T>
void set_if_known(Json& facts, const char* name, const std::optional<T>& value) {
  if (value) facts[name] = *value;
}

}  // namespace fmoe
