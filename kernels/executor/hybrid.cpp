#include "kernels/executor/hybrid.hpp"

namespace fmoe {
namespace {

constexpr int kHybridThreads = 256;
// Enough loads in flight to fill the bus.
constexpr int64_t kMostFetchBlocks = 64;

}  // namespace

HybridLayer::HybridLayer(Launcher& launcher, Executor& executor, const HybridConfig& config)
    : m_launcher(launcher), m_executor(executor), m_config(config) {
  if (config.slots < 1 || config.most_fetches < 0)
    throw std::invalid_argument("a hybrid layer needs a slot, and no negative number of fetches");
  const ExpertsShape& shape = executor.config().shape;
  const LayerWeights& pinned = executor.config().layers.at(config.layer);
  m_cached = {cached(shape.gate_up(), pinned.gate_up), cached(shape.down(), pinned.down)};
  m_table = allocate(m_banks);
  m_cpu_part = allocate<uint16_t>(static_cast<size_t>(shape.tokens) * shape.hidden);
  m_cache = {.slot_of_expert = allocate(std::vector(shape.experts, -1)),
             .expert_of_slot = allocate(std::vector(config.slots, -1)),
             .last_used = allocate(std::vector(config.slots + 1, 0)),
             .device_ids = allocate<int>(shape.routes()),
             .cpu_ids = allocate<int>(shape.routes()),
             .fetches = allocate<int>(config.most_fetches + 1),
             .experts = shape.experts,
             .slots = config.slots,
             .most_fetches = config.most_fetches,
             .tuned = config.tuned};
}

template <typename T>
T* HybridLayer::allocate(size_t count) {
  return reinterpret_cast<T*>(m_memory.emplace_back(m_launcher.device().allocate(count * sizeof(T))).get());
}

template <typename T>
T* HybridLayer::allocate(const std::vector<T>& values) {
  T* memory = allocate<T>(values.size());
  m_launcher.stream().upload(memory, values.data(), values.size() * sizeof(T));
  m_launcher.stream().synchronize();
  return memory;
}

Matrix HybridLayer::cached(const MatrixShape& shape, const Matrix& pinned) {
  const auto bank = [&](const void* source, int64_t bytes) -> const u8* {
    if (bytes == 0) return nullptr;
    return m_banks
        .emplace_back(Bank{static_cast<const u8*>(source), allocate<u8>(bytes * m_config.slots), bytes})
        .cache;
  };
  return {bank(pinned.data, shape.data_bytes()), bank(pinned.scales, shape.scale_bytes()),
          reinterpret_cast<const uint16_t*>(bank(pinned.row_terms, 2 * shape.row_terms()))};
}

ExpertsShape HybridLayer::device_shape(int tokens) const {
  ExpertsShape shape = m_executor.config().shape;
  shape.tokens = tokens;
  shape.experts = m_config.slots;
  shape.drops_routes = true;
  return shape;
}

size_t HybridLayer::workspace_bytes() const {
  size_t most = 0;
  for (const int tokens : m_executor.config().batch_sizes) {
    most = std::max(most, device_path(m_config.tuned).workspace_bytes(device_shape(tokens)));
  }
  return most;
}

void HybridLayer::fetch() {
  const auto copy = [&](const Bank* table, size_t count, const Bank& largest) {
    const int64_t blocks =
        std::min(ceil_div<int64_t>(largest.expert_bytes, int64_t{64} * kHybridThreads), kMostFetchBlocks);
    m_launcher.launch(
        "hybrid", "hybrid_fetch", static_cast<int>(blocks), kHybridThreads, 0,
        FetchArguments{table, static_cast<int>(count), largest, m_cache.fetches, m_cache.expert_of_slot});
  };
  if (m_config.tuned) return copy(m_table, m_banks.size(), m_banks.front());
  for (const Bank& bank : m_banks) copy(nullptr, 1, bank);
}

void HybridLayer::launch(const Batch& batch, uint16_t* y, std::byte* workspace) {
  if (batch.tokens == 0) return;
  if (batch.tokens > m_executor.config().shape.tokens)
    throw std::invalid_argument("the batch is larger than was configured");
  const ExpertsShape shape = device_shape(batch.tokens);
  m_cache.ids = batch.ids;
  m_cache.routes = shape.routes();
  m_launcher.launch("hybrid", "hybrid_plan", 1, m_launcher.wave(), 0, m_cache);
  m_executor.submit(m_config.layer, {batch.tokens, batch.x, batch.weights, m_cache.cpu_ids});
  fetch();
  device_path(m_config.tuned)
      .launch(m_launcher, shape,
              {batch.x, m_cached.gate_up, m_cached.down, batch.weights, m_cache.device_ids, y}, workspace);
  m_executor.collect(m_cpu_part);
  const int64_t values = int64_t{batch.tokens} * shape.hidden;
  m_launcher.launch("hybrid", "hybrid_merge", static_cast<int>(ceil_div<int64_t>(values, kHybridThreads)),
                    kHybridThreads, 0, MergeArguments{m_cpu_part, y, values});
}

}  // namespace fmoe
