#pragma once

// A case that runs an expert layer, wherever it runs: on the device, on the CPU, or split between them.

#include "kernels/executor/executor.hpp"
#include "suites/ops/batch_rows.hpp"
#include "suites/ops/experts_data.hpp"
#include "suites/suite.hpp"

namespace fmoe {

FMOE_DECLARE_JSON(ExpertsShape);

struct LayerSpec {
  int E, T, k, H, I;  // As in case ids.
  Activation act = Activation::silu;
  Routing ids = Routing::uniform;
  float limit = 7;
  bool weight_on_input = false;
  bool fnuz = false;
  int spread = 0;                       // Of down's E8M0 scales, in octaves.
  std::optional<ExpertsData> resident;  // Weights of this kind are written once, and stay.
  RowValues values = RowValues::usual;
  int pool = 0;  // The batch repeats this many tokens, with their routes, and the reference costs only those.
  int calls = 0;
  bool fresh = false;

  // Set by the suite.
  Format format = Format::bf16;
  bool pinned = false;

  ExpertsShape shape() const;
};

Case layer_case(const std::string& op, const LayerSpec& spec, Level level, Reach reach);

// With the activation that the format's models use, and H and I rounded up to sizes that it can hold.
LayerSpec in_format(LayerSpec spec, Format format);

LayerSpec model_layer(const ExpertsShape& full, int experts, int tokens, bool on_cpu);

// A model's layer: with few experts at the standard level, and whole at the deep level and for --model.
void add_model_cases(const std::string& op, const Model& model, bool on_cpu, std::vector<Case>& all);

// The case whose gate_up has more than 2^31 elements, and as many bytes. Its routes go to the last expert.
LayerSpec past_32_bits(Format format);

// The arithmetic of all our kernels for the shape's format.
reference::Rounding own_rounding(const Json& shape);

ExpertsBuffers layer_buffers(const Addresses& at);

// For the case's one layer and batch size, with the selected handshake. Skips a replay when that is `eager`.
ExecutorConfig executor_config(const BindContext& context, Isa isa);

// Throws Refusal when the capture probe fails.
void require_capture(Executor& executor);

}  // namespace fmoe
