#include "suites/ops/layer_benchmarks.hpp"

#include <numeric>
#include <set>

#include "core/random.hpp"
#include "suites/ops/layer_case.hpp"

namespace fmoe {
namespace {

constexpr int64_t kMostDeviceBytes = int64_t{4} << 30;
constexpr int64_t kMostExperts = 4096;

Benchmark layer_benchmark(const std::string& op, const LayerSpec& spec, const Tensors& routings) {
  ExpertsShape shape = spec.shape();
  double touched = 0;
  for (const Buffer& ids : routings)
    touched += static_cast<double>(std::set(ids.as<int32_t>().begin(), ids.as<int32_t>().end()).size());
  // The others repeat these.
  shape.experts = 2;
  return {.test = layer_case(op, spec, Level::deep, Reach::gpu),
          .tokens = spec.T,
          .routings = routings,
          .memory = spec.pinned ? Memory::host : Memory::device,
          .bytes = touched / static_cast<double>(routings.size()) * static_cast<double>(shape.expert_bytes()),
          .operations = spec.pinned ? 0 : 6.0 * shape.routes() * spec.H * spec.I,
          .draw_fixed = [shape] { return draw_dense_layer(shape); }};
}

int experts_within(int64_t bytes, const ExpertsShape& layer, int64_t most) {
  return static_cast<int>(std::min(std::max<int64_t>(bytes / layer.expert_bytes(), layer.top_k), most));
}

}  // namespace

std::vector<Benchmark> experts_benchmarks(Format format, const std::optional<Model>& model) {
  const std::optional<Model> chosen = benchmark_model(model, format);
  if (!chosen) return {};
  const ExpertsShape& layer = chosen->experts;
  std::vector<Benchmark> all;
  for (const int tokens : {1, 4, 16, 128, 1024, 4096}) {
    const LayerSpec spec =
        model_layer(layer, experts_within(kMostDeviceBytes, layer, layer.experts), tokens, false);
    all.push_back(layer_benchmark("experts_" + name_of(format), spec, draw_routings(spec.shape())));
  }
  return all;
}

// It has as many experts as outgrow the caches, and none comes up again until all have.
std::vector<Benchmark> cpu_experts_benchmarks(Format format, const std::optional<Model>& model) {
  const std::optional<Model> chosen = benchmark_model(model, format);
  if (!chosen) return {};
  const ExpertsShape& layer = chosen->experts;
  std::vector<int32_t> order(
      experts_within(static_cast<int64_t>(host_benchmark_bytes()), layer, kMostExperts));
  std::iota(order.begin(), order.end(), 0);
  Random(0).shuffle(std::span(order));
  Tensors routings;
  for (auto first = order.begin(); order.end() - first >= layer.top_k; first += layer.top_k)
    routings.push_back(Buffer::of(std::vector(first, first + layer.top_k)));
  return {layer_benchmark("cpu_experts_" + name_of(format),
                          model_layer(layer, static_cast<int>(order.size()), 1, true), routings)};
}

}  // namespace fmoe
