#include "suites/benchmark.hpp"

#include <unistd.h>

#include "core/random.hpp"
#include "kernels/formats.hpp"
#include "reference/bf16.hpp"
#include "suites/ops/experts_data.hpp"

namespace fmoe {

Buffer ordinary_values(DType dtype) {
  constexpr size_t kPrime = 65521;
  Random random(0);
  Buffer values(kPrime * TensorSpec{.dtype = dtype}.element_bytes());
  if (dtype == DType::bfloat16) {
    for (uint16_t& value : values.as<uint16_t>()) value = reference::encode_bf16(random.bell());
  } else {
    for (float& value : values.as<float>()) value = random.uniform();
  }
  return values;
}

Tensors Benchmark::draw_inputs() const {
  Tensors tensors;
  for (const TensorSpec& spec : test.signature.inputs)
    tensors.push_back(spec.dtype == DType::int32 ? routings.front() : ordinary_values(spec.dtype));
  tensors.insert(tensors.end(), routings.begin(), routings.end());
  return tensors;
}

int benchmark_threads() { return usable_cores() - usable_cores() / 8; }

size_t host_benchmark_bytes() {
  constexpr size_t kMiB = size_t{1} << 20;
  const auto cache = static_cast<size_t>(std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 0L));
  return std::clamp(8 * cache, 1024 * kMiB, 2048 * kMiB);
}

std::optional<Model> benchmark_model(const std::optional<Model>& model, Format format) {
  if (model) return model->format_name() == name_of(format) ? model : std::nullopt;
  return *std::ranges::find(model_presets(), own_format(format).benchmark_model, &Model::name);
}

Model benchmark_model(const std::optional<Model>& model) { return model.value_or(model_presets().front()); }

Tensors draw_routings(const ExpertsShape& shape) {
  Tensors routings;
  for (int call = 0; call < kCallsPerGraph; ++call)
    routings.push_back(draw_routes(shape, Routing::uniform, call));
  return routings;
}

}  // namespace fmoe
