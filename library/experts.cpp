#include "kernels/experts.hpp"

#include <cmath>

#include "kernels/formats.hpp"
#include "library/device.hpp"

namespace fmoe::library {
namespace {

constexpr int kMostWidth = 1 << 17;
constexpr size_t kArrayAlignment = 16;

const OwnFormat& own_format_named(const char* name) {
  std::vector<std::string> valid;
  for (const OwnFormat& own : own_format_table()) {
    valid.push_back(name_of(own.format));
    if (name == nullptr ? own.format == Format::bf16 : valid.back() == name) return own;
  }
  throw Failure(FMOE_INVALID_ARGUMENT,
                std::string("format '") + name + "' is unknown; valid: " + join(valid, ", "));
}

struct ExpertsRequest {
  explicit ExpertsRequest(const fmoe_experts_args* given)
      : args(read_sized(given, FMOE_SIZE_THROUGH(fmoe_experts_args, y))),
        own(own_format_named(args.format)),
        shape{.tokens = args.tokens,
              .top_k = args.top_k,
              .experts = args.experts,
              .hidden = args.hidden,
              .intermediate = args.intermediate,
              .weight_on_input = args.weight_on_input != 0,
              .format = own.format,
              .drops_routes = args.drops_routes != 0,
              .fnuz = args.fnuz != 0} {
    shape.activation = named("activation", args.activation, own.activation);
    if (shape.activation == Activation::silu_clamp || shape.activation == Activation::silu_then_clamp)
      shape.limit = 10;
    if (args.limit != 0) shape.limit = args.limit;
    require_sizes();
    require_options();
  }

  void require_sizes() const {
    require_range("tokens", shape.tokens, 0, INT32_MAX);
    require_range("top_k", shape.top_k, 1, kMostTopK);
    require_range("experts", shape.experts, 1, kMostExperts);
    require_range("hidden", shape.hidden, 1, kMostWidth);
    require_range("intermediate", shape.intermediate, 1, kMostWidth);
    require_range("routes times the layer's width",
                  int64_t{shape.tokens} * shape.top_k * std::max({shape.hidden, shape.intermediate, 64}), 0,
                  kMostElements);
    require_range("the weights of one expert's gate_up", int64_t{2} * shape.intermediate * shape.hidden, 0,
                  kMostElements);
    const int multiple = size_multiple(shape.format);
    if (shape.hidden % multiple != 0 || shape.intermediate % multiple != 0) {
      throw Failure(FMOE_INVALID_ARGUMENT, name_of(shape.format) +
                                               " needs hidden and intermediate to be multiples of " +
                                               std::to_string(multiple));
    }
  }

  // What no case combines is refused.
  void require_options() const {
    require(std::ranges::count(args.reserved, 0) == std::ssize(args.reserved), "reserved must be zero",
            FMOE_UNSUPPORTED);
    require(std::isfinite(shape.limit) && shape.limit > 0, "limit must be positive and finite");
    require(args.limit == 0 || is_clamped(shape.activation), "this activation takes no limit");
    require(!shape.fnuz || own.takes_fnuz, "only fp8_block takes fnuz");
    require(own.takes_interleaving(shape.interleaved()),
            "mxfp4 takes only gpt_oss_swiglu, which no other packed format takes", FMOE_UNSUPPORTED);
    require(!shape.weight_on_input || own.takes_weight_on_input,
            "mxfp4 and ds_fp4 do not take weight_on_input", FMOE_UNSUPPORTED);
  }

  Call<ExpertsShape, ExpertsBuffers> on(fmoe_device* device) const {
    return {device, "experts_" + name_of(shape.format), {&kExpertsTuned, &kExpertsPortable}, shape};
  }

  Matrix matrix(const MatrixShape& layout, const std::array<const char*, 3>& names, const void* data,
                const void* scales, const void* row_terms) const {
    const std::string format = name_of(shape.format);
    require_array(names[0], data, 1, kArrayAlignment);
    require_array_if(layout.scale_bytes() > 0, format, names[1], scales, 1, kArrayAlignment);
    require_array_if(layout.row_terms() > 0, format, names[2], row_terms, 1, kArrayAlignment);
    return {static_cast<const uint8_t*>(data), static_cast<const uint8_t*>(scales),
            static_cast<const uint16_t*>(row_terms)};
  }

  ExpertsBuffers buffers() const {
    require_array("x", args.x, shape.tokens, kArrayAlignment);
    require_array("weights", args.weights, shape.tokens, kArrayAlignment);
    require_array("ids", args.ids, shape.tokens, kArrayAlignment);
    require_array("y", args.y, shape.tokens, kArrayAlignment);
    const auto x = reinterpret_cast<uintptr_t>(args.x);
    const auto y = reinterpret_cast<uintptr_t>(args.y);
    require(std::max(x, y) - std::min(x, y) >= sizeof(uint16_t) * shape.tokens * shape.hidden,
            "y overlaps x");
    return {.x = static_cast<const uint16_t*>(args.x),
            .gate_up = matrix(shape.gate_up(), {"gate_up", "gate_up_scales", "gate_up_row_terms"},
                              args.gate_up, args.gate_up_scales, args.gate_up_row_terms),
            .down = matrix(shape.down(), {"down", "down_scales", "down_row_terms"}, args.down,
                           args.down_scales, args.down_row_terms),
            .weights = args.weights,
            .ids = args.ids,
            .y = static_cast<uint16_t*>(args.y)};
  }

  fmoe_experts_args args;
  const OwnFormat& own;
  ExpertsShape shape;
};

}  // namespace
}  // namespace fmoe::library

fmoe_status fmoe_experts_workspace(fmoe_device* device, const fmoe_experts_args* args, size_t* bytes) {
  return fmoe::library::workspace_of<fmoe::library::ExpertsRequest>(device, args, bytes);
}

fmoe_status fmoe_experts(fmoe_device* device, const fmoe_experts_args* args, void* workspace, size_t bytes,
                         void* stream) {
  return fmoe::library::launch_of<fmoe::library::ExpertsRequest>(device, args, workspace, bytes, stream);
}
