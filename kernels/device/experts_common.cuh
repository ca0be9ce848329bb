#ifndef FMOE_EXPERTS_COMMON_CUH
#define FMOE_EXPERTS_COMMON_CUH

// Weight addressing and epilogues. Gate and up stay in fp32; a and each weighted route round to bf16.

#include "prelude.cuh"

namespace fmoe::device {

enum class Stage { gate_up, down };

// Abramowitz and Stegun 7.1.26, within 1.5e-7. ROCm's compilers have no erff without a device library.
FMOE_DEVICE float normal_cdf(float x) {
  const float z = larger(x, -x) * 0.7071067811865476F;
  const float t = reciprocal(1.0F + 0.3275911F * z);
  const float series =
      t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  const float tail = 0.5F * series * exponential(-z * z);
  return x < 0 ? tail : 1.0F - tail;
}

// An activation is much of a wide task's work outside the matrix units, so NVIDIA's GPUs get the shortest
// instructions for its parts. A NaN stays one.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
FMOE_DEVICE float at_most(float value, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  return value;
}

FMOE_DEVICE float logistic(float z) {
  float value = z * -1.4426950408889634F;
  asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
#else
FMOE_DEVICE float at_most(float value, float limit) { return smaller(value, limit); }
FMOE_DEVICE float logistic(float z) { return reciprocal(1.0F + exponential(-z)); }
#endif

FMOE_DEVICE float activate(const ActivationArguments& f, float gate, float up) {
  const float g = at_most(gate, f.gate_limit);
  const float u = -at_most(-at_most(up, f.up_limit), f.up_limit);
  float factor = 0;
  if (f.gate == Gate::erf) {
    factor = normal_cdf(g);
  } else {
    // (1 + tanh(z)) / 2 = sigmoid(2z).
    const float z = f.gate == Gate::tanh ? 1.5957691216F * (g + 0.044715F * g * g * g) : f.slope * g;
    factor = logistic(z);
  }
  return at_most(g * factor, f.product_limit) * (u + f.up_offset);
}

template <Stage S>
FMOE_DEVICE MatrixArguments matrix_of(const ExpertsArguments& a, int expert) {
  MatrixArguments m = S == Stage::gate_up ? a.gate_up : a.down;
  m.data += expert * m.data_bytes;
  m.scales += expert * m.scale_bytes;
  if (m.row_terms != nullptr) m.row_terms += i64{expert} * m.rows;
  return m;
}

FMOE_DEVICE int gate_up_row(const ExpertsArguments& a, int unit, int half) {
  return a.interleaved ? 2 * unit + half : half * a.intermediate + unit;
}

FMOE_DEVICE bool is_dropped(const ExpertsArguments& a, i64 route) {
  return a.drops_routes && a.ids[route] < 0;
}

template <Stage S>
FMOE_DEVICE int depth_of(const ExpertsArguments& a) {
  return S == Stage::gate_up ? a.hidden : a.intermediate;
}

template <Stage S>
FMOE_DEVICE int width_of(const ExpertsArguments& a) {
  return S == Stage::gate_up ? a.intermediate : a.hidden;
}

template <Stage S>
FMOE_DEVICE i64 input_offset(const ExpertsArguments& a, int route) {
  return i64{S == Stage::gate_up ? route / a.top_k : route} * depth_of<S>(a);
}

template <Stage S>
FMOE_DEVICE const bf16* input_row(const ExpertsArguments& a, int route) {
  return (S == Stage::gate_up ? a.x : a.activations) + input_offset<S>(a, route);
}

template <Stage S>
FMOE_DEVICE bf16* output_row(const ExpertsArguments& a, int route) {
  return (S == Stage::gate_up ? a.activations : a.route_outputs) + i64{route} * width_of<S>(a);
}

// The router weight if this stage applies it, else one.
template <Stage S>
FMOE_DEVICE float stage_weight(const ExpertsArguments& a, int route) {
  return a.weight_on_input == (S == Stage::gate_up) ? a.weights[route] : 1.0F;
}

// The tuned kernels work on pairs of 16-row weight tiles: gate and up of 16 units, or 32 units of down.
template <Stage S>
FMOE_DEVICE int unit_of(int pair, int half, int row) {
  return S == Stage::gate_up ? pair * kTile + row : (2 * pair + half) * kTile + row;
}

// Rows past the end repeat the last one; their results are not stored.
template <Stage S>
FMOE_DEVICE int matrix_row(const ExpertsArguments& a, int pair, int half, int row) {
  const int unit = smaller(unit_of<S>(pair, half, row), width_of<S>(a) - 1);
  if (S == Stage::down) return unit;
  return gate_up_row(a, unit, planted(KernelFault::gate_up_swapped) ? 1 - half : half);
}

template <Stage S>
FMOE_DEVICE const bf16* weight_row(const ExpertsArguments& a, int expert, int pair, int half, int row) {
  if (planted(KernelFault::offsets_wrap)) {
    const i64 elements = matrix_of<S>(a, 0).data_bytes / 2;
    expert = static_cast<int>((expert * elements & 0x7FFFFFFF) / elements);
  }
  return reinterpret_cast<const bf16*>(matrix_of<S>(a, expert).data) +
         i64{matrix_row<S>(a, pair, half, row)} * depth_of<S>(a);
}

FMOE_DEVICE float tuned_activation(const ExpertsArguments& a, float gate, float up) {
  ActivationArguments f = a.activation;
  if (planted(KernelFault::gelu_as_tanh) && f.gate == Gate::erf) f.gate = Gate::tanh;
  if (planted(KernelFault::clamp_ignored)) f.up_limit = 3e38F;
  const float value = activate(f, gate, up);
  return planted(KernelFault::fp16_range) ? larger(smaller(value, 65504.0F), -65504.0F) : value;
}

// The bias or global scale of a unit's row.
template <typename F, typename Layout, Stage S>
FMOE_DEVICE float unit_term(const ExpertsArguments& a, const MatrixArguments& m, int unit, int half) {
  if (planted(KernelFault::shared_global_scale) && !a.interleaved) half = 0;
  return Layout::kTermScale * F::row_term(m, S == Stage::gate_up ? gate_up_row(a, unit, half) : unit);
}

template <typename F>
FMOE_DEVICE float finished(float sum, float term, float weight) {
  return planted(KernelFault::bias_after_weight) ? F::finish(sum * weight, term)
                                                 : F::finish(sum, term) * weight;
}

// Which rows of a matrix a wave's tiles hold, unless a format says otherwise.
struct PlainLayout {
  static constexpr float kTermScale = 1;  // Makes up for a factor that the operands leave out.

  template <Stage S>
  FMOE_DEVICE int unit(int pair, int half, int row) {
    return unit_of<S>(pair, half, row);
  }
  template <Stage S>
  FMOE_DEVICE int row(const ExpertsArguments& a, int pair, int half, int row) {
    return matrix_row<S>(a, pair, half, row);
  }
};

}  // namespace fmoe::device

#endif
