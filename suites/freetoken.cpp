#include "suites/catalog.hpp"

namespace fmoe {
namespace {

Implementation path(const char* op, const std::string& name, Role role, const char* description) {
  return {
      .op = op, .name = "freetoken." + name, .role = role, .description = description, .engine = "freetoken"};
}

Implementation calling(Implementation implementation, const Implementation& callee) {
  implementation.uses = {callee.key()};
  return implementation;
}

// An entry point under FREETOKEN_MOE_ALIGN_IMPL. The adapter offers these only if the variable has an effect.
Implementation with_alignment(const Implementation& entry, const std::string& name,
                              const std::string& value) {
  return {.op = entry.op,
          .name = "freetoken." + name,
          .role = Role::workaround,
          .description = entry.description + ", with FREETOKEN_MOE_ALIGN_IMPL=" + value,
          .engine = entry.engine,
          .replaces = entry.name,
          .variables = {{"FREETOKEN_MOE_ALIGN_IMPL", value}}};
}

reference::Rounding rounding(const Implementation& implementation) {
  return {.approximate_tanh = true, .bf16_products = implementation.name == "freetoken.decode"};
}

bool takes(const Implementation& implementation, const Json& shape) {
  static const std::map<std::string, RouterKind> routers = {
      {"freetoken.topk", RouterKind::softmax},
      {"freetoken.gpt_oss", RouterKind::gpt_oss},
      {"freetoken.gemma4", RouterKind::gemma4},
      {"freetoken.sigmoid", RouterKind::grouped_sigmoid}};
  return implementation.op != "router" ||
         routers.at(implementation.name) == shape.at("kind").get<RouterKind>();
}

}  // namespace

Engine freetoken_engine() {
  using enum Role;
  const auto dispatch = path("moe_align", "dispatch", entry, "moe.fused.moe_align_block_size");
  const auto prefill = path("experts_bf16", "prefill", entry, "moe.fused.fused_experts_impl");
  const auto dispatch_torch = with_alignment(dispatch, "torch", "torch");
  const auto dispatch_triton = with_alignment(dispatch, "dispatch_triton", "triton");
  return {"freetoken",
          {
              dispatch,
              dispatch_torch,
              dispatch_triton,
              path("moe_align", "triton", internal, "kernel.triton.moe_align, the histogram form"),
              path("moe_align", "staged", internal, "kernel.moe_align_block_size_triton, with no histogram"),
              path("router", "topk", entry, "moe.fused.fused_topk"),
              path("router", "gpt_oss", entry, "kernel.gpt_oss_fused_routing"),
              path("router", "gemma4", entry, "kernel.triton.gemma4_fused.gemma4_fused_routing"),
              path("router", "sigmoid", entry, "kernel.triton.moe_router.fused_topk_sigmoid"),
              calling(prefill, dispatch),
              calling(with_alignment(prefill, "prefill_torch_align", "torch"), dispatch_torch),
              calling(with_alignment(prefill, "prefill_triton_align", "triton"), dispatch_triton),
              path("experts_bf16", "decode", entry, "moe.fused.fused_experts_decode_impl"),
          },
          rounding,
          takes};
}

}  // namespace fmoe
