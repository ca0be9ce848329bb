#include "suites/arithmetic.hpp"

#include "spec/declaration.hpp"

namespace fmoe {
namespace {

// The binding stops this compiling when Rounding gains a field, so that none can go unread.
template <typename Visit>
void visit_rounding(reference::Rounding& rounding, Visit visit) {
  auto& [projections, activations, quantizer, products, route_factors, approximate_tanh, partial_sums,
         rounded_gate, bf16_route_sum, unbiased_scores, nonfinite_repeats, dialect] = rounding;
  visit("projections", projections);
  visit("activations", activations);
  visit("quantizer", quantizer);
  visit("products", products);
  visit("route_factors", route_factors);
  visit("approximate_tanh", approximate_tanh);
  visit("partial_sums", partial_sums);
  visit("rounded_gate", rounded_gate);
  visit("bf16_route_sum", bf16_route_sum);
  visit("unbiased_scores", unbiased_scores);
  visit("nonfinite_repeats", nonfinite_repeats);
  visit("dialect", dialect);
}

Json fields_of_rounding(reference::Rounding rounding) {
  Json fields;
  visit_rounding(rounding, [&](const char* key, const auto& value) { fields[key] = value; });
  return fields;
}

}  // namespace

reference::Rounding with_declared(reference::Rounding rounding, const Json& declared) {
  Declaration keys(declared);
  visit_rounding(rounding, [&](const char* key, auto& value) { keys.optional(key, value); });
  keys.finish();
  return rounding;
}

std::vector<std::string> liberties_of(reference::Rounding rounding) {
  static const Json plain = fields_of_rounding({});
  const Json fields = fields_of_rounding(rounding);
  std::vector<std::string> liberties;
  for (const auto& [key, value] : fields.items()) {
    if (value != plain[key])
      liberties.push_back(value.is_string() ? key + "=" + value.get<std::string>() : key);
  }
  return liberties;
}

}  // namespace fmoe
