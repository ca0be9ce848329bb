#pragma once

#include "suites/benchmark.hpp"
#include "suites/binding.hpp"

namespace fmoe {

// Seconds for one `round` of queued work: the median of a few samples, each of enough rounds to hide the
// cost of waiting. python/fmoe_worker/timing.py does the same.
double median_seconds(Stream& stream, const std::function<void()>& round, double warm_up_seconds = 0);

// Threads take this long to settle on their cores.
constexpr double kHostWarmUpSeconds = 0.15;

// The header that asks a worker to time an implementation. Its blobs are Benchmark::draw_inputs().
Json timing_request(const Benchmark& benchmark, const std::string& impl);

// Times our implementations under graph replay.
class Timer {
 public:
  Timer(Launcher& launcher, std::function<ChosenHandshake()> handshake)
      : m_launcher(launcher), m_handshake(std::move(handshake)) {}

  // The fixed tensors of the benchmarks that follow.
  void hold(const std::vector<TensorSpec>& specs, const Tensors& patterns);
  // Throws Refusal.
  void prepare(const Json& request, const Tensors& blobs);
  // For one call of what was prepared.
  double seconds();

 private:
  using Memories = std::vector<std::shared_ptr<std::byte>>;

  std::byte* allocate(const TensorSpec& spec, Memories& owner);
  std::byte* filled(const TensorSpec& spec, const Buffer& pattern, Memories& owner);
  void release();

  Launcher& m_launcher;
  std::function<ChosenHandshake()> m_handshake;
  Memories m_fixed;
  Addresses m_fixed_addresses;
  Memories m_memory;
  std::vector<std::unique_ptr<Binding>> m_bindings;
  std::unique_ptr<Graph> m_graph;
  std::function<void()> m_round;
  int m_calls_per_round = 1;
};

}  // namespace fmoe
