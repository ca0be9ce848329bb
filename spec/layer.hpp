#pragma once

// A whole MoE block, in terms that no kernel limits. docs/models.md gives the formulas, and
// reference/block.hpp computes them.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/names.hpp"
#include "formats/format.hpp"

namespace fmoe {

enum class Scoring { softmax, sigmoid, sqrt_softplus, sparsemixer };
FMOE_NAMES(Scoring, "softmax", "sigmoid", "sqrt_softplus", "sparsemixer")

// The choosing of each token's experts, and their weights.
struct LayerRouter {
  int top_k = 0;
  int identity_experts = 0;  // Ids from E up, which return their input (LongCat).
  int shared_routes = 0;     // The gate's last rows weigh the shared experts, with the chosen (Inkling).
  bool by_token_id = false;  // A table gives the ids, and the scores only the weights (DeepSeek V4).

  bool gate_bias = false;  // Added to the logits.
  double logit_scale = 1;
  double logit_cap = 0;  // If positive, a logit l becomes cap * tanh(l / cap).
  Scoring scoring = Scoring::softmax;
  double jitter = 0;  // Sparsemixer weighs each choice against the logits within twice this of it.

  bool selection_bias = false;     // Added to the scores for choosing, and left out of the weights.
  bool selects_on_logits = false;  // The selection bias is added to the logits instead.
  int groups = 1;
  int top_groups = 1;
  int group_rank = 2;  // A group ranks by the sum of this many of its best.

  bool renormalize = true;  // The chosen scores are divided by their sum plus epsilon.
  double epsilon = 0;
  double scale = 1;
  bool weight_on_input = false;  // The weight multiplies the expert's input, not its output (Llama 4).

  bool operator==(const LayerRouter&) const = default;
};

// silu is g * sigmoid(alpha * g).
enum class Curve { silu, gelu, gelu_tanh, relu2 };
FMOE_NAMES(Curve, "silu", "gelu", "gelu_tanh", "relu2")

// curve(g) * (u + up_offset), or curve(u) alone where there is no gate projection. Zero turns a limit or cap
// off.
struct LayerActivation {
  Curve curve = Curve::silu;
  bool gated = true;
  double alpha = 1;
  double limit = 0;                 // g is at most this, and u within plus or minus this.
  bool limits_after_curve = false;  // It is curve(g) that is at most the limit.
  double up_offset = 0;
  double gate_cap = 0;  // silu's linear factor becomes cap * tanh(g / cap).
  double up_cap = 0;    // u becomes cap * tanh(u / cap).

  bool operator==(const LayerActivation&) const = default;
};

// No checkpoint asks for the last: FP8 inputs, beside FP8 weights that the engine has rounded again to other
// scales.
enum class InputType { none, fp8, int8, fp4, int4, fp8_requantised };
FMOE_NAMES(InputType, "none", "fp8", "int8", "fp4", "int4", "fp8_requantised")

enum class InputScale { token, group, tensor };
FMOE_NAMES(InputScale, "token", "group", "tensor")

// How the checkpoint asks for a projection's inputs to be quantised. An engine may leave them unquantised.
struct InputScheme {
  InputType type = InputType::none;
  InputScale scale = InputScale::token;
  int group = 0;
  bool is_static = false;  // The checkpoint holds the scale; for NVFP4, the outer one.
  bool power_of_two = false;

  bool operator==(const InputScheme&) const = default;
};

// How a checkpoint stores some projections.
struct Storage {
  std::string label;             // For people, and for the model's name: "fp8_block", "awq", "float16".
  std::optional<Format> format;  // Nothing where we have no descriptor.
  InputScheme inputs;
  bool quantized = false;

