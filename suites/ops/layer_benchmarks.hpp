#pragma once

#include "suites/benchmark.hpp"

namespace fmoe {

std::vector<Benchmark> experts_benchmarks(Format format, const std::optional<Model>& model);
std::vector<Benchmark> cpu_experts_benchmarks(Format format, const std::optional<Model>& model);

}  // namespace fmoe
