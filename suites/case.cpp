#include "suites/case.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(TensorSpec, name, dtype, shape, pinned)
FMOE_DEFINE_JSON(Signature, fixed, inputs, outputs, fixed_key)

size_t TensorSpec::element_bytes() const { return bytes_of(dtype); }

size_t TensorSpec::bytes() const {
  size_t total = element_bytes();
  for (const int64_t extent : shape) total *= extent;
  return total;
}

size_t Signature::bytes() const {
  size_t total = 0;
  for (const auto* group : {&fixed, &inputs, &outputs}) {
    for (const TensorSpec& tensor : *group) total += tensor.bytes();
  }
  return total;
}

void add_unless_listed(Case test, Reach reach, Audience audience, std::vector<Case>& all) {
  test.reach = reach;
  test.audience = audience;
  if (std::ranges::count(all, test.parameters, &Case::parameters) == 0) all.push_back(std::move(test));
}

void add_batch_sizes(int most_tokens, const std::function<Case(int tokens)>& make, std::vector<Case>& all) {
  for (int tokens = 1; tokens <= most_tokens; ++tokens)
    add_unless_listed(make(tokens), Reach::gpu, Audience::not_engines, all);
}

std::string print_calls(int calls) { return calls > 0 ? ",calls=" + std::to_string(calls) : ""; }

int parse_calls(const Parameters& parameters) { return parameters.integer_or_zero("calls", 1, 1'000'000); }

std::string Case::id(const std::string& impl, Mode mode) const {
  return CaseId{op, impl, mode, parameters}.text();
}

}  // namespace fmoe
