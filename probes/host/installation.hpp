#pragma once

#include "core/environment.hpp"
#include "probes/host/tree.hpp"

namespace fmoe {

// What is being looked at: a host or a copy of one, a process's variables, and a Python environment.
struct Installation {
  const Tree& tree;
  Variables variables;
  // The two trees differ when packages are given apart from a copied host.
  const Tree& package_tree;
  std::vector<std::string> python_path;

  // Unlike ::variable, an empty one is set: an empty mask hides every GPU.
  std::optional<std::string> variable(const std::string& name) const {
    const auto found = variables.find(name);
    return found == variables.end() ? std::nullopt : std::optional(found->second);
  }
};

// The variables that bear on a finding. No other is ever written to a report or a snapshot.
Variables reportable_variables(const Variables& all);

// Whether a variable, by its name, could hold a password or a key. A switch or a small number cannot.
bool may_be_credential(const std::string& name, const std::string& value);

// Those that can change what a kernel does, and that count in the fingerprint even when no worker reports
// them: drivers and native libraries read them unseen, and rules read them too.
bool changes_behaviour(const std::string& variable);

}  // namespace fmoe
