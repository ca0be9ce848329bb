#include "kernels/router.hpp"

#include <cmath>

#include "library/device.hpp"

namespace fmoe::library {
namespace {

struct RouterRequest {
  using enum RouterKind;

  explicit RouterRequest(const fmoe_router_args* given)
      : args(read_sized(given, FMOE_SIZE_THROUGH(fmoe_router_args, ids))),
        shape{.kind = named("kind", args.kind, softmax),
              .tokens = args.tokens,
              .top_k = args.top_k,
              .experts = args.experts,
              .renormalize = args.unnormalized == 0,
              .groups = args.groups == 0 ? 1 : args.groups,
              .scale = args.scale == 0 ? 1 : args.scale,
              .vocabulary = args.vocabulary,
              .padded = args.real_tokens != nullptr} {
    shape.top_groups = args.top_groups == 0 ? shape.groups : args.top_groups;
    require_range("tokens", shape.tokens, 0, INT32_MAX);
    require_range("experts", shape.experts, 1, kMostExperts);
    require_range("top_k", shape.top_k, 1, kMostTopK);
    require(shape.top_k <= shape.experts, "top_k is more than the experts");
    // A token takes a wave.
    require_range("tokens times experts", int64_t{shape.tokens} * std::max(shape.experts, 64), 0,
                  kMostElements);
    require(std::isfinite(shape.scale), "scale is not finite");
    const bool grouped = is({grouped_sigmoid, grouped_max});
    require(shape.renormalize || grouped || is({softmax}), "this kind always normalises its weights");
    require(shape.scale == 1 || grouped || is({deepseek_v4, deepseek_v4_hash}), "this kind takes no scale");
    require(shape.groups == 1 || grouped, "this kind takes no groups");
    require(shape.groups >= 1 && shape.experts % shape.groups == 0 &&
                (shape.groups == 1 || shape.groups < shape.experts),
            "groups must divide the experts, with at least two in each");
    require(shape.top_groups >= 1 && shape.top_groups <= shape.groups &&
                shape.experts / shape.groups * shape.top_groups >= shape.top_k,
            "top_groups must be at most groups, and hold top_k experts");
    require(is({deepseek_v4_hash}) ? shape.vocabulary > 0 : shape.vocabulary == 0,
            "deepseek_v4_hash, and no other kind, needs a vocabulary");
  }

  bool is(std::initializer_list<RouterKind> kinds) const { return contains(kinds, shape.kind); }

  Call<RouterShape, RouterBuffers> on(fmoe_device* device) const {
    return {device, "router", {&kRouterTuned, &kRouterPortable}, shape};
  }

  RouterBuffers buffers() const {
    const std::string kind = name_of(shape.kind);
    require_array("logits", args.logits, shape.tokens, 4);
    require_array_if(is({grouped_sigmoid, deepseek_v4}), kind, "bias", args.bias, shape.experts, 4);
    require_array_if(is({gemma4}), kind, "expert_scale", args.expert_scale, shape.experts, 4);
    require_array_if(is({deepseek_v4_hash}), kind, "token_ids", args.token_ids, shape.tokens, 4);
    require_array_if(is({deepseek_v4_hash}), kind, "table", args.table, shape.vocabulary, 4);
    require_array("real_tokens", args.real_tokens, shape.padded ? 1 : 0, 4);
    require_array("weights", args.weights, shape.tokens, 4);
    require_array("ids", args.ids, shape.tokens, 4);
    return {.logits = args.logits,
            .bias = args.bias,
            .expert_scale = args.expert_scale,
            .token_ids = args.token_ids,
            .table = args.table,
            .real_tokens = args.real_tokens,
            .weights = args.weights,
            .ids = args.ids};
  }

  fmoe_router_args args;
  RouterShape shape;
};

}  // namespace
}  // namespace fmoe::library

fmoe_status fmoe_router_workspace(fmoe_device* device, const fmoe_router_args* args, size_t* bytes) {
  return fmoe::library::workspace_of<fmoe::library::RouterRequest>(device, args, bytes);
}

fmoe_status fmoe_router(fmoe_device* device, const fmoe_router_args* args, void* workspace, size_t bytes,
                        void* stream) {
  return fmoe::library::launch_of<fmoe::library::RouterRequest>(device, args, workspace, bytes, stream);
}
