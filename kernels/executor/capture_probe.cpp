#include "kernels/executor/capture_probe.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace fmoe {
namespace {

std::optional<std::string> replay_with_slow_cpu(Launcher& launcher, HandshakeKind kind) {
  using namespace std::chrono_literals;
  constexpr size_t kBytes = sizeof(uint16_t);
  Stream& stream = launcher.stream();
  const std::shared_ptr<std::byte> on_device = launcher.device().allocate(kBytes);
  const auto question =
      std::reinterpret_pointer_cast<uint16_t>(launcher.device().allocate_pinned(2 * kBytes));
  const std::shared_ptr<uint16_t> answer(question, question.get() + 1);
  *question = *answer = 0;
  const auto handshake = std::make_shared<Handshake>(
      launcher, kind, std::vector<PinnedResult>{{answer, 1}},
      [question, doubled = uint16_t{0}](size_t) mutable {
        std::this_thread::sleep_for(500us);
        doubled = 2 * *question;
        return std::span<const uint16_t>(&doubled, 1);
      },
      10s);
  const std::unique_ptr<Graph> graph = capture_graph(stream, [&] {
    handshake->ring(0, {Transfer{question.get(), on_device.get(), kBytes}});
    handshake->wait(0, {on_device.get(), answer.get(), kBytes});
  });
  for (uint16_t value = 1; value <= 4; ++value) {
    uint16_t result = 0;
    stream.upload(on_device.get(), &value, kBytes);
    graph->replay();
    stream.download(&result, on_device.get(), kBytes);
    if (result == 2 * value) continue;
    return handshake->failure().value_or(
        fmt::format("replay {} gave {} where the CPU's answer is {}", value, result, 2 * value));
  }
  return std::nullopt;
}

// Before ROCm 10, stream writes and waits run at once and record nothing. A wait for zero cannot hang even
// then.
size_t count_captured_steps(Launcher& launcher, HandshakeKind kind) {
  Stream& stream = launcher.stream();
  const Signal signal =
      kind == HandshakeKind::host_callback ? nullptr : launcher.device().allocate_signals(1).front();
  std::array<SignalNode, 2> steps = {
      {{{SignalOperation::Kind::write, signal.get(), 0}}, {{SignalOperation::Kind::wait, signal.get(), 0}}}};
  const std::unique_ptr<Graph> graph = capture_graph(stream, [&] {
    for (SignalNode& step : steps) {
      if (kind == HandshakeKind::stream_memops) stream.signal(step.operation);
      if (kind == HandshakeKind::graph_nodes) stream.add_signal_node(step);
      if (kind == HandshakeKind::host_callback) stream.call_host([](void*) {}, nullptr);
    }
  });
  stream.synchronize();
  return graph->node_count();
}

}  // namespace

std::optional<std::string> why_not_capturable(Launcher& launcher, HandshakeKind kind) {
  if (kind == HandshakeKind::eager) return "the eager handshake is never captured";
  if (auto reason = Handshake::why_unsupported(launcher.device(), kind)) return reason;
  if (kind == HandshakeKind::spin_kernel) return std::nullopt;
  try {
    if (count_captured_steps(launcher, kind) > 0) return std::nullopt;
    return fmt::format("this runtime does not capture {}",
                       kind == HandshakeKind::host_callback ? "host functions" : "stream writes and waits");
  } catch (const Unsupported& error) {
    return error.what();
  }
}

std::optional<std::string> probe_capture(Launcher& launcher, HandshakeKind kind) {
  try {
    if (auto reason = why_not_capturable(launcher, kind)) return reason;
    return replay_with_slow_cpu(launcher, kind);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const DeviceError& error) {
    return error.what();
  }
}

ChosenHandshake best_handshake(Launcher& launcher) {
  using enum HandshakeKind;
  std::vector<std::string> reasons;
  for (const HandshakeKind kind : {stream_memops, graph_nodes, host_callback}) {
    const auto problem = probe_capture(launcher, kind);
    if (!problem) return {kind, join(reasons, "; ")};
    reasons.push_back(name_of(kind) + ": " + *problem);
  }
  return {eager, join(reasons, "; ")};
}

}  // namespace fmoe
