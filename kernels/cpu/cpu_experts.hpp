#pragma once

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/row_inputs.hpp"
#include "kernels/cpu/thread_pool.hpp"
#include "spec/shapes.hpp"

namespace fmoe {

// The expert layer on the host. Gate, up and the sum over routes stay in fp32; a rounds to bf16.
class CpuExperts {
 public:
  // `shape.tokens` is the largest batch. Throws std::invalid_argument when the processor lacks `isa`.
  CpuExperts(const ExpertsShape& shape, Isa isa, int threads, KernelFault fault = KernelFault::none);

  // A route whose id is no expert adds nothing. Each id is read once, so a changing one does no harm.
  void run(int tokens, const ExpertsBuffers& buffers);

 private:
  struct Route {
    int expert;
    int index;
    auto operator<=>(const Route&) const = default;
  };

  void group_routes(int tokens, const int32_t* ids);
  void for_each(size_t count, int64_t operations, const std::function<void(size_t)>& task);
  int64_t rows_of_task(const MatrixShape& shape) const;
  void project(const MatrixShape& shape, const Matrix& all, const std::vector<PreparedInput>& inputs,
               int routes_per_input);
  void for_pieces(size_t vectors, size_t length,
                  const std::function<void(size_t vector, size_t first, size_t end)>& task);
  void activate(int route, float weight, size_t first, size_t end);
  void combine(int token, const ExpertsBuffers& buffers, size_t first, size_t end);
  // Adds up the parts of a route's sums [first, end), where the projection was sliced, and gives its sums.
  float* gather(int route, size_t first, size_t end);
  float* sums_of(int route, int64_t slice) {
    return m_sums.data() + (slice * std::ssize(m_ids) + route) * m_stride;
  }

  ExpertsShape m_shape;
  RowKernel m_multiply;
  KernelFault m_fault;
  ThreadPool m_pool;
  size_t m_stride;
  int64_t m_slices = 1;         // Of the current projection's depth,
  AlignedVector<float> m_sums;  // and its sums, for each slice and route.
  std::vector<PreparedInput> m_tokens;
  std::vector<PreparedInput> m_activations;
  std::vector<int32_t> m_ids;
  std::vector<Route> m_routes;   // The live ones, by expert.
  std::vector<size_t> m_groups;  // Where each expert's routes start, and then their end.
};

}  // namespace fmoe
