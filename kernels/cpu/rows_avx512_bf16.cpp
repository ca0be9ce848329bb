#define FMOE_SIMD_NAMESPACE avx512_bf16
#include "kernels/cpu/vectors_avx512.hpp"

namespace fmoe {

void multiply_rows_avx512_bf16(const RowJob& job) {
  if (job.shape.format != RowFormat::bf16) return multiply_rows_avx512(job);
  Rows<Avx512>::bf16_rows(job, [&](Avx512::Floats sum, const uint8_t* weights, int64_t column) {
    return _mm512_dpbf16_ps(sum, load<__m512bh>(weights), load<__m512bh>(job.input.halves + column));
  });
}

}  // namespace fmoe
