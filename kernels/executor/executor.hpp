#pragma once

#include "kernels/cpu/isa.hpp"
#include "kernels/executor/handshake.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

// In host memory.
struct LayerWeights {
  Matrix gate_up;
  Matrix down;
};

// How checks provoke races. Production leaves it empty.
struct Provocation {
  std::function<void(int layer)> before_cpu_task;
  std::chrono::microseconds device_pause{};
  bool skip_probe = false;  // So that the check itself is what finds a fault.
};

struct ExecutorConfig {
  ExpertsShape shape;  // Its token count is not used.
  std::vector<LayerWeights> layers;
  std::shared_ptr<void> weights_owner;  // Held for as long as any graph or thread could read them.
  std::vector<int> batch_sizes;         // Each gets a slot in every layer.
  HandshakeKind handshake = HandshakeKind::eager;
  Isa isa = Isa::scalar;
  int threads = 0;  // Zero for every usable core.
  std::chrono::milliseconds deadline{10'000};
  Provocation provocation;
};

// One batch, in device memory.
struct Batch {
  int tokens;
  const uint16_t* x;
  const float* weights;
  const int32_t* ids;
};

// Runs expert layers on the CPU for the launcher's stream. Graphs may outlive it; the launcher must outlive
// both.
class Executor {
 public:
  // Throws std::invalid_argument for a bad configuration.
  Executor(Launcher& launcher, ExecutorConfig config);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  // Runs the capture probe, and returns what went wrong. Until it has passed, capturing throws.
  std::optional<std::string> enable_capture();

  // Device work that is queued between the two overlaps the CPU's. One batch is submitted at a time.
  void submit(int layer, const Batch& batch);
  void collect(uint16_t* y);

  // Why outputs are NaN, if they are. Ask after synchronising.
  std::optional<std::string> failure() const { return m_handshake->failure(); }
  void set_deadline(std::chrono::milliseconds deadline) { m_handshake->set_deadline(deadline); }

  const ExecutorConfig& config() const;

 private:
  class CpuSide;

  Launcher& m_launcher;
  std::shared_ptr<CpuSide> m_cpu;
  std::shared_ptr<Handshake> m_handshake;
  std::optional<size_t> m_submitted;
  bool m_may_capture = false;
};

}  // namespace fmoe
