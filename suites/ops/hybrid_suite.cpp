#include <cstring>
#include <set>

#include <fmt/format.h>

#include "kernels/executor/hybrid.hpp"
#include "kernels/formats.hpp"
#include "suites/ops/layer_parameters.hpp"

namespace fmoe {
namespace {

// Where a case's routes must go.
enum class Split { mixed, device, cpu };
FMOE_NAMES(Split, "mixed", "device", "cpu")

constexpr size_t kLandingBytes = size_t{1} << 20;

class HybridBinding final : public GraphBinding {
 public:
  HybridBinding(const BindContext& context, bool tuned)
      : GraphBinding(context.launcher.stream()),
        m_split(context.shape.at("split")),
        m_buffers(layer_buffers(context.addresses)),
        // Whatever goes wrong with vector code is charged to cpu_experts.
        m_executor(context.launcher, executor_config(context, Isa::scalar)),
        m_layer(context.launcher, m_executor,
                {.slots = context.shape.at("slots"),
                 .most_fetches = context.shape.at("fetches"),
                 .tuned = tuned}),
        m_workspace(context.scratch(m_layer.workspace_bytes())),
        m_landing(context.launcher.device().allocate_pinned(kLandingBytes)) {}

  void capture() override {
    require_capture(m_executor);
    GraphBinding::capture();
  }

  void verify() override {
    refuse_if(m_executor.failure(), Status::fail);
    const CacheArguments& cache = m_layer.cache();
    for (const int slot : read(cache.device_ids, cache.routes)) ++(slot >= 0 ? m_on_device : m_on_cpu);
    const std::vector<int32_t> ids = read(m_buffers.ids, cache.routes);
    m_outgrew_cache = m_outgrew_cache || std::ssize(std::set(ids.begin(), ids.end())) > cache.slots;
    const std::vector<int> experts = read(cache.expert_of_slot, cache.slots);
    for (int slot = 0; slot < cache.slots; ++slot) {
      if (experts[slot] != -1) verify_slot(slot, experts[slot]);
    }
  }

  std::string finish() override {
    // A mixed split has no need of the CPU while every call's experts fit the cache.
    const bool cpu_is_right = m_split == Split::device ? m_on_cpu == 0 : m_on_cpu > 0 || !m_outgrew_cache;
    if ((m_on_device > 0) == (m_split != Split::cpu) && cpu_is_right) return "";
    throw Refusal(Status::fail,
                  fmt::format("{} routes ran on the device and {} on the CPU, which is not the {} split",
                              m_on_device, m_on_cpu, name_of(m_split)));
  }

 private:
  void launch() override {
    m_layer.launch({m_executor.config().shape.tokens, m_buffers.x, m_buffers.weights, m_buffers.ids},
                   m_buffers.y, m_workspace);
  }

  // A download to ordinary memory would hold up the driver's other threads while it waits for the GPU.
  template <typename T>
  std::vector<T> read(const T* address, size_t count) {
    std::vector<T> values(count);
    constexpr size_t kMost = kLandingBytes / sizeof(T);
    for (size_t at = 0; at < count; at += kMost) {
      const size_t bytes = std::min(kMost, count - at) * sizeof(T);
      m_stream.download(m_landing.get(), address + at, bytes);
      std::memcpy(values.data() + at, m_landing.get(), bytes);
    }
    return values;
  }

  // A few wrong bytes of an expert can hide within the output's bounds.
  void verify_slot(int slot, int expert) {
    if (expert < 0 || expert >= m_layer.cache().experts)
      throw Refusal(Status::fail, fmt::format("cache slot {} names expert {}", slot, expert));
    for (const Bank& bank : m_layer.banks()) {
      const std::vector<u8> cached = read(bank.cache + slot * bank.expert_bytes, bank.expert_bytes);
      const u8* source = bank.source + expert * bank.expert_bytes;
      if (std::memcmp(cached.data(), source, cached.size()) == 0) continue;
      throw Refusal(
          Status::fail,
          fmt::format("cache slot {} differs from expert {} in pinned memory, from byte {} of {}", slot,
                      expert, std::mismatch(cached.begin(), cached.end(), source).first - cached.begin(),
                      cached.size()));
    }
  }

