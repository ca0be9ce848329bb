#define FMOE_SIMD_NAMESPACE avx2
#include "kernels/cpu/rows_simd.hpp"

namespace fmoe {
namespace {

struct Avx2 {
  static constexpr int64_t kLanes = 8;
  using Floats = __m256;
  using Words = uint32_t __attribute__((vector_size(32)));

  static float sum(Floats lanes) { return sum_of_lanes(lanes); }
  static Floats halves(float low, float high) { return _mm256_set_m128(_mm_set1_ps(high), _mm_set1_ps(low)); }
  static Words from_bytes(const uint8_t* bytes) {
    return __builtin_bit_cast(Words, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(bytes))));
  }
  static Floats from_bf16(const uint8_t* bytes) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load<__m128i>(bytes)), 16));
  }

  // The table holds only the magnitudes.
  static Floats from_e2m1(Floats table, Words codes) {
    return _mm256_xor_ps(_mm256_permutevar8x32_ps(table, __builtin_bit_cast(__m256i, codes)),
                         __builtin_bit_cast(Floats, codes >> 3 << 31));
  }

  static Floats e4m3_as_fp16(const uint8_t* bytes) {
    const __m128i signed_codes = _mm_cvtepi8_epi16(_mm_cvtsi64_si128(load<int64_t>(bytes)));
    return _mm256_cvtph_ps(_mm_slli_epi16(signed_codes, 7) & _mm_set1_epi16(~0x4000));
  }
};

}  // namespace

void multiply_rows_avx2(const RowJob& job) { Rows<Avx2>::multiply(job); }

}  // namespace fmoe
