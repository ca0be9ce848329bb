// The benchmarks of `fmoe-doctor bench`, for our own implementations alone and in one process, which suits a
// profiler. Nothing is checked first. Without a CUDA GPU it has only the CPU experts.

#include <iostream>

#include <benchmark/benchmark.h>

#include "harness/bench.hpp"
#include "harness/worker/timer.hpp"
#include "probes/host/libraries.hpp"
#include "suites/catalog.hpp"

namespace fmoe {
namespace {

std::unique_ptr<Device> open_best_device() {
  const Tree tree("/");
  const DeviceRequest request{.backend = "cuda",
                              .compilers = find_nvrtc({tree, process_variables(), tree, {}}),
                              .cache_directory = cache_directory()};
  try {
    return open_device(request);
  } catch (const DeviceError& error) {
    std::cerr << "No CUDA GPU, so only the CPU experts: " << error.what() << '\n';
    return open_device({.backend = "cpu"});
  }
}

class Bench {
 public:
  bool emulated() const { return m_stream->native_handle() == nullptr; }

  void time(benchmark::State& state, const Benchmark& what, const std::string& impl) {
    try {
      if (m_held != what.test.signature.fixed_key) m_timer.hold(what.test.signature.fixed, what.draw_fixed());
      m_held = what.test.signature.fixed_key;
      m_timer.prepare(timing_request(what, impl), what.draw_inputs());
      for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(m_timer.seconds());
      state.SetBytesProcessed(static_cast<int64_t>(what.bytes));
      state.counters["flops"] = {what.operations, benchmark::Counter::kIsRate};
    } catch (const std::runtime_error& error) {
      m_held.reset();
      state.SkipWithError(error.what());
    }
  }

 private:
  std::unique_ptr<Device> m_device = open_best_device();
  std::unique_ptr<Stream> m_stream = m_device->create_stream();
  Launcher m_launcher{*m_device, *m_stream};
  Timer m_timer{m_launcher, [this] { return best_handshake(m_launcher); }};
  std::optional<std::string> m_held;
};

void run_all() {
  Bench bench;
  for (const Benchmark& what : all_benchmarks(std::nullopt, bench.emulated())) {
    for (const OwnPath& path : suite_of(what.test.op).paths) {
      const std::string& impl = path.implementation.name;
      benchmark::RegisterBenchmark(
          what.id(impl).c_str(),
          [&bench, what, impl](benchmark::State& state) { bench.time(state, what, impl); })
          ->UseManualTime()
          ->Iterations(1)
          ->Unit(benchmark::kMicrosecond);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace fmoe

int main(int count, char** arguments) {
  benchmark::Initialize(&count, arguments);
  if (benchmark::ReportUnrecognizedArguments(count, arguments)) return 2;
  fmoe::run_all();
  benchmark::Shutdown();
}
