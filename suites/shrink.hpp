#pragma once

// Which smaller cases to try in place of one that fails, and how far a fault reaches.

#include <functional>
#include <optional>

#include "spec/case_id.hpp"

namespace fmoe {

// Whether a case fails in the way that is being followed. Nothing when it is not valid or could not run.
using FailsAlike = std::function<std::optional<bool>(const CaseId&)>;

std::optional<int> tokens_of(const CaseId& id);
CaseId with_parameter(CaseId id, const std::string& name, const std::string& value);

// Around a size that fails, the sizes that were tried with the same result.
struct TokenRange {
  int first = 0;
  int last = 0;
  int tried = 1;
  bool right_below = false;
  bool right_above = false;

  // "wrong from 641 to 1,023 tokens, at all 17 sizes tried; right on either side"
  std::string text(std::string_view outcome) const;
};

// Doubles its steps away from `id`'s size, and then bisects. Nothing for a case with no tokens.
std::optional<TokenRange> find_token_range(const CaseId& id, int most_tokens, const FailsAlike& fails);

// The simplest case found that still fails. `failing_sizes` are numbers of tokens that are known to.
CaseId shrink_case(CaseId id, const std::vector<int>& failing_sizes, const FailsAlike& fails);

}  // namespace fmoe
