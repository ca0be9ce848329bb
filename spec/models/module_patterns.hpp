#pragma once

// Quantisers say which modules they left alone, or treated differently, by names, globs or regular
// expressions.

#include <memory>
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

  // The patterns that match any of the names: the longest that is itself a name, or else all the others.
  std::vector<std::string> matching(const ModuleNames& names) const;
  bool match(const ModuleNames& names) const { return !matching(names).empty(); }

  bool empty() const;
  // Whether any is about the routed experts of the model itself, not of a draft head or an encoder.
  bool mentions_experts() const;
  // The experts that they name by number.
  const std::vector<int>& named_experts() const;
  // One of them chooses experts by an expression over their numbers, such as "[3-5]".
  bool picks_among_experts() const;

 private:
  struct Table;
  std::shared_ptr<Table> m_table;
};

}  // namespace fmoe::models
