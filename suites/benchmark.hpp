#pragma once

#include "spec/model.hpp"
#include "suites/case.hpp"

namespace fmoe {

// What a benchmark's bytes cross.
enum class Memory { device, host, link };

// One shape that `bench` times. Nothing judges its outputs, so its tensors repeat a short pattern.
struct Benchmark {
  Case test;
  int tokens = 0;
  Tensors routings;  // For its one integer input. Calls take them in turn.
  int copies = 1;    // Of its other inputs, where one would stay in cache.
  Memory memory = Memory::device;
  double bytes = 0;       // That one call cannot avoid moving.
  double operations = 0;  // On the matrix units.
  std::function<Tensors()> draw_fixed = [] { return Tensors{}; };

  std::string id(const std::string& impl) const { return test.op + "/" + impl + "/" + test.parameters; }
  // A pattern for each input, and then the routings.
  Tensors draw_inputs() const;
};

constexpr int kCallsPerGraph = 16;

// For CPU experts. The rest are left to the driver and to whoever waits for the stream.
int benchmark_threads();
// Enough that the processor's caches hold little of it.
size_t host_benchmark_bytes();

// A preset with experts in that format, or `model` if it has them. Nothing when `model` has others.
std::optional<Model> benchmark_model(const std::optional<Model>& model, Format format);
Model benchmark_model(const std::optional<Model>& model);

// A pattern of bf16 or fp32. Zeros would draw less power, and so run faster than real data.
Buffer ordinary_values(DType dtype);

// Uniform ones, for each call of a graph.
Tensors draw_routings(const ExpertsShape& shape);

}  // namespace fmoe
