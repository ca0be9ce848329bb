#include "kernels/cpu/isa.hpp"

namespace fmoe {

std::optional<RowPath> row_path(Isa isa, [[maybe_unused]] Format format) {
  if (isa == Isa::scalar) return RowPath{multiply_rows_scalar};
#ifdef __x86_64__
  // Every processor with AVX2 has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return std::nullopt;
  if (isa == Isa::avx2) return RowPath{multiply_rows_avx2};
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    if (format == Format::bf16 && __builtin_cpu_supports("avx512bf16"))
      return RowPath{multiply_rows_avx512_bf16, "BF16"};
    if (format == Format::q4_0 && __builtin_cpu_supports("avx512vnni"))
      return RowPath{multiply_rows_avx512_vnni, "VNNI"};
    return RowPath{multiply_rows_avx512};
  }
#endif
  return std::nullopt;
}

}  // namespace fmoe
