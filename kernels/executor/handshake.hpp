#pragma once

// How a stream and the CPU take turns. docs/synchronisation.md explains each kind.

#include "core/names.hpp"
#include "kernels/device/arguments.cuh"
#include "kernels/executor/coordinator.hpp"
#include "kernels/launcher.hpp"

namespace fmoe {

// Best first. The last is used only when forced.
enum class HandshakeKind { stream_memops, graph_nodes, host_callback, eager, spin_kernel };
FMOE_NAMES(HandshakeKind, "stream_memops", "graph_nodes", "host_callback", "eager", "spin_kernel")

// Where a slot's answer goes.
struct PinnedResult {
  std::shared_ptr<uint16_t> values;
  size_t count;
};

// Owns the signals, the node parameters and the threads. Each graph that captures it holds a share, so they
// outlive every graph. Create it with std::make_shared.
class Handshake : public std::enable_shared_from_this<Handshake> {
 public:
  // One slot for each result. Throws DeviceError when the device lacks what `kind` needs.
  Handshake(Launcher& launcher, HandshakeKind kind, const std::vector<PinnedResult>& results, CpuTask task,
            std::chrono::milliseconds deadline);

  static std::optional<std::string> why_unsupported(Device& device, HandshakeKind kind);

  using Transfers = std::array<Transfer, kMostTransfers>;

  // After the stream's earlier work and the transfers, the CPU starts on the slot.
  void ring(size_t slot, const Transfers& question);
  // The transfer and the stream's later work start once the CPU has answered.
  void wait(size_t slot, const Transfer& answer);
  void transfer(const Transfers& transfers);

  // Why answers are NaN, if they are.
  std::optional<std::string> failure() const;
  void set_deadline(std::chrono::milliseconds deadline) { m_coordinator.set_deadline(deadline); }

  // For checks: the device pauses this long before each step.
  void hold_device_back(std::chrono::microseconds pause) { m_pause = pause; }
  void pause_device();

  // Whether a planted fault applies to this kind.
  bool planted(KernelFault fault) const;

 private:
  CpuTask with_planted_faults(CpuTask task) const;
  void enqueue(size_t slot, int step, const SignalOperation& operation);
  bool fits_one_kernel(const Transfers& transfers) const;
  void launch_signal_kernel(const char* name, const Slot& slot, const Transfers& transfers);

  Launcher& m_launcher;
  HandshakeKind m_kind;
  std::chrono::milliseconds m_deadline;
  std::chrono::microseconds m_pause{};
  std::vector<Slot> m_slots;
  std::vector<std::array<SignalNode, 3>> m_nodes;
  Signal m_timed_out;
  std::shared_ptr<Handshake> m_leak;
  Coordinator m_coordinator;
};

}  // namespace fmoe
