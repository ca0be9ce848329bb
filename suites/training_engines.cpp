// Libraries whose grouped GEMM the adapters build a layer from: torch and TransformerEngine.

#include "suites/catalog.hpp"

namespace fmoe {
namespace {

Implementation library_path(const std::string& engine, const char* op, const char* name,
                            const char* description) {
  return {.op = op,
          .name = engine + "." + name,
          .role = Role::entry,
          .description = description,
          .engine = engine};
}

}  // namespace

Engine torch_engine() {
  return {.name = "torch",
          .implementations = {library_path("torch", "experts_bf16", "grouped_mm",
                                           "_grouped_mm, between a sort and a scatter"),
                              library_path("torch", "grouped_lora", "grouped_mm",
                                           "_grouped_mm, and its gradients")},
          .rounding = [](const Implementation& implementation, const Json&) -> reference::Rounding {
            if (implementation.op == "grouped_lora") return {.activations = reference::Point::rounded};
            return {.route_factors = true};
          },
          .takes =
              [](const Implementation&, const Json& shape) {
                return shape.at("tokens") != 0 && !shape.value("drops_routes", false) &&
                       !shape.value("weight_on_input", false);
              }};
}

Engine transformer_engine() {
  return {.name = "transformer_engine",
          .implementations = {library_path("transformer_engine", "grouped_lora", "grouped_linear",
                                           "pytorch.GroupedLinear, and its gradients")},
          // It lets cuBLASLt add the parts of a split product in bf16.
          .rounding = [](const Implementation&, const Json&) -> reference::Rounding {
            return {.activations = reference::Point::rounded, .partial_sums = true};
          },
          .takes = [](const Implementation&, const Json&) { return true; },
          .only_beside = "torch"};
}

}  // namespace fmoe