  Split m_split;
  ExpertsBuffers m_buffers;
  Executor m_executor;
  HybridLayer m_layer;
  std::byte* m_workspace;
  std::shared_ptr<std::byte> m_landing;
  int64_t m_on_device = 0;
  int64_t m_on_cpu = 0;
  bool m_outgrew_cache = false;
};

Case split_layer_case(Level level, Split split, LayerSpec spec, Reach reach) {
  spec.pinned = true;
  spec.resident = spec.resident.value_or(ExpertsData::down);
  spec.calls = std::max(spec.calls, 7);
  const int routes = spec.T * spec.k;
  // Fewer slots than experts, so that every step evicts.
  const int slots = split == Split::device ? std::min(routes, spec.E) : 3;
  const int fetches = split == Split::cpu ? 0 : (split == Split::device ? slots : 2);
  Case test = layer_case("hybrid", spec, level, reach);
  test.parameters =
      fmt::format("format={},split={},{}", name_of(spec.format), name_of(split), test.parameters);
  test.shape.update({{"split", split}, {"slots", slots}, {"fetches", fetches}});
  test.handshakes = 1;
  return test;
}

Case hybrid_case(Level level, Format format, Split split, const LayerSpec& spec,
                 Reach reach = Reach::everywhere) {
  return split_layer_case(level, split, in_format(spec, format), reach);
}

Case parse_hybrid(const std::string& parameters) {
  std::vector<std::string> names = layer_parameter_names();
  names.insert(names.begin(), {"format", "split"});
  const Parameters p(parameters, names);
  const auto format = p.choice<Format>("format");
  p.require(find_own_format(format) != nullptr, "format", "is none that our kernels read");
  const LayerSpec spec = parse_layer(p, format, true);
  p.require(spec.T > 0, "T", "leaves no route to split");
  p.require(!drops_routes(spec.ids), "ids", "is not for hybrid, which takes only valid ids");
  p.require(spec.spread == 0, "spread", "is not for hybrid");
  return split_layer_case(Level::standard, p.choice<Split>("split"), spec, Reach::everywhere);
}

std::vector<Case> hybrid_cases(const std::vector<Model>&) {
  using enum Split;
  using enum Level;
  const Format bf16 = Format::bf16;
  constexpr ExpertsData kExact = ExpertsData::exact;
  std::vector<Case> all = {
      hybrid_case(quick, bf16, mixed,
                  {.E = 8, .T = 3, .k = 4, .H = 64, .I = 32, .resident = kExact, .fresh = true}),
      hybrid_case(quick, bf16, device, {.E = 9, .T = 2, .k = 2, .H = 64, .I = 32}),
      hybrid_case(quick, bf16, cpu, {.E = 8, .T = 3, .k = 4, .H = 64, .I = 32, .resident = kExact}),
      hybrid_case(standard, bf16, mixed, {.E = 12, .T = 40, .k = 10, .H = 64, .I = 32, .resident = kExact}),
      hybrid_case(standard, bf16, mixed,
                  {.E = 6, .T = 5, .k = 4, .H = 35, .I = 19, .ids = Routing::repeated}),
      hybrid_case(standard, bf16, mixed,
                  {.E = 8, .T = 1, .k = 4, .H = 32, .I = 16, .resident = kExact, .calls = kEnduranceCalls}),
      // The copy from pinned memory, at a real row length, as often as it took to go wrong in the field.
      hybrid_case(standard, bf16, device, {.E = 16, .T = 1, .k = 4, .H = 2048, .I = 32, .calls = 512},
                  Reach::gpu),
      hybrid_case(standard, bf16, mixed, {.E = 12, .T = 2, .k = 4, .H = 2048, .I = 768}, Reach::gpu),
  };
  for (const Format format : own_formats()) {
    if (!own_format(format).packed) continue;
    const int size = std::max(size_multiple(format), 64);
    all.push_back(hybrid_case(standard, format, mixed, {.E = 6, .T = 2, .k = 4, .H = size, .I = size}));
    all.push_back(hybrid_case(standard, format, mixed,
                              {.E = 8, .T = 3, .k = 4, .H = 256, .I = 256, .resident = kExact}, Reach::gpu));
  }
  return all;
}

OwnPath hybrid_path(bool tuned, const char* description) {
  const ExpertsPath& kernels = HybridLayer::device_path(tuned);
  Implementation implementation{
      .op = "hybrid", .name = kernels.name, .description = description, .uses = {kernels.uses}};
  for (const Format format : own_formats())
    implementation.uses.push_back(fmt::format("experts_{}/{}", name_of(format), kernels.name));
  const auto bind = [&kernels, tuned](const BindContext& context) {
    if (kernels.why_unsupported != nullptr)
      refuse_if(kernels.why_unsupported(context.launcher.device().info(), context.shape), Status::skip);
    return std::make_unique<HybridBinding>(context, tuned);
  };
  return {implementation, bind, [](const Json& shape) {
            reference::Rounding rounding = own_rounding(shape);
            rounding.partial_sums = true;
            return rounding;
          }};
}

}  // namespace

Suite hybrid_suite() {
  return {
      .op = "hybrid",
      .description =
          "One layer split between the device's expert cache and the CPU, overlapped and merged. After each "
          "step, every cached expert must match pinned memory to the byte.",
      .cases = hybrid_cases,
      .parse = parse_hybrid,
      .paths = {hybrid_path(true, "the tuned kernels, and one copy kernel that follows a table of pointers"),
                hybrid_path(false, "the portable kernels, and one copy for each array")}};
}

std::vector<Case> hybrid_soak_cases() {
  return {hybrid_case(Level::quick, Format::bf16, Split::mixed,
                      {.E = 16, .T = 5, .k = 4, .H = 64, .I = 32, .resident = ExpertsData::exact}),
          hybrid_case(Level::quick, Format::nvfp4, Split::mixed, {.E = 8, .T = 2, .k = 4, .H = 64, .I = 64})};
}

}  // namespace fmoe
