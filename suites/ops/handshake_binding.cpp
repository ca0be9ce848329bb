#include "suites/ops/handshake_binding.hpp"

#include <future>
#include <numeric>

#include "core/random.hpp"
#include "kernels/executor/capture_probe.hpp"
#include "suites/ops/layer_case.hpp"

namespace fmoe {

FMOE_DEFINE_JSON(HandshakeLayout, executors, layers, sizes, stress, soak)

int HandshakeLayout::block_tokens() const { return std::accumulate(sizes.begin(), sizes.end(), 0); }

namespace {

using namespace std::chrono_literals;

// Many times what a stream needs to run on past a missing wait.
constexpr auto kCpuDelay = 300us;
// Several of the coordinator's longest naps.
constexpr auto kDeviceDelay = 1500us;
constexpr auto kHangDeadline = 40ms;

// The executors of a case, and their graphs once captured.
class Rig {
 public:
  Rig(const BindContext& context, HandshakeKind kind)
      : m_launcher(context.launcher),
        m_kind(kind),
        m_shape(context.shape.get<ExpertsShape>()),
        m_buffers(layer_buffers(context.addresses)),
        m_layout(context.shape.get<HandshakeLayout>()),
        m_random(context.order_seed) {}

  const HandshakeLayout& layout() const { return m_layout; }
  Executor& first_executor() { return *m_executors.front(); }

  void build(const Provocation& provocation) {
    const auto owner = std::make_shared<int>();
    m_weights_owner = owner;
    for (int index = 0; index < m_layout.executors; ++index) {
      ExecutorConfig config{.shape = m_shape,
                            .weights_owner = owner,
                            .batch_sizes = m_layout.sizes,
                            .handshake = m_kind,
                            .threads = 2,
                            .provocation = provocation};
      for (int layer = 0; layer < m_layout.layers; ++layer) {
        const int64_t first = (int64_t{index} * m_layout.layers + layer) * m_shape.experts;
        config.layers.push_back({m_shape.gate_up().of_expert(m_buffers.gate_up, first),
                                 m_shape.down().of_expert(m_buffers.down, first)});
      }
      m_executors.push_back(std::make_unique<Executor>(m_launcher, config));
    }
  }

  void capture() {
    for (const auto& executor : m_executors) require_capture(*executor);
    m_graphs.resize(parts());
    // The largest first, as engines do.
    for (size_t part = parts(); part-- > 0;)
      m_graphs[part] = capture_graph(m_launcher.stream(), [&] { launch(part); });
  }

  void run_shuffled() {
    std::vector<size_t> order(parts());
    std::iota(order.begin(), order.end(), 0);
    m_random.shuffle(std::span(order));
    for (const size_t part : order) m_graphs.empty() ? launch(part) : m_graphs[part]->replay();
  }

  std::optional<std::string> failure() const {
    for (const auto& executor : m_executors) {
      if (auto reason = executor->failure()) return reason;
    }
    return std::nullopt;
  }

  void drop_executors() { m_executors.clear(); }
  void drop_graphs() { m_graphs.clear(); }
  // The threads, signals and buffers go with the weights' owner.
  bool is_alive() const { return !m_weights_owner.expired(); }

 private:
  size_t parts() const { return m_layout.executors * m_layout.sizes.size(); }

  void launch(size_t part) {
    const size_t index = part % m_layout.executors;
    const auto size = m_layout.sizes.begin() + static_cast<ptrdiff_t>(part / m_layout.executors);
    for (int layer = 0; layer < m_layout.layers; ++layer) {
      const size_t token = (index * m_layout.layers + layer) * m_layout.block_tokens() +
                           std::accumulate(m_layout.sizes.begin(), size, 0);
      m_executors[index]->submit(
          layer, {*size, m_buffers.x + token * m_shape.hidden, m_buffers.weights + token * m_shape.top_k,
                  m_buffers.ids + token * m_shape.top_k});
      m_executors[index]->collect(m_buffers.y + token * m_shape.hidden);
    }
  }

  Launcher& m_launcher;
  HandshakeKind m_kind;
  ExpertsShape m_shape;
  ExpertsBuffers m_buffers;
  HandshakeLayout m_layout;
  Random m_random;
  std::weak_ptr<int> m_weights_owner;
  std::vector<std::unique_ptr<Executor>> m_executors;
  std::vector<std::unique_ptr<Graph>> m_graphs;
};

class SteadyBinding final : public Binding {
 public:
  SteadyBinding(const BindContext& context, HandshakeKind kind) : m_rig(context, kind) {
    Provocation provocation{.skip_probe = m_stress == Stress::slow_cpu || m_stress == Stress::slow_gpu};
    if (m_stress == Stress::slow_cpu)
      provocation.before_cpu_task = [](int) { std::this_thread::sleep_for(kCpuDelay); };
    if (m_stress == Stress::slow_gpu) provocation.device_pause = kDeviceDelay;
    m_rig.build(provocation);
  }

  void call() override { m_rig.run_shuffled(); }
  void verify() override { refuse_if(m_rig.failure(), Status::fail); }

  void capture() override {
    m_rig.capture();
    if (m_stress != Stress::orphaned) return;
    m_rig.drop_executors();
    if (!m_rig.is_alive())
      throw Refusal(Status::fail, "the graphs do not keep their executor's signals and buffers alive");
  }

  std::string finish() override {
    m_rig.drop_executors();
    m_rig.drop_graphs();
    if (!m_rig.layout().soak && m_rig.is_alive())
      throw Refusal(Status::fail, "an executor's threads and buffers outlive it and all of its graphs");
    return "";
  }

 private:
  Rig m_rig;
  Stress m_stress = m_rig.layout().stress;
};

// An executor fails for good, so each call has a new one.
class HungBinding final : public Binding {
 public:
  HungBinding(const BindContext& context, HandshakeKind kind) : m_rig(context, kind) {}

  void capture() override { m_replays = true; }

  void call() override {
    m_release.emplace();
    m_rig.build({.before_cpu_task = [this, released = m_release->get_future().share()](int layer) {
      if (layer == 0) return;
      // Only now, so that a busy host cannot fail the first layer.
      m_rig.first_executor().set_deadline(kHangDeadline);
      released.wait();
    }});
    if (m_replays) m_rig.capture();
    m_rig.run_shuffled();
  }

  void verify() override {
    const bool reported = m_rig.failure().has_value();
    m_rig.first_executor().set_deadline(10s);
    m_release.reset();
    m_rig.drop_graphs();
    m_rig.drop_executors();
    if (!reported)
      throw Refusal(Status::fail, "the stream finished, but the hung CPU worker was not reported");
  }

 private:
  Rig m_rig;
  std::optional<std::promise<void>> m_release;  // Destroying it frees the worker.
  bool m_replays = false;
};

}  // namespace

std::unique_ptr<Binding> bind_handshake(const BindContext& context, HandshakeKind kind) {
  // A handshake that no graph can hold is of no use, so its eager cases skip too.
  if (kind != HandshakeKind::eager || context.mode == Mode::replay)
    refuse_if(why_not_capturable(context.launcher, kind), Status::skip);
  if (context.shape.at("stress") == Stress::hung_cpu) return std::make_unique<HungBinding>(context, kind);
  return std::make_unique<SteadyBinding>(context, kind);
}

}  // namespace fmoe
