#include "kernels/executor/handshake.hpp"

#include "runtime/signals.hpp"

namespace fmoe {
namespace {

using SignalKind = SignalOperation::Kind;

// Spares self-test the full wait for a fault that ends at the deadline.
constexpr std::chrono::milliseconds kPlantedDeadline{300};

// Up to here, one block is quicker than the copy engine, which takes microseconds to start on each array.
constexpr size_t kMostKernelBytes = size_t{64} << 10;
constexpr size_t kBytesOfThread = 16;

size_t total_bytes(const Handshake::Transfers& transfers) {
  size_t bytes = 0;
  for (const Transfer& one : transfers) bytes += one.bytes;
  return bytes;
}

std::vector<Slot> make_slots(Device& device, HandshakeKind kind, const std::vector<PinnedResult>& results) {
  if (const auto reason = Handshake::why_unsupported(device, kind)) throw DeviceError(*reason);
  const std::vector<Signal> signals = device.allocate_signals(2 * results.size());
  std::vector<Slot> slots;
  for (const PinnedResult& result : results) {
    slots.push_back(
        {signals[slots.size()], signals[results.size() + slots.size()], result.values, result.count});
    write_signal(*slots.back().done, 1);
  }
  return slots;
}

void ring_from_host(void* slot) {
  write_signal(*static_cast<Slot*>(slot)->done, 0);
  write_signal(*static_cast<Slot*>(slot)->ready, 1);
}

void wait_on_host(void* slot) { wait_for_signal(*static_cast<Slot*>(slot)->done, 1); }

}  // namespace

Handshake::Handshake(Launcher& launcher, HandshakeKind kind, const std::vector<PinnedResult>& results,
                     CpuTask task, std::chrono::milliseconds deadline)
    : m_launcher(launcher),
      m_kind(kind),
      m_deadline(planted(KernelFault::reversed_flags) || planted(KernelFault::worker_hangs) ? kPlantedDeadline
                                                                                            : deadline),
      m_slots(make_slots(launcher.device(), kind, results)),
      m_nodes(results.size()),
      m_timed_out(kind == HandshakeKind::spin_kernel ? launcher.device().allocate_signals(1).front()
                                                     : nullptr),
      m_coordinator(m_slots, with_planted_faults(std::move(task)), m_deadline) {}

std::optional<std::string> Handshake::why_unsupported(Device& device, HandshakeKind kind) {
  if (kind == HandshakeKind::host_callback) return device.why_unsupported(Capability::host_calls);
  if (kind == HandshakeKind::stream_memops) return device.why_unsupported(Capability::stream_signals);
  return kind == HandshakeKind::graph_nodes ? device.why_unsupported(Capability::signal_nodes) : std::nullopt;
}

void Handshake::ring(size_t slot, const Transfers& question) {
  Stream& stream = m_launcher.stream();
  Slot& own = m_slots.at(slot);
  if (stream.is_capturing()) {
    if (m_kind == HandshakeKind::eager) throw DeviceError("the eager handshake cannot be captured");
    stream.keep_alive(shared_from_this());
  }
  if (planted(KernelFault::executor_leaks)) m_leak = shared_from_this();
  const bool is_fused = m_kind == HandshakeKind::spin_kernel && fits_one_kernel(question);
  if (!is_fused) transfer(question);
  pause_device();
  if (m_kind == HandshakeKind::eager) {
    stream.synchronize();
    return ring_from_host(&own);
  }
  if (m_kind == HandshakeKind::host_callback) return stream.call_host(ring_from_host, &own);
  if (m_kind == HandshakeKind::spin_kernel)
    return launch_signal_kernel("handshake_ring", own, is_fused ? question : Transfers{});
  // In the other order, the reset could erase a quick answer.
  std::array<SignalOperation, 2> writes = {
      {{SignalKind::write, own.done.get(), 0}, {SignalKind::write, own.ready.get(), 1}}};
  if (planted(KernelFault::reversed_flags)) std::swap(writes[0], writes[1]);
  enqueue(slot, 0, writes[0]);
  pause_device();
  enqueue(slot, 1, writes[1]);
}

void Handshake::wait(size_t slot, const Transfer& answer) {
  Stream& stream = m_launcher.stream();
  Slot& own = m_slots.at(slot);
  if (stream.is_capturing() && planted(KernelFault::replay_drops_wait)) return transfer({answer});
  if (m_kind == HandshakeKind::eager) {
    wait_on_host(&own);
  } else if (m_kind == HandshakeKind::host_callback) {
    stream.call_host(wait_on_host, &own);
  } else if (m_kind != HandshakeKind::spin_kernel) {
    enqueue(slot, 2, {SignalKind::wait, own.done.get(), 1});
  } else if (fits_one_kernel({answer})) {
    return launch_signal_kernel("handshake_wait", own, {answer});
  } else {
    launch_signal_kernel("handshake_wait", own, {});
  }
  transfer({answer});
}

void Handshake::transfer(const Transfers& transfers) {
  if (fits_one_kernel(transfers)) return launch_signal_kernel("handshake_transfer", {}, transfers);
  for (const Transfer& one : transfers) {
    if (one.bytes > 0) m_launcher.stream().copy(one.destination, one.source, one.bytes);
  }
}

// The last resort must not depend on kernels reaching pinned memory.
bool Handshake::fits_one_kernel(const Transfers& transfers) const {
  return m_kind != HandshakeKind::eager && total_bytes(transfers) <= kMostKernelBytes;
}

std::optional<std::string> Handshake::failure() const {
  if (m_timed_out && read_signal(*m_timed_out) != 0)
    return "the spinning kernel gave up waiting for the CPU worker";
  return m_coordinator.failure();
}

void Handshake::pause_device() {
  if (m_pause.count() == 0) return;
  m_launcher.launch(
      "handshake", "handshake_pause", 1, m_launcher.wave(), 0,
      SignalArguments{.duration_ns = static_cast<u64>(std::chrono::nanoseconds(m_pause).count())});
}

bool Handshake::planted(KernelFault fault) const {
  if (!m_launcher.planted(fault)) return false;
  if (fault == KernelFault::replay_drops_wait || fault == KernelFault::sixteen_slots) return true;
  if (m_kind == HandshakeKind::graph_nodes)
    return fault == KernelFault::freed_node_parameters || fault == KernelFault::reversed_flags;
  return m_kind == HandshakeKind::stream_memops && fault != KernelFault::freed_node_parameters;
}

CpuTask Handshake::with_planted_faults(CpuTask task) const {
  const bool hangs = planted(KernelFault::worker_hangs);
  if (!hangs && !planted(KernelFault::worker_dies)) return task;
  return [task = std::move(task), hangs, calls = std::make_shared<int>(0)](size_t slot) {
    if (++*calls < 5) return task(slot);
    if (hangs) std::this_thread::sleep_for(std::chrono::hours(24));
    throw std::runtime_error("planted");
  };
}

void Handshake::enqueue(size_t slot, int step, const SignalOperation& operation) {
  Stream& stream = m_launcher.stream();
  if (m_kind == HandshakeKind::stream_memops || !stream.is_capturing()) return stream.signal(operation);
  // One operation for each node, since before ROCm 10 a node runs its operations in parallel. The planted
  // fault reuses one block of parameters, as the next allocation reuses a freed one.
  SignalNode& node = m_nodes[slot].at(planted(KernelFault::freed_node_parameters) ? 0 : step);
  node.operation = operation;
  stream.add_signal_node(node);
}

void Handshake::launch_signal_kernel(const char* name, const Slot& slot, const Transfers& transfers) {
  const auto word = [](const Signal& signal) { return reinterpret_cast<u64*>(signal.get()); };
  // The watchdog comes first. This bound frees the device even if the whole process is stopped.
  const auto bound = static_cast<u64>(std::chrono::nanoseconds(2 * m_deadline).count());
  SignalArguments arguments{word(slot.ready),
                            word(slot.done),
                            word(m_timed_out),
                            slot.result.get(),
                            static_cast<int>(slot.result_count),
                            bound};
  std::ranges::copy(transfers, arguments.transfers);
  const size_t wave = m_launcher.wave();
  const size_t waves = ceil_div<size_t>(total_bytes(transfers), wave * kBytesOfThread);
  const auto threads = static_cast<int>(std::clamp<size_t>(waves * wave, wave, kTransferThreads));
  m_launcher.launch("handshake", name, 1, threads, 0, arguments);
}

}  // namespace fmoe
