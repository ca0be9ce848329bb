#pragma once

#include "core/channel.hpp"
#include "harness/ggml/block_graph.hpp"
#include "harness/ggml/devices.hpp"
#include "harness/ggml/settings.hpp"
#include "harness/layer_worker.hpp"

namespace fmoe::ggml {

// The engine does not offer that back end.
struct Refused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// ggml reported that it could not compute the block.
struct ComputeFailed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// One MoE block at a time, on the CPU or on one GPU beside it.
class BlockSession {
 public:
  // The installation's libraries must have been loaded. Throws Undrivable.
  BlockSession(const GgmlInstallation& installation, const std::optional<GgmlGpu>& gpu);

  void load(const Message& request);
  // In bf16, as the pool is.
  Buffer forward(std::span<const int32_t> rows, Mode mode);
  // The median over the batches, which follow one another in `rows`.
  double seconds(std::span<const int32_t> rows, size_t tokens);
  Footprint footprint() const;

  BuiltLayer built;

 private:
  using OwnedBackend = std::unique_ptr<Backend, void (*)(Backend*)>;

  void offer_backends();
  void start_backends();
  void describe_kernels(const Weights& weights);
  BlockGraph prepare(size_t tokens);
  void write_inputs(const BlockGraph& graph, std::span<const int32_t> rows);
  void compute(const BlockGraph& graph);

  GgmlInstallation m_installation;
  Api m_api;
  Devices m_devices;
  Placement m_placement;
  std::string m_family;
  std::vector<Device*> m_used;           // The scheduler prefers the earlier ones.
  std::vector<OwnedBackend> m_backends;  // One for each of those.
  Settings m_settings;
  GgmlBlock m_block;
  Buffer m_pool;
  std::optional<Weights> m_weights;
  std::unique_ptr<Scheduler, void (*)(Scheduler*)> m_scheduler{nullptr, m_api.sched_free};
};

}  // namespace fmoe::ggml
