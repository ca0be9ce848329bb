#pragma once

#include <span>
#include <string_view>

namespace fmoe {

// What `list rules` and `explain` say about a finding.
struct FindingText {
  std::string_view id;
  std::string_view summary;
  std::string_view explanation;
};

std::span<const FindingText> finding_texts();

}  // namespace fmoe
