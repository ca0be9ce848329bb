#define FMOE_SIMD_NAMESPACE avx512_vnni
#include "kernels/cpu/vectors_avx512.hpp"

namespace fmoe {

void multiply_rows_avx512_vnni(const RowJob& job) {
  using Words = Avx512::Words;
  if (job.shape.format != RowFormat::q4_0) return multiply_rows_avx512(job);
  Rows<Avx512>::q4_rows(job, [](Words sums, Words a, Words b) {
    return Words(_mm512_dpbusd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
  });
}

}  // namespace fmoe
