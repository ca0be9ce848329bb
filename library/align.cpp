#include "kernels/align.hpp"

#include "library/device.hpp"

namespace fmoe::library {
namespace {

struct AlignRequest {
  explicit AlignRequest(const fmoe_align_args* given)
      : args(read_sized(given, FMOE_SIZE_THROUGH(fmoe_align_args, num_post_pad))),
        shape{.tokens = args.tokens, .top_k = args.top_k, .experts = args.experts, .block = args.block} {
    require_range("tokens", shape.tokens, 0, INT32_MAX);
    require_range("top_k", shape.top_k, 1, kMostExperts);
    require_range("experts", shape.experts, 1, kMostExperts);
    require_range("block", shape.block, 1, 256);
    require_range("the padded routes", int64_t{shape.tokens} * shape.top_k + shape.bins() * shape.block, 0,
                  kMostElements);
  }

  Call<AlignShape, AlignBuffers> on(fmoe_device* device) const {
    return {device, "moe_align", {&kAlignTuned, &kAlignPortable}, shape};
  }

  AlignBuffers buffers() const {
    require_array("ids", args.ids, shape.routes(), 4);
    require_array("sorted_ids", args.sorted_ids, shape.capacity(), 4);
    require_array("expert_ids", args.expert_ids, shape.block_capacity(), 4);
    require_array("num_post_pad", args.num_post_pad, 1, 4);
    return {args.ids, args.sorted_ids, args.expert_ids, args.num_post_pad};
  }

  fmoe_align_args args;
  AlignShape shape;
};

}  // namespace
}  // namespace fmoe::library

fmoe_status fmoe_align_capacity(const fmoe_align_args* args, size_t* capacity) {
  using namespace fmoe::library;
  return guarded([&] { output(capacity) = AlignRequest(args).shape.capacity(); });
}

fmoe_status fmoe_align_workspace(fmoe_device* device, const fmoe_align_args* args, size_t* bytes) {
  return fmoe::library::workspace_of<fmoe::library::AlignRequest>(device, args, bytes);
}

fmoe_status fmoe_align(fmoe_device* device, const fmoe_align_args* args, void* workspace, size_t bytes,
                       void* stream) {
  return fmoe::library::launch_of<fmoe::library::AlignRequest>(device, args, workspace, bytes, stream);
}
