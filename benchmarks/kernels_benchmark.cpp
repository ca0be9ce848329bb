// Times the tuned kernels under graph replay, at Qwen3-30B-A3B's shape, and LoRA at GPT-OSS-20B's. The
// compare_*.py scripts time their peers the same way. Without a GPU every benchmark reports an error.

#include <chrono>
#include <map>

#include <benchmark/benchmark.h>

#include "core/model.hpp"
#include "kernels/align.hpp"
#include "kernels/experts.hpp"
#include "kernels/lora.hpp"
#include "kernels/router.hpp"
#include "probes/libraries.hpp"
#include "runtime/backend.hpp"
#include "suites/ops/experts_data.hpp"
#include "suites/ops/lora_data.hpp"

namespace fmoe {
namespace {

// Each call of a graph has its own routing, so weights do not stay in cache.
constexpr int kCallsPerGraph = 16;
// Queued together, which hides the cost of launching a graph.
constexpr int kReplaysPerSample = 10;

Model model() { return find_model("qwen3-30b-a3b"); }

std::vector<std::string> host_nvrtc() {
  const Tree tree("/");
  return find_nvrtc({tree, process_variables(), tree, {}});
}

class Bench {
 public:
  template <typename T>
  T* allocate(size_t count) {
    return reinterpret_cast<T*>(m_memory.emplace_back(m_device->allocate(count * sizeof(T))).get());
  }

  template <typename T>
  T* upload(const Buffer& content) {
    T* address = allocate<T>(content.size() / sizeof(T));
    m_stream->upload(address, content.data(), content.size());
    m_stream->synchronize();
    return address;
  }

  template <typename Shape, typename Buffers>
  void time(benchmark::State& state, const KernelPath<Shape, Buffers>& path, const Shape& shape,
            const std::vector<Buffers>& calls, const Buffers* warm_up = nullptr) {
    auto* workspace = allocate<std::byte>(path.workspace_bytes(shape));
    path.launch(m_launcher, shape, warm_up != nullptr ? *warm_up : calls.front(), workspace);
    m_stream->synchronize();
    m_stream->begin_capture();
    for (const Buffers& buffers : calls) path.launch(m_launcher, shape, buffers, workspace);
    const std::unique_ptr<Graph> graph = m_stream->end_capture();
    const auto sample = [&] {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kReplaysPerSample; ++i) graph->replay();
      m_stream->synchronize();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    sample();
    for ([[maybe_unused]] auto iteration : state)
      state.SetIterationTime(sample() / (kReplaysPerSample * kCallsPerGraph));
  }

