#pragma once

#include "spec/report.hpp"

namespace fmoe {

// The value at a JSON pointer into the facts, which a saved report may have in any shape. Null when absent.
const Json& any_fact(const Report& report, const std::string& pointer);
// Empty unless that value is text.
std::string fact(const Report& report, const std::string& pointer);

struct StackPart {
  std::string name;
  std::string value;       // Empty when absent.
  bool prominent = false;  // Shown wherever the stack is.
};

// What a result can depend on, the likeliest cause of a change first. It holds no host name or time.
using Stack = std::vector<StackPart>;
Stack stack_of(const Report& report);

std::vector<StackChange> changes_between(const Stack& before, const Stack& after);

// "triton 3.7.1 -> 3.8.0" for the first `most`, and a count of the rest.
std::string describe_stack_changes(const std::vector<StackChange>& changes, size_t most);

// "CUDA driver 13.0, torch 2.11.0, triton 3.6.0"
std::string stack_in_brief(const Report& report);

}  // namespace fmoe
