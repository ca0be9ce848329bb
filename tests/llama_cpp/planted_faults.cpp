// Preloaded into a real ggml, in front of some of its CPU kernels. $GGML_FAULT chooses what goes wrong.

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace {

bool is_planted(std::string_view fault) {
  const char* chosen = std::getenv("GGML_FAULT");
  return chosen != nullptr && chosen == fault;
}

template <typename Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// The start of a ggml_tensor.
struct Tensor {
  int type;
  void* buffer;
  int64_t extents[4];
};

}  // namespace

extern "C" {

// conda-forge's builds use no AVX2, and so repack nothing. With this they do, on their portable kernels.
int ggml_cpu_has_avx2() { return 1; }

// The products of plain Q6_K weights lose the last of their blocks.
void ggml_vec_dot_q6_K_q8_K(int inputs, float* sum, size_t sum_stride, const void* weights,
                            size_t weight_stride, const void* x, size_t x_stride, int rows) {
  static auto* const kernel = real(ggml_vec_dot_q6_K_q8_K, __func__);
  static const int lost = is_planted("lost-block") ? 256 : 0;
  kernel(inputs - lost, sum, sum_stride, weights, weight_stride, x, x_stride, rows);
}

// And so do those of Q8_0.
void ggml_vec_dot_q8_0_q8_0(int inputs, float* sum, size_t sum_stride, const void* weights,
                            size_t weight_stride, const void* x, size_t x_stride, int rows) {
  static auto* const kernel = real(ggml_vec_dot_q8_0_q8_0, __func__);
  static const int lost = is_planted("lost-block") ? 32 : 0;
  kernel(inputs - lost, sum, sum_stride, weights, weight_stride, x, x_stride, rows);
}

// Only repacked Q4_K weights come here.
void ggml_gemv_q4_K_8x8_q8_K(int inputs, float* sums, size_t stride, const void* weights, const void* x,
                             int rows, int outputs) {
  static auto* const kernel = real(ggml_gemv_q4_K_8x8_q8_K, __func__);
  static const bool is_wrong = is_planted("repacked-row");
  kernel(inputs, sums, stride, weights, x, rows, outputs);
  if (is_wrong) sums[outputs - 1] = 0;
}

// At 17 tokens alone, the activation is not computed, or the process aborts.
void ggml_compute_forward_glu(const void* parameters, Tensor* result) {
  const bool is_that_size = result->extents[2] == 17;
  if (is_that_size && is_planted("abort")) std::abort();
  if (is_that_size && is_planted("one-size")) return;
  real(ggml_compute_forward_glu, __func__)(parameters, result);
}
}