  bool operator==(const Storage&) const = default;
};

// Every tensor name in this file is the checkpoint's, in full, with {layer} and {expert} left to fill. It is
// empty where the model has no such tensor.

// The projections of some experts. Each name is the unquantised weight's: a format's arrays replace its final
// "weight", or follow an underscore where it has none ("gate_up_proj_blocks").
struct Projections {
  std::string gate;  // The same as `up` where one tensor holds both.
  std::string up;
  std::string down;
  bool biased = false;       // Each has an array "bias".
  bool interleaved = false;  // In a fused tensor, gate and up rows alternate. Otherwise gate's come first.
  bool transposed = false;   // Unquantised matrices are [inputs, outputs].
  bool flattened = false;    // Stacked as [E * I, H], the down projection too (DBRX).

  bool fused() const { return gate == up; }
  // For routed experts: one tensor holds them all, as [E, ...].
  bool stacked() const { return up.find("{expert}") == std::string::npos; }

  bool operator==(const Projections&) const = default;
};

// Where an RMS norm stands in the block.
enum class NormPlace { gate_input, experts_input, expert_output, routed_output, shared_output, output };
FMOE_NAMES(NormPlace, "gate_input", "experts_input", "expert_output", "routed_output", "shared_output",
           "output")

struct LayerNorm {
  NormPlace place = NormPlace::output;
  std::string tensor;
  double epsilon = 0;
  double offset = 0;          // Added to each weight.
  bool weighs_first = false;  // The weights apply before the norm.
  bool per_expert = false;    // The tensor has a row for each expert.
  bool unit_length = false;   // It divides by the root of the sum of squares, not of their mean.

  bool operator==(const LayerNorm&) const = default;
};

struct SharedExpert {
  int intermediate = 0;  // Of all shared experts together. Zero where there is none.
  LayerActivation activation;
  Storage storage;
  Projections projections;  // Stacked as [shared_routes, ...] where the router weighs them.
  std::string gate;         // [1, H]. The sigmoid of its product with x scales the output.

  bool operator==(const SharedExpert&) const = default;
};

struct LayerTensors {
  std::string block;  // The module, such as "model.layers.{layer}.mlp".
  std::string gate;   // [logits, H]
  bool gate_transposed = false;
  std::string gate_bias;
  std::string selection_bias;
  bool selection_bias_is_row = false;  // [1, E], not [E].
  std::string token_table;             // [vocabulary, k]
  std::string expert_scales;           // [E], on the weights.
  std::string weight_scale;            // [1], on the weights.
  std::string latent_in;               // [latent, H]
  std::string latent_out;              // [H, latent]
  std::string output_bias;             // [H]

  bool operator==(const LayerTensors&) const = default;
};

struct MoeLayer {
  int experts = 0;  // Routed, and with weights.
  int hidden = 0;
  int intermediate = 0;
  int latent = 0;  // If positive, the routed experts work at this width, between two projections.
  LayerRouter router;
  LayerActivation activation;
  Storage storage;
  Projections projections;
  SharedExpert shared;
  std::vector<LayerNorm> norms;
  double output_scale = 1;  // On routed and shared experts together.
  std::string dtype;        // Of the hidden states and what is not quantised, as torch spells it.
  LayerTensors tensors;
  std::vector<int> indices;  // The model's layers that are like this one, ascending. Never empty.
  // From a GGUF file, in which each tensor has a type of its own: that of every tensor of the block, by name.
  std::map<std::string, std::string> ggml_types;
  bool on_ggml_gpu = false;  // ggml's kernels for a GPU round in more places than its CPU's do.

  bool is_gguf() const { return !ggml_types.empty(); }
  int expert_width() const { return latent > 0 ? latent : hidden; }
  int logits() const { return experts + router.identity_experts + router.shared_routes; }

  bool operator==(const MoeLayer&) const = default;
};

std::string tensor_name(const std::string& pattern, int layer, int expert = 0);

// The name of another array of a projection, such as "weight_scale" or "bias".
std::string array_name(const std::string& weight, const std::string& array);

// Differs wherever two layers compute or are stored differently. A model's name says less: it leaves out
// what our own kernels do not run, such as shared experts and a quantiser's group size.
std::string digest_of(const MoeLayer& layer);

}  // namespace fmoe
