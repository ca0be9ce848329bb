#pragma once

// Quantisers say which modules they left alone, or treated differently, by names, globs or regular
// expressions.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spec/models/configuration.hpp"

namespace fmoe::models {

// One projection, under each name that a quantiser may have known it by: first the checkpoint's, then those
// that transformers and the engines give it.
using ModuleNames = std::vector<std::string>;

enum class PatternSyntax {
  exact,  // A whole name, or "re:" and a regular expression (compressed-tensors).
  regex,  // Always a regular expression (GPTQ's dynamic).
  loose   // Those, a glob, or a run of whole parts of a name, such as "gate" or "layers.3.mlp".
};

class ModulePatterns {
 public:
  // `patterns` is a list of strings, or absent. A regular expression that cannot be read is refused.
  ModulePatterns(const Configuration& configuration, const Stated& patterns, PatternSyntax syntax);

  // The first pattern that matches any of the names. A name beats a glob or an expression, and the longest
  // wins.
  std::optional<std::string> match(const ModuleNames& names) const;

  bool empty() const;
  // Whether any is about the routed experts of the model itself, not of a draft head or an encoder.
  bool mentions_experts() const;
  // The experts that they name by number.
  const std::vector<int>& named_experts() const;

 private:
  struct Table;
  std::shared_ptr<Table> m_table;
};

}  // namespace fmoe::models
