#include "kernels/cpu/cpu_experts.hpp"

#include <algorithm>
#include <numbers>

#include "kernels/activation.hpp"
#include "kernels/formats.hpp"

namespace fmoe {
namespace {

// Below this many multiplications, waking the pool costs more than it saves.
constexpr int64_t kLeastSharedOperations = 1 << 17;

RowKernel require_kernel(Isa isa, Format format) {
  const std::optional<RowPath> path = row_path(isa, format);
  if (!path) throw std::invalid_argument("this processor has no " + name_of(isa));
  return path->multiply;
}

float gate_factor(const ActivationArguments& f, float g) {
  if (f.gate == Gate::erf) return std::erfc(-g / std::numbers::sqrt2_v<float>) / 2;
  return 1 /
         (1 + std::exp(f.gate == Gate::tanh ? -1.5957691216F * (g + 0.044715F * g * g * g) : -f.slope * g));
}

// Transposed weights lie in memory by depth. Threads that shared out only their rows would each read a short
// run from every page, so a batch of few routes shares out the depth too, in up to this many slices in all.
constexpr int64_t kMostSlices = 28;
constexpr int64_t kLeastSliceDepth = 256;

// It does not depend on the threads, so that neither do the sums.
int64_t slices_of(const MatrixShape& shape, int64_t routes) {
  if (!shape.format->codes().transposed) return 1;
  return std::max<int64_t>(std::min(kMostSlices / routes, shape.depth / kLeastSliceDepth), 1);
}

// Narrows an MXFP4 job to one slice of its depth, in whole scale blocks.
void keep_slice(RowJob& job, int64_t slice, int64_t slices) {
  constexpr int64_t kBlock = 32;
  const int64_t blocks = job.shape.depth / kBlock;
  const int64_t first = blocks * slice / slices;
  job.shape.depth = (blocks * (slice + 1) / slices - first) * kBlock;
  job.matrix.data += first * kBlock / 2 * job.shape.rows;
  job.matrix.scales += first * job.shape.rows;
  job.input.values += first * kBlock;
}

void apply_row_terms(const RowJob& job) {
  const uint16_t* terms = job.matrix.row_terms;
  if (job.shape.format == RowFormat::mxfp4) {
    for (int64_t row = job.first; row < job.end; ++row) job.sums[row] += widen_bf16(terms[row]);
  } else if (job.shape.format == RowFormat::nvfp4) {
    // Neighbours nearly always share their scale.
    float scale = 0;
    for (int64_t row = job.first; row < job.end; ++row) {
      if (row == job.first || terms[row] != terms[row - 1]) scale = float_from_fp16(terms[row]);
      job.sums[row] *= scale;
    }
  }
}

}  // namespace

CpuExperts::CpuExperts(const ExpertsShape& shape, Isa isa, int threads, KernelFault fault)
    : m_shape(shape),
      m_multiply(require_kernel(isa, shape.format)),
      m_fault(fault),
      m_pool(threads),
      m_stride(std::max(2 * shape.intermediate, shape.hidden)),
      m_sums(m_stride * std::max<int64_t>(shape.routes(), kMostSlices)),
      m_tokens(shape.tokens, PreparedInput(own_format(shape.format).rows, shape.hidden)),
      m_activations(shape.routes(), PreparedInput(own_format(shape.format).rows, shape.intermediate)) {}

void CpuExperts::run(int tokens, const ExpertsBuffers& buffers) {
  if (tokens < 0 || tokens > m_shape.tokens)
    throw std::invalid_argument("the batch is larger than was configured");
  const size_t hidden = m_shape.hidden;
  group_routes(tokens, buffers.ids);
  if (m_routes.empty()) {
    std::fill_n(buffers.y, tokens * hidden, 0);
    return;
  }
  for_pieces(tokens, hidden, [&](size_t token, size_t first, size_t end) {
    std::copy_n(buffers.x + token * hidden + first, end - first, m_tokens[token].halves() + first);
    m_tokens[token].prepare(first, end);
  });
  project(m_shape.gate_up(), buffers.gate_up, m_tokens, m_shape.top_k);
  for_pieces(m_routes.size(), m_shape.intermediate, [&](size_t i, size_t first, size_t end) {
    activate(m_routes[i].index, m_shape.weight_on_input ? buffers.weights[m_routes[i].index] : 1, first, end);
  });
  project(m_shape.down(), buffers.down, m_activations, 1);
  for_pieces(tokens, hidden, [&](size_t token, size_t first, size_t end) {
    combine(static_cast<int>(token), buffers, first, end);
  });
}

void CpuExperts::group_routes(int tokens, const int32_t* ids) {
  m_ids.assign(ids, ids + static_cast<size_t>(tokens) * m_shape.top_k);
  m_routes.clear();
  for (int route = 0; route < std::ssize(m_ids); ++route) {
    if (m_ids[route] >= m_shape.experts) m_ids[route] = -1;
    if (m_ids[route] >= 0) m_routes.push_back({m_ids[route], route});
  }
  std::ranges::sort(m_routes);
  m_groups.clear();
  for (size_t i = 0; i < m_routes.size(); ++i) {
    if (i == 0 || m_routes[i].expert != m_routes[i - 1].expert) m_groups.push_back(i);
  }
  m_groups.push_back(m_routes.size());
}

void CpuExperts::for_each(size_t count, int64_t operations, const std::function<void(size_t)>& task) {
  if (count > 1 && static_cast<int64_t>(count) * operations >= kLeastSharedOperations)
    return m_pool.run(count, task);
  for (size_t index = 0; index < count; ++index) task(index);
}

// A single token's element-wise stages would otherwise leave all but one thread idle.
void CpuExperts::for_pieces(size_t vectors, size_t length,
                            const std::function<void(size_t, size_t, size_t)>& task) {
  constexpr size_t kPiece = 256;
  constexpr int64_t kOperationsPerValue = 64;
  const size_t pieces = ceil_div(length, kPiece);
  for_each(vectors * pieces, kOperationsPerValue * static_cast<int64_t>(std::min(kPiece, length)),
           [&](size_t i) {
             const size_t first = i % pieces * kPiece;
             task(i / pieces, first, std::min(first + kPiece, length));
           });
}

// Short enough to stay in cache for an expert's other routes, and for the threads to finish together.
int64_t CpuExperts::rows_of_task(const MatrixShape& shape) const {
  constexpr int64_t kBytes = 64 << 10;
  if (shape.format->codes().transposed) return m_slices > 1 ? 1024 : 128;
  return std::clamp<int64_t>(kBytes * shape.rows / shape.data_bytes() / 8 * 8, 8, 256);
}

// A task takes some rows of one expert through all of its routes, so the weights leave memory once.
void CpuExperts::project(const MatrixShape& shape, const Matrix& all,
                         const std::vector<PreparedInput>& inputs, int routes_per_input) {
  m_slices = slices_of(shape, std::ssize(m_ids));
  const int64_t rows = rows_of_task(shape);
  const int64_t tasks = ceil_div(shape.rows, rows);
  const RowShape plain_shape = row_shape(shape);
  const auto multiply = [&](int64_t task, int64_t end) {
    while (task < end) {
      const int64_t group = task / tasks / m_slices;
      const int64_t slice = task / tasks % m_slices;
      // An expert's only route has no use for the cache, and its streams run further in one long job.
      const bool alone = m_groups[group + 1] - m_groups[group] == 1;
      const int64_t taken = alone ? std::min(end - task, tasks - task % tasks) : 1;
      const int64_t first = task % tasks * rows;
      const Matrix expert = shape.of_expert(all, m_routes[m_groups[group]].expert);
      if (expert.row_terms != nullptr) __builtin_prefetch(expert.row_terms + first);
      for (size_t i = m_groups[group]; i < m_groups[group + 1]; ++i) {
        const Route route = m_routes[i];
        RowJob job{plain_shape,
                   expert,
                   first,
                   std::min(first + taken * rows, shape.rows),
                   inputs[route.index / routes_per_input].view(),
                   sums_of(route.index, slice),
                   m_fault};
        if (m_slices > 1) keep_slice(job, slice, m_slices);
        m_multiply(job);
        if (slice == 0) apply_row_terms(job);
      }
      task += taken;
    }
  };
  const int64_t count = tasks * m_slices * (std::ssize(m_groups) - 1);
  if (count == 1 || shape.rows * shape.depth * (std::ssize(m_groups) - 1) < kLeastSharedOperations)
    return multiply(0, count);
  m_pool.run_ranges(count, multiply);
}

float* CpuExperts::gather(int route, size_t first, size_t end) {
  constexpr size_t kLineValues = 16;
  // Other cores wrote the parts, so all are asked for before the first is needed.
  for (int64_t slice = 0; slice < m_slices; ++slice) {
    for (size_t i = first; i < end; i += kLineValues) __builtin_prefetch(sums_of(route, slice) + i, 0, 2);
  }
  float* sums = sums_of(route, 0);
  for (int64_t slice = 1; slice < m_slices; ++slice) {
    const float* part = sums_of(route, slice);
#pragma omp simd
    for (size_t i = first; i < end; ++i) sums[i] += part[i];
  }
  return sums;
}

void CpuExperts::activate(int route, float weight, size_t first, size_t end) {
  const ActivationArguments f = activation_arguments(m_shape);
  const size_t units = m_shape.intermediate;
  if (!m_shape.interleaved()) gather(route, units + first, units + end);
  const float* sums = m_shape.interleaved() ? gather(route, 2 * first, 2 * end) : gather(route, first, end);
  for (size_t i = first; i < end; ++i) {
    const float g = std::min(weight * sums[m_shape.interleaved() ? 2 * i : i], f.gate_limit);
    const float u =
        std::clamp(weight * sums[m_shape.interleaved() ? 2 * i + 1 : units + i], -f.up_limit, f.up_limit);
    m_activations[route].halves()[i] =
        narrow_to_bf16(std::min(g * gate_factor(f, g), f.product_limit) * (u + f.up_offset));
  }
  m_activations[route].prepare(first, end);
}

void CpuExperts::combine(int token, const ExpertsBuffers& buffers, size_t first, size_t end) {
  const size_t hidden = m_shape.hidden;
  // The sums of the token's first route become its total.
  float* total = sums_of(token * m_shape.top_k, 0);
  for (int j = 0; j < m_shape.top_k; ++j) {
    const int route = token * m_shape.top_k + j;
    const float weight = m_shape.weight_on_input ? 1 : buffers.weights[route];
    if (m_ids[route] < 0) {
      if (j == 0) std::fill(total + first, total + end, 0.0F);
      continue;
    }
    const float* sums = gather(route, first, end);
    if (j == 0) {
#pragma omp simd
      for (size_t h = first; h < end; ++h) total[h] *= weight;
    } else {
#pragma omp simd
      for (size_t h = first; h < end; ++h) total[h] += sums[h] * weight;
    }
  }
  std::transform(total + first, total + end, buffers.y + token * hidden + first, narrow_to_bf16);
}

}  // namespace fmoe
