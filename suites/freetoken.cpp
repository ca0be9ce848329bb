#include "suites/catalog.hpp"

namespace fmoe {
namespace {

Implementation path(const std::string& op, const std::string& name, Role role, const char* description) {
  return {.op = op,
          .name = "freetoken." + name,
          .role = role,
          .description = description,
          .engine = "freetoken",
          .eager_arguments = {"--cuda-graph-max-bs", "0"}};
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
          .variables = {{"FREETOKEN_MOE_ALIGN_IMPL", value}},
          .eager_arguments = entry.eager_arguments};
}

using reference::Point;
using reference::Products;
using reference::Quantizer;

reference::Rounding gpu_rounding(Format format, bool prefill) {
  reference::Rounding rounding{.approximate_tanh = true};
  if (format == Format::bf16) {
    rounding.products = prefill ? Products::fp32 : Products::bf16;
    return rounding;
  }
  rounding.projections = rounding.activations = Point::rounded;
  rounding.route_factors = format == Format::q4_0;
  if (format == Format::q4_0) rounding.quantizer = Quantizer::q8_1;
  if (format == Format::ds_fp4) rounding.quantizer = Quantizer::fp8_power_of_two;
  if (format == Format::fp8_block && prefill) {
    rounding.quantizer = Quantizer::fp8;
    rounding.products = Products::fp8_tiles;
  }
  return rounding;
}

// Whether NVFP4's activations become int8 depends on the processor, so the adapter reports that.
reference::Rounding cpu_rounding(Format format) {
  if (format == Format::bf16) return {};
  if (format == Format::ds_fp4) return {Point::rounded, Point::rounded, Quantizer::fp8_power_of_two};
  return {Point::kept, Point::rounded, format == Format::q4_0 ? Quantizer::int8_32 : Quantizer::none};
}

reference::Rounding rounding(const Implementation& implementation, const Json& shape) {
  if (!shape.contains("format")) return {};
  const Format format = shape["format"];
  if (implementation.name == "freetoken.executor") return cpu_rounding(format);
  reference::Rounding result = gpu_rounding(format, implementation.name.starts_with("freetoken.prefill"));
  if (implementation.op == "hybrid") {
    result.projections = format == Format::ds_fp4 ? Point::rounded : Point::either;
    result.partial_sums = true;
  }
  return result;
}

bool takes(const Implementation& implementation, const Json& shape) {
  static const std::map<std::string, RouterKind> routers = {
      {"freetoken.topk", RouterKind::softmax},
      {"freetoken.gpt_oss", RouterKind::gpt_oss},
      {"freetoken.gemma4", RouterKind::gemma4},
      {"freetoken.sigmoid", RouterKind::grouped_sigmoid}};
  if (implementation.op == "router")
    return routers.at(implementation.name) == shape.at("kind").get<RouterKind>();
  if (implementation.op == "handshake")
    return shape.at("stress") != "orphaned" && shape.at("stress") != "hung_cpu";
  // Its two sides quantise Q4_0's activations differently, and no reference can tell where a route ran.
  if (implementation.op == "hybrid") return shape.at("format") != Format::q4_0;
  // Its GPU kernels do not check ids.
  if (implementation.op.starts_with("experts_") && shape.at("drops_routes")) return false;
  return !shape.value("fnuz", false);
}

bool is_slow_to_load(const Implementation& implementation) {
  return implementation.op == "experts_q4_0" || implementation.op == "hybrid";
}

}  // namespace

Engine freetoken_engine() {
  using enum Role;
  const auto dispatch = path("moe_align", "dispatch", entry, "moe.fused.moe_align_block_size");
  const auto dispatch_torch = with_alignment(dispatch, "torch", "torch");
  const auto dispatch_triton = with_alignment(dispatch, "dispatch_triton", "triton");
  std::vector<Implementation> all = {
      path("handshake", "executor", entry, "moe.cpu_executor.CpuMoeExecutor, synchronised as it chooses"),
      dispatch,
      dispatch_torch,
      dispatch_triton,
      path("moe_align", "triton", internal, "kernel.triton.moe_align, the histogram form"),
      path("moe_align", "staged", internal, "kernel.moe_align_block_size_triton, with no histogram"),
      path("router", "topk", entry, "moe.fused.fused_topk"),
      path("router", "gpt_oss", entry, "kernel.gpt_oss_fused_routing"),
      path("router", "gemma4", entry, "kernel.triton.gemma4_fused.gemma4_fused_routing"),
      path("router", "sigmoid", entry, "kernel.triton.moe_router.fused_topk_sigmoid"),
  };
  const auto add_experts = [&](const char* op, const char* prefill_name, const char* decode_name) {
    const auto prefill = path(op, "prefill", entry, prefill_name);
    all.insert(all.end(),
               {calling(prefill, dispatch),
                calling(with_alignment(prefill, "prefill_torch_align", "torch"), dispatch_torch),
                calling(with_alignment(prefill, "prefill_triton_align", "triton"), dispatch_triton),
                path(op, "decode", entry, decode_name)});
  };
  add_experts("experts_bf16", "moe.fused.fused_experts_impl", "moe.fused.fused_experts_decode_impl");
  add_experts("experts_mxfp4", "moe.fused_mxfp4.run_mxfp4_prefill_experts_t",
              "moe.fused_mxfp4.run_mxfp4_splitk_decode_experts");
  add_experts("experts_ds_fp4", "moe.fused_ds_fp4.routed_experts_fp4_prefill",
              "moe.fused_ds_fp4.routed_experts_fp4");
  all.push_back(path("experts_q4_0", "gguf", entry, "moe.fused_q4_0.fused_experts_gguf_q4_0"));
  add_experts("experts_nvfp4", "moe.fused_nvfp4.fused_experts_nvfp4",
              "moe.fused_nvfp4.fused_experts_decode_nvfp4_marlin");
  add_experts("experts_fp8_block", "moe.fused_fp8_block.fused_experts_fp8_block",
              "moe.fused_fp8_block.fused_experts_decode_fp8_block");
  for (const Format format : kFormats) {
    all.push_back(
        calling(path("cpu_experts_" + name_of(format), "executor", entry, "moe.cpu_executor.CpuMoeExecutor"),
                all.front()));
  }
  all.push_back(calling(
      path("hybrid", "layer", entry, "layers.moe.OffloadMoELayer, over its slot cache and CPU executor"),
      all.front()));
  return {"freetoken", all, rounding, takes, is_slow_to_load, true};
}

}  // namespace fmoe
