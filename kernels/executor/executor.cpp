#include "kernels/executor/executor.hpp"

#include <fmt/format.h>

#include "kernels/cpu/cpu_experts.hpp"
#include "kernels/executor/capture_probe.hpp"

namespace fmoe {
namespace {

ExecutorConfig validated(ExecutorConfig config) {
  const ExpertsShape& shape = config.shape;
  if (config.layers.empty() || config.batch_sizes.empty() || std::ranges::min(config.batch_sizes) < 0) {
    throw std::invalid_argument("an executor needs a layer and a batch size, and no size may be negative");
  }
  const int multiple = size_multiple(shape.format);
  if (std::min({shape.top_k, shape.experts, shape.hidden, shape.intermediate}) < 1 ||
      shape.hidden % multiple != 0 || shape.intermediate % multiple != 0) {
    throw std::invalid_argument(fmt::format("{} needs positive sizes, with H and I multiples of {}",
                                            name_of(shape.format), multiple));
  }
  config.shape.tokens = std::ranges::max(config.batch_sizes);
  return config;
}

}  // namespace

// Everything that the coordinator's thread touches. Only one batch is in flight, so all share one set of
// buffers.
class Executor::CpuSide {
 public:
  CpuSide(Launcher& launcher, ExecutorConfig given)
      : config(validated(std::move(given))),
        x(pinned<uint16_t>(launcher, values(config.shape.tokens))),
        weights(pinned<float>(launcher, config.shape.routes())),
        ids(pinned<int32_t>(launcher, config.shape.routes())),
        y(pinned<uint16_t>(launcher, values(config.shape.tokens))),
        m_experts(config.shape, config.isa, config.threads, launcher.fault()),
        m_answer(values(config.shape.tokens)) {}

  size_t values(int tokens) const { return static_cast<size_t>(tokens) * config.shape.hidden; }
  size_t slots() const { return config.batch_sizes.size() * config.layers.size(); }
  size_t size_index(size_t slot) const { return slot / config.layers.size(); }
  int tokens_of(size_t slot) const { return config.batch_sizes[size_index(slot)]; }

  std::span<const uint16_t> run(size_t slot) {
    const size_t layer = slot % config.layers.size();
    if (config.provocation.before_cpu_task) config.provocation.before_cpu_task(static_cast<int>(layer));
    m_experts.run(tokens_of(slot), {x.get(), config.layers[layer].gate_up, config.layers[layer].down,
                                    weights.get(), ids.get(), m_answer.data()});
    return m_answer;
  }

  const ExecutorConfig config;
  const std::shared_ptr<uint16_t> x;
  const std::shared_ptr<float> weights;
  const std::shared_ptr<int32_t> ids;
  const std::shared_ptr<uint16_t> y;

 private:
  template <typename T>
  static std::shared_ptr<T> pinned(Launcher& launcher, size_t count) {
    auto memory = std::reinterpret_pointer_cast<T>(launcher.device().allocate_pinned(count * sizeof(T)));
    std::fill_n(memory.get(), count, 0);
    return memory;
  }

  CpuExperts m_experts;
  std::vector<uint16_t> m_answer;
};

Executor::Executor(Launcher& launcher, ExecutorConfig config)
    : m_launcher(launcher), m_cpu(std::make_shared<CpuSide>(launcher, std::move(config))) {
  std::vector<PinnedResult> results;
  for (size_t slot = 0; slot < m_cpu->slots(); ++slot)
    results.push_back({m_cpu->y, m_cpu->values(m_cpu->tokens_of(slot))});
  m_handshake = std::make_shared<Handshake>(
      launcher, m_cpu->config.handshake, results, [cpu = m_cpu](size_t slot) { return cpu->run(slot); },
      m_cpu->config.deadline);
  m_handshake->hold_device_back(m_cpu->config.provocation.device_pause);
}

Executor::~Executor() {
  try {
    // Eager work in the queue still needs the signals and the threads.
    m_launcher.stream().synchronize();
  } catch (const DeviceError&) {
    return;
  }
}

const ExecutorConfig& Executor::config() const { return m_cpu->config; }

std::optional<std::string> Executor::enable_capture() {
  auto problem =
      (config().provocation.skip_probe ? why_not_capturable : probe_capture)(m_launcher, config().handshake);
  m_may_capture = !problem;
  return problem;
}

void Executor::submit(int layer, const Batch& batch) {
  Stream& stream = m_launcher.stream();
  const std::vector<int>& sizes = config().batch_sizes;
  const auto size = std::ranges::find(sizes, batch.tokens);
  if (size == sizes.end())
    throw std::invalid_argument(fmt::format("batch size {} was not configured", batch.tokens));
  if (layer < 0 || layer >= std::ssize(config().layers))
    throw std::invalid_argument(fmt::format("there is no layer {}", layer));
  if (m_submitted) throw std::logic_error("the last batch has not been collected");
  if (stream.is_capturing() && !m_may_capture)
    throw std::logic_error("capture needs a capture probe that has passed");

  const size_t slot = (size - sizes.begin()) * config().layers.size() + layer;
  const size_t routes = static_cast<size_t>(batch.tokens) * config().shape.top_k;
  const Transfer ids{m_cpu->ids.get(), batch.ids, routes * sizeof(int32_t)};
  const Transfer weights{m_cpu->weights.get(), batch.weights, routes * sizeof(float)};
  const Transfer x{m_cpu->x.get(), batch.x, m_cpu->values(batch.tokens) * sizeof(uint16_t)};
  if (m_handshake->planted(KernelFault::early_doorbell)) {
    m_handshake->ring(slot, {ids, weights});
    m_handshake->pause_device();
    m_handshake->transfer({x});
  } else {
    m_handshake->pause_device();
    m_handshake->ring(slot, {x, ids, weights});
  }
  m_submitted = slot;
}

void Executor::collect(uint16_t* y) {
  if (!m_submitted) throw std::logic_error("no batch has been submitted");
  const size_t slot = *m_submitted;
  m_submitted.reset();
  Stream& stream = m_launcher.stream();
  const bool overflows = m_handshake->planted(KernelFault::sixteen_slots) && m_cpu->size_index(slot) >= 16 &&
                         stream.is_capturing();
  const Transfer answer{y, m_cpu->y.get(), m_cpu->values(m_cpu->tokens_of(slot)) * sizeof(uint16_t)};
  overflows ? m_handshake->transfer({answer}) : m_handshake->wait(slot, answer);
}

}  // namespace fmoe
