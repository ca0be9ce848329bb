// vLLM, SGLang, and SGLang's kernel library, which other engines install alone.

#include "suites/catalog.hpp"

namespace fmoe {
namespace {

// A row is an operation, a name and a description.
std::vector<Implementation> entry_points(const std::string& engine,
                                         const std::vector<std::string>& eager_arguments,
                                         std::initializer_list<std::array<const char*, 3>> rows) {
  std::vector<Implementation> all;
  for (const auto& [op, name, description] : rows) {
    all.push_back({.op = op,
                   .name = engine + "." + name,
                   .role = Role::entry,
                   .description = description,
                   .engine = engine,
                   .eager_arguments = eager_arguments});
    if (all.back().op == "experts_bf16") all.back().uses = {"moe_align/" + engine + ".align"};
  }
  return all;
}

// None of them is run on an empty batch, and each masks padding rows in a step of its own.
bool serving_takes(const Implementation& implementation, const Json& shape) {
  if (shape.at("tokens") == 0) return false;
  if (implementation.op == "experts_bf16") return !shape.at("drops_routes");
  if (implementation.op == "moe_align")
    return implementation.engine == "vllm" || shape.at("valid_or_remote_ids");
  if (shape.at("padded")) return false;
  if (implementation.name.ends_with(".softmax")) return shape.at("kind") == RouterKind::softmax;
  return shape.at("kind") == RouterKind::grouped_sigmoid &&
         (implementation.engine == "vllm" || shape.at("groups") == 1);
}

reference::Rounding vllm_rounding(const Implementation& implementation, const Json&) {
  if (implementation.op == "moe_align") return {.dialect = reference::Dialect::vllm};
  if (implementation.op == "router") return {.approximate_tanh = true};
  return {.rounded_gate = true};
}

reference::Rounding sglang_rounding(const Implementation& implementation, const Json&) {
  if (implementation.op == "moe_align") return {.dialect = reference::Dialect::sgl_kernel};
  if (implementation.op == "router") return {.unbiased_scores = true};
  return {.rounded_gate = true};
}

}  // namespace

Engine vllm_engine() {
  return {.name = "vllm",
          .implementations = entry_points("vllm", {"--enforce-eager"},
                                          {{"moe_align", "align", "fused_moe.moe_align_block_size"},
                                           {"router", "softmax", "fused_moe.fused_topk"},
                                           {"router", "grouped", "fused_moe's fused_grouped_topk"},
                                           {"experts_bf16", "experts", "fused_moe.fused_experts"}}),
          .rounding = vllm_rounding,
          .takes = serving_takes,
          .compiles = true};
}

Engine sglang_engine() {
  return {.name = "sglang",
          .implementations = entry_points("sglang", {"--disable-cuda-graph"},
                                          {{"moe_align", "align", "the Triton runner's moe_align_block_size"},
                                           {"router", "softmax", "moe.topk.fused_topk"},
                                           {"router", "sigmoid", "moe.topk.fused_topk, scoring by sigmoid"},
                                           {"experts_bf16", "experts", "the Triton runner's fused_experts"}}),
          .rounding = sglang_rounding,
          .takes = serving_takes,
          .compiles = true};
}

Engine sgl_kernel_engine() {
  return {.name = "sgl_kernel",
          .implementations = entry_points("sgl_kernel", {},
                                          {{"moe_align", "align", "moe_align_block_size"},
                                           {"router", "softmax", "topk_softmax"},
                                           {"router", "sigmoid", "topk_sigmoid"}}),
          .rounding = sglang_rounding,
          .takes = serving_takes};
}

}  // namespace fmoe
