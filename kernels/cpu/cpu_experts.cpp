#include "kernels/cpu/cpu_experts.hpp"

#include <algorithm>
#include <numbers>

#include "kernels/activation.hpp"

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

void apply_row_terms(const RowJob& job) {
  for (int64_t row = job.first; row < job.end; ++row) {
    if (job.shape.format == Format::mxfp4) job.sums[row] += widen_bf16(job.matrix.row_terms[row]);
    if (job.shape.format == Format::nvfp4) job.sums[row] *= float_from_fp16(job.matrix.row_terms[row]);
  }
}

}  // namespace

CpuExperts::CpuExperts(const ExpertsShape& shape, Isa isa, int threads, KernelFault fault)
    : m_shape(shape),
      m_multiply(require_kernel(isa, shape.format)),
      m_fault(fault),
      m_pool(threads),
      m_stride(std::max(2 * shape.intermediate, shape.hidden)),
      m_sums(m_stride * shape.routes()),
      m_tokens(shape.tokens, PreparedInput(shape.format, shape.hidden)),
      m_activations(shape.routes(), PreparedInput(shape.format, shape.intermediate)) {}

void CpuExperts::run(int tokens, const ExpertsBuffers& buffers) {
  if (tokens < 0 || tokens > m_shape.tokens)
    throw std::invalid_argument("the batch is larger than was configured");
  // The element-wise stages cost about this many multiplications for each value.
  constexpr int64_t kCost = 16;
  const size_t hidden = m_shape.hidden;
  group_routes(tokens, buffers.ids);
  for_each(tokens, kCost * m_shape.hidden, [&](size_t token) {
    std::copy_n(buffers.x + token * hidden, hidden, m_tokens[token].halves());
    m_tokens[token].prepare();
  });
  project(m_shape.gate_up(), buffers.gate_up, m_tokens, m_shape.top_k);
  for_each(m_routes.size(), 4 * kCost * m_shape.intermediate, [&](size_t i) {
    activate(m_routes[i].index, m_shape.weight_on_input ? buffers.weights[m_routes[i].index] : 1);
  });
  project(m_shape.down(), buffers.down, m_activations, 1);
  for_each(tokens, kCost * m_shape.hidden, [&](size_t token) { combine(static_cast<int>(token), buffers); });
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

// A task takes some rows of one expert through all of its routes, so the weights leave memory once.
void CpuExperts::project(const MatrixShape& shape, const Matrix& all,
                         const std::vector<PreparedInput>& inputs, int routes_per_input) {
  // Transposed rows lie side by side, and should fill several cache lines.
  const int64_t rows = shape.format == Format::mxfp4 ? 256 : 32;
  const size_t tasks = ceil_div(shape.rows, rows);
  for_each(tasks * (m_groups.size() - 1), std::min(rows, shape.rows) * shape.depth, [&](size_t task) {
    const auto first = static_cast<int64_t>(task % tasks) * rows;
    for (size_t i = m_groups[task / tasks]; i < m_groups[task / tasks + 1]; ++i) {
      const Route route = m_routes[i];
      const RowJob job{shape,
                       shape.of_expert(all, route.expert),
                       first,
                       std::min(first + rows, shape.rows),
                       inputs[route.index / routes_per_input].view(),
                       sums_of(route.index),
                       m_fault};
      m_multiply(job);
      apply_row_terms(job);
    }
  });
}

void CpuExperts::activate(int route, float weight) {
  const ActivationArguments f = activation_arguments(m_shape);
  const size_t units = m_shape.intermediate;
  const float* sums = sums_of(route);
  for (size_t i = 0; i < units; ++i) {
    const float g = std::min(weight * sums[m_shape.interleaved() ? 2 * i : i], f.gate_limit);
    const float u =
        std::clamp(weight * sums[m_shape.interleaved() ? 2 * i + 1 : units + i], -f.up_limit, f.up_limit);
    m_activations[route].halves()[i] =
        narrow_to_bf16(std::min(g * gate_factor(f, g), f.product_limit) * (u + f.up_offset));
  }
  m_activations[route].prepare();
}

void CpuExperts::combine(int token, const ExpertsBuffers& buffers) {
  const size_t hidden = m_shape.hidden;
  for (size_t h = 0; h < hidden; ++h) {
    float sum = 0;
    for (int route = token * m_shape.top_k; route < (token + 1) * m_shape.top_k; ++route) {
      if (m_ids[route] >= 0)
        sum += sums_of(route)[h] * (m_shape.weight_on_input ? 1 : buffers.weights[route]);
    }
    buffers.y[token * hidden + h] = narrow_to_bf16(sum);
  }
}

}  // namespace fmoe
