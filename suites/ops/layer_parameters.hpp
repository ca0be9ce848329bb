#pragma once

// How a LayerSpec is written in a case id, and read back.

#include "spec/case_id.hpp"
#include "suites/ops/layer_case.hpp"

namespace fmoe {

std::string print_layer(const LayerSpec& spec);

std::vector<std::string> layer_parameter_names();

// `on_cpu` for an operation whose weights are in host memory.
LayerSpec parse_layer(const Parameters& parameters, Format format, bool on_cpu);

// Suite::parse, for an operation that has no parameters but the layer's.
Case parse_layer_case(const std::string& op, Format format, bool on_cpu, const std::string& parameters);

}  // namespace fmoe