 private:
  std::unique_ptr<Device> m_device = open_device({.backend = "cuda", .compilers = host_nvrtc()});
  std::unique_ptr<Stream> m_stream = m_device->create_stream();
  Launcher m_launcher{*m_device, *m_stream};
  std::vector<std::shared_ptr<std::byte>> m_memory;
};

ExpertsShape layer_with(int tokens) {
  ExpertsShape shape = model().experts;
  shape.tokens = tokens;
  return shape;
}

void align(Bench& bench, benchmark::State& state, int tokens) {
  const ExpertsShape layer = layer_with(tokens);
  const AlignShape shape{tokens, layer.top_k, layer.experts, tokens <= layer.experts ? 16 : 64};
  std::vector<AlignBuffers> calls(
      kCallsPerGraph, {nullptr, bench.allocate<int32_t>(shape.capacity()),
                       bench.allocate<int32_t>(shape.block_capacity()), bench.allocate<int32_t>(1)});
  for (int i = 0; i < kCallsPerGraph; ++i)
    calls[i].ids = bench.upload<int32_t>(draw_routes(layer, Routing::uniform, i));
  bench.time(state, kAlignTuned, shape, calls);
}

void router(Bench& bench, benchmark::State& state, int tokens) {
  RouterShape shape = model().router;
  shape.tokens = tokens;
  const ExpertsShape one_weight_per_expert{.tokens = tokens, .top_k = shape.experts};
  const size_t routes = layer_with(tokens).routes();
  const RouterBuffers buffers{
      .logits = bench.upload<float>(draw_route_weights(one_weight_per_expert, ExpertsData::dense, 0)),
      .weights = bench.allocate<float>(routes),
      .ids = bench.allocate<int32_t>(routes)};
  bench.time(state, kRouterTuned, shape, std::vector(kCallsPerGraph, buffers));
}

void experts(Bench& bench, benchmark::State& state, int tokens) {
  constexpr ExpertsData kDense = ExpertsData::dense;
  const ExpertsShape shape = layer_with(tokens);
  static const Matrix gate_up{bench.upload<uint8_t>(draw_gate_up(shape, kDense, 1).front())};
  static const Matrix down{bench.upload<uint8_t>(draw_down(shape, kDense, 2).front())};
  std::vector<ExpertsBuffers> calls(
      kCallsPerGraph, {bench.upload<uint16_t>(draw_tokens(shape, kDense, tokens, 3)), gate_up, down,
                       bench.upload<float>(draw_route_weights(shape, kDense, 4)), nullptr,
                       bench.allocate<uint16_t>(static_cast<size_t>(tokens) * shape.hidden)});
  for (int i = 0; i < kCallsPerGraph; ++i)
    calls[i].ids = bench.upload<int32_t>(draw_routes(shape, Routing::uniform, i));
  bench.time(state, kExpertsTuned, shape, calls);
}

std::vector<LoraBuffers> lora_calls(Bench& bench, const LoraShape& shape) {
  // Together they are larger than the cache.
  constexpr int kCopies = 4;
  const Tensors in = draw_lora_inputs(shape, LoraData::dense, 0);
  const auto input = [&](size_t i) { return bench.upload<uint16_t>(in[i]); };
  const int32_t* splits =
      bench.upload<int32_t>(Buffer::of(draw_splits(shape.experts, shape.tokens, Splits::uniform, 0)));
  std::vector<LoraBuffers> calls;
  calls.reserve(kCallsPerGraph);
  for (int i = 0; i < kCallsPerGraph; ++i) {
    calls.push_back(i >= kCopies ? calls[i - kCopies]
                                 : LoraBuffers{splits, nullptr, input(0), input(1), input(2), input(3),
                                               input(3), input(0), input(1), input(2)});
  }
  return calls;
}

// Drawing takes seconds, so every repetition of both passes shares one draw.
const std::vector<LoraBuffers>& shared_lora_calls(Bench& bench, const LoraShape& shape) {
  static std::map<std::pair<int, int>, std::vector<LoraBuffers>> drawn;
  std::vector<LoraBuffers>& calls = drawn[{shape.tokens, shape.rank}];
  if (calls.empty()) calls = lora_calls(bench, shape);
  return calls;
}

template <bool Backward>
void lora(Bench& bench, benchmark::State& state, int tokens) {
  const ExpertsShape layer = find_model("gpt-oss-20b").experts;
  const LoraShape shape{
      layer.experts, static_cast<int>(state.range(1)), layer.intermediate, layer.hidden, tokens, tokens, 2};
  std::vector<LoraBuffers> calls = shared_lora_calls(bench, shape);
  const LoraBuffers both = calls.front();
  for (LoraBuffers& call : calls) (Backward ? call.y : call.dx) = nullptr;
  bench.time(state, kLoraTuned, shape, calls, &both);
}

Bench& shared_bench() {
  // Never destroyed: the driver may shut down first.
  static auto* const bench = new Bench;
  return *bench;
}

template <void (*Body)(Bench&, benchmark::State&, int)>
void on_gpu(benchmark::State& state) {
  try {
    Body(shared_bench(), state, static_cast<int>(state.range(0)));
  } catch (const DeviceError& error) {
    state.SkipWithError(error.what());
  }
}

benchmark::internal::Benchmark* sampled(benchmark::internal::Benchmark* family) {
  return family->UseManualTime()->Iterations(1)->Repetitions(9)->ReportAggregatesOnly()->Unit(
      benchmark::kMicrosecond);
}

void as_samples(benchmark::internal::Benchmark* family) { sampled(family)->ArgName("T"); }

BENCHMARK(on_gpu<align>)
    ->Name("moe_align")
    ->ArgsProduct({{1, 16, 128, 1024, 4096, 16384}})
    ->Apply(as_samples);
BENCHMARK(on_gpu<router>)->Name("router")->ArgsProduct({{1, 128, 4096}})->Apply(as_samples);
BENCHMARK(on_gpu<experts>)
    ->Name("experts_bf16")
    ->ArgsProduct({{1, 4, 16, 128, 1024, 4096}})
    ->Apply(as_samples);

void as_lora_samples(benchmark::internal::Benchmark* family) {
  sampled(family)->ArgNames({"T", "r"});
  family->ArgsProduct({{1024, 8192, 32768}, {32}})->ArgsProduct({{8192}, {8, 128}});
}

BENCHMARK(on_gpu<lora<false>>)->Name("grouped_lora_forward")->Apply(as_lora_samples);
BENCHMARK(on_gpu<lora<true>>)->Name("grouped_lora_backward")->Apply(as_lora_samples);

}  // namespace
}  // namespace fmoe

BENCHMARK_MAIN();
