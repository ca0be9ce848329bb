#include "kernels/router.hpp"

#include <bit>

#include "kernels/device/arguments.cuh"

namespace fmoe {
namespace {

constexpr const char* kRouterProgram = "router";

Score score_of(const RouterShape& shape) {
  switch (shape.kind) {
    case RouterKind::softmax:
      return shape.renormalize ? Score::top_softmax : Score::softmax;
    case RouterKind::gpt_oss:
    case RouterKind::gemma4:
      return Score::top_softmax;
    case RouterKind::grouped_sigmoid:
    case RouterKind::grouped_max:
      return Score::sigmoid;
    default:
      return Score::sqrt_softplus;
  }
}

size_t token_key_bytes(const RouterShape& shape) { return sizeof(u32) * (shape.experts + shape.groups); }

RouterArguments router_arguments(const RouterShape& shape, const RouterBuffers& buffers,
                                 std::byte* workspace) {
  return {.logits = buffers.logits,
          .bias = buffers.bias,
          .expert_scale = buffers.expert_scale,
          .token_ids = buffers.token_ids,
          .table = buffers.table,
          .real_tokens = buffers.real_tokens,
          .weights = buffers.weights,
          .ids = buffers.ids,
          .keys = reinterpret_cast<u32*>(workspace),
          .tokens = shape.tokens,
          .top_k = shape.top_k,
          .experts = shape.experts,
          .groups = shape.groups,
          .top_groups = shape.top_groups,
          .score = score_of(shape),
          .renormalize = shape.renormalize,
          .epsilon = shape.kind == RouterKind::grouped_sigmoid ? 1e-20F : 0.0F,
          .scale = shape.scale};
}

// The keys that a lane must hold for a token's to stay in registers. Nothing where no kernel has that many.
std::optional<int> slots_of_lane(const RouterArguments& arguments) {
  for (const int slots : {4, 8, 16}) {
    if (slots << arguments.group_lanes_log2 >= arguments.group_size) return slots;
  }
  return std::nullopt;
}

void route_tuned(Launcher& launcher, const RouterShape& shape, const RouterBuffers& buffers,
                 std::byte* workspace) {
  if (shape.tokens == 0) return;
  RouterArguments arguments = router_arguments(shape, buffers, workspace);
  arguments.group_size = shape.experts / shape.groups;
  arguments.group_lanes_log2 = std::bit_width(static_cast<unsigned>(launcher.wave() / shape.groups)) - 1;
  const auto launch = [&](const std::string& kernel, int waves, size_t shared_bytes) {
    launcher.launch(kRouterProgram, kernel, ceil_div(shape.tokens, waves), waves * launcher.wave(),
                    waves * shared_bytes, arguments, Start::early);
  };
  const std::optional<int> slots = slots_of_lane(arguments);
  if (!slots || buffers.table != nullptr)
    return launch("router_tuned", shape.experts <= 1024 ? 4 : 1, token_key_bytes(shape));
  launch((is_softmax(shape.kind) ? "router_softmax_" : "router_scored_") + std::to_string(*slots), 4, 0);
}

void route_portable(Launcher& launcher, const RouterShape& shape, const RouterBuffers& buffers,
                    std::byte* workspace) {
  constexpr int kThreads = 64;
  if (shape.tokens == 0) return;
  launcher.launch(kRouterProgram, "router_portable", ceil_div(shape.tokens, kThreads), kThreads, 0,
                  router_arguments(shape, buffers, workspace));
}

}  // namespace

const RouterPath kRouterTuned = {
    .name = "tuned",
    .description = "one wave for each token",
    .why_unsupported = [](const DeviceInfo&, const RouterShape& shape) -> std::optional<std::string> {
      if (shape.experts > 4096 || shape.top_k > 32 || shape.groups > 32) {
        return "more than 4096 experts, 32 routes a token or 32 groups";
      }
      return std::nullopt;
    },
    .workspace_bytes = [](const RouterShape&) { return size_t{0}; },
    .launch = route_tuned,
};

const RouterPath kRouterPortable = {
    .name = "portable",
    .description = "one thread for each token",
    .workspace_bytes = [](const RouterShape& shape) { return shape.tokens * token_key_bytes(shape); },
    .launch = route_portable,
};

}  // namespace fmoe
