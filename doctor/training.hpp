#pragma once

// What `--workload train` adds to a check of an engine's layer.

#include "doctor/setup.hpp"
#include "harness/layer_kinds.hpp"

namespace fmoe {

// Nothing unless the layout trains, and its gradients cannot be judged.
std::optional<std::string> why_untrainable(const Layout& layout, const Model& model);

// Gives each trial its gradients, if the layout trains. Throws as GradientTrial does.
void add_gradients(const Layout& layout, uint64_t seed, BlockTrials& trials);

// Which kind of layer a named case is of. Throws UsageError unless it is a call or a step of the layout.
std::optional<int> layer_of_named_case(const std::string& id, const Layout& layout, const Model& model);

// The findings about TransformerEngine. A layer's check applies no other rule of the installation.
void add_training_findings(const Request& request, const Setup& setup, Report& report);

}  // namespace fmoe
