#include "harness/worker/timer.hpp"

#include <cmath>

#include "suites/catalog.hpp"

namespace fmoe {

double median_seconds(Stream& stream, const std::function<void()>& round, double warm_up_seconds) {
  constexpr double kSampleSeconds = 0.01;
  constexpr double kEnoughSeconds = 0.3;
  constexpr size_t kSamples = 7;
  double spent = 0;
  const auto sample = [&](int rounds) {
    stream.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < rounds; ++i) round();
    stream.synchronize();
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    spent += seconds;
    return seconds / rounds;
  };
  do sample(1);
  while (spent < warm_up_seconds);
  spent = 0;
  std::vector<double> samples = {sample(1)};
  const auto rounds = static_cast<int>(std::ceil(kSampleSeconds / std::max(samples.front(), 1e-5)));
  if (rounds > 1) samples = {sample(rounds)};
  while (samples.size() < kSamples && spent < kEnoughSeconds) samples.push_back(sample(rounds));
  std::ranges::sort(samples);
  return samples[(samples.size() - 1) / 2];
}

Json timing_request(const Benchmark& benchmark, const std::string& impl) {
  const Case& test = benchmark.test;
  Json shape = test.shape;
  shape["threads"] = benchmark_threads();
  return {{"do", "time"},
          {"op", test.op},
          {"impl", impl},
          {"shape", shape},
          {"signature", test.signature},
          {"copies", benchmark.copies},
          {"on_host", benchmark.memory != Memory::device},
          {"calls", benchmark.memory == Memory::device ? kCallsPerGraph : std::max(test.handshakes, 1)}};
}

std::byte* Timer::allocate(const TensorSpec& spec, Memories& owner) {
  Device& device = m_launcher.device();
  return owner
      .emplace_back(spec.pinned ? device.allocate_pinned(spec.bytes()) : device.allocate(spec.bytes()))
      .get();
}

std::byte* Timer::filled(const TensorSpec& spec, const Buffer& pattern, Memories& owner) {
  Stream& stream = m_launcher.stream();
  std::byte* memory = allocate(spec, owner);
  const size_t first = std::min(pattern.size(), spec.bytes());
  spec.pinned ? void(std::copy_n(pattern.data(), first, memory))
              : stream.upload(memory, pattern.data(), first);
  for (size_t done = first; done > 0 && done < spec.bytes(); done *= 2) {
    const size_t bytes = std::min(done, spec.bytes() - done);
    spec.pinned ? void(std::copy_n(memory, bytes, memory + done)) : stream.copy(memory + done, memory, bytes);
  }
  stream.synchronize();
  return memory;
}

void Timer::release() {
  m_graph.reset();
  m_bindings.clear();
  m_memory.clear();
}

void Timer::hold(const std::vector<TensorSpec>& specs, const Tensors& patterns) {
  release();
  m_fixed.clear();
  m_fixed_addresses = {};
  for (size_t i = 0; i < specs.size(); ++i)
    m_fixed_addresses.set(specs[i].name, filled(specs[i], patterns.at(i), m_fixed));
}

void Timer::prepare(const Json& request, const Tensors& blobs) {
  release();
  Stream& stream = m_launcher.stream();
  const auto signature = request.at("signature").get<Signature>();
  const std::span<const Buffer> routings = std::span(blobs).subspan(signature.inputs.size());
  const auto routed = std::ranges::find(signature.inputs, DType::int32, &TensorSpec::dtype);
  std::vector<Addresses> copies(request.at("copies").get<size_t>(), m_fixed_addresses);
  for (Addresses& addresses : copies) {
    for (size_t i = 0; i < signature.inputs.size(); ++i)
      addresses.set(signature.inputs[i].name, filled(signature.inputs[i], blobs[i], m_memory));
    for (const TensorSpec& spec : signature.outputs) addresses.set(spec.name, allocate(spec, m_memory));
  }
  std::vector<std::byte*> ids;
  for (const Buffer& routing : routings) ids.push_back(filled(*routed, routing, m_memory));
  std::byte* workspace = nullptr;
  const auto scratch = [&](size_t bytes) {
    if (workspace == nullptr) workspace = m_memory.emplace_back(m_launcher.device().allocate(bytes)).get();
    return workspace;
  };
  const auto bind = [&](const Addresses& addresses) {
    m_bindings.push_back(
        own_path_of(request.at("op"), request.at("impl"))
            .bind({m_launcher, addresses, request.at("shape"), Mode::replay, scratch, m_handshake, 0}));
  };

  m_calls_per_round = request.at("calls");
  if (request.at("on_host")) {
    // Each binding would have threads of its own, so there is one, and its ids change between replays.
    bind(copies.front());
    m_bindings.front()->capture();
    m_round = [this, &stream, ids, bytes = routed->bytes(), target = copies.front().get<void>(routed->name),
               turn = size_t{0}]() mutable {
      stream.copy(target, ids[turn++ % ids.size()], bytes);
      m_bindings.front()->call();
    };
    return;
  }
  for (int call = 0; call < m_calls_per_round; ++call) {
    Addresses addresses = copies[call % copies.size()];
    if (!ids.empty()) addresses.set(routed->name, ids[call % ids.size()]);
    bind(addresses);
  }
  m_graph = capture_graph(stream, [&] {
    for (const auto& binding : m_bindings) binding->call();
  });
  m_round = [this] { m_graph->replay(); };
}

double Timer::seconds() {
  const double seconds = median_seconds(m_launcher.stream(), m_round, m_graph ? 0 : kHostWarmUpSeconds);
  m_bindings.front()->verify();
  return seconds / m_calls_per_round;
}

}  // namespace fmoe
