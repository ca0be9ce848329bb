#pragma once

#include "kernels/device/arguments.cuh"
#include "kernels/executor/executor.hpp"
#include "kernels/experts.hpp"

namespace fmoe {

struct HybridConfig {
  int layer = 0;         // Of the executor. Its weights must be pinned.
  int slots = 1;         // Experts that the device can hold.
  int most_fetches = 1;  // In one step.
  // The tuned device kernels, and one copy kernel that finds the arrays through a table in device memory.
  // Otherwise the portable kernels, and a copy for each array.
  bool tuned = true;
};

// One layer whose routes run on the device if their expert is cached there or can be fetched, and meanwhile
// on the CPU if not. The device decides the split, so one graph serves every routing. It must outlive its
// graphs.
class HybridLayer {
 public:
  HybridLayer(Launcher& launcher, Executor& executor, const HybridConfig& config);

  static const ExpertsPath& device_path(bool tuned) { return tuned ? kExpertsTuned : kExpertsPortable; }

  // Enough for any of the executor's batch sizes.
  size_t workspace_bytes() const;
  void launch(const Batch& batch, uint16_t* y, std::byte* workspace);

  // For checks: where the last step's routes went, and what the cache holds.
  const CacheArguments& cache() const { return m_cache; }
  const std::vector<Bank>& banks() const { return m_banks; }

 private:
  template <typename T>
  T* allocate(size_t count);
  template <typename T>
  T* allocate(const std::vector<T>& values);
  Matrix cached(const MatrixShape& shape, const Matrix& pinned);
  ExpertsShape device_shape(int tokens) const;
  void fetch();

  Launcher& m_launcher;
  Executor& m_executor;
  HybridConfig m_config;
  std::vector<std::shared_ptr<std::byte>> m_memory;
  std::vector<Bank> m_banks;
  LayerWeights m_cached;
  CacheArguments m_cache{};
  const Bank* m_table = nullptr;
  uint16_t* m_cpu_part = nullptr;
};

}  // namespace fmoe
