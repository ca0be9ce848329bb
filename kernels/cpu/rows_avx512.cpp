#define FMOE_SIMD_NAMESPACE avx512
#include "kernels/cpu/vectors_avx512.hpp"

namespace fmoe {

void multiply_rows_avx512(const RowJob& job) { Rows<Avx512>::multiply(job); }

}  // namespace fmoe
