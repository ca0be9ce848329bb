#define FMOE_SIMD_NAMESPACE avx2
#include "kernels/cpu/rows_simd.hpp"

namespace fmoe {
namespace {

struct Avx2 {
  static constexpr int64_t kLanes = 8;
  using Floats = __m256;
  using Words = uint32_t __attribute__((vector_size(32)));

  static Words lane_numbers() { return Words{0, 1, 2, 3, 4, 5, 6, 7}; }
  static float sum(Floats lanes) {
    __m128 sum = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
    sum += _mm_movehl_ps(sum, sum);
    return sum[0] + sum[1];
  }
  static Words from_bytes(const uint8_t* bytes) {
    return Words(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(bytes))));
  }
  static Floats from_integers(Words words) { return _mm256_cvtepi32_ps(__m256i(words)); }
  static Floats from_bf16(const uint8_t* bytes) {
    return Floats(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load<__m128i>(bytes)), 16));
  }

  // The table holds only the magnitudes.
  static Floats from_e2m1(Floats table, Words codes) {
    return _mm256_xor_ps(_mm256_permutevar8x32_ps(table, __m256i(codes)), Floats(codes >> 3 << 31));
  }

  static Floats from_e4m3_as_fp16(const uint8_t* bytes) {
    const __m128i signed_codes = _mm_cvtepi8_epi16(_mm_cvtsi64_si128(load<int64_t>(bytes)));
    return _mm256_cvtph_ps(_mm_slli_epi16(signed_codes, 7) & _mm_set1_epi16(~0x4000));
  }

  static Floats e4m3_as_fp16_for_two_lanes(const uint8_t* bytes) {
    const __m128i each_four_times = _mm_setr_epi32(0, 0x01010101, 0x02020202, 0x03030303);
    const __m128i codes = _mm_shuffle_epi8(_mm_cvtsi32_si128(load<int32_t>(bytes)), each_four_times);
    return _mm256_cvtph_ps(__m128i(e4m3_as_fp16(Halves8(codes))));
  }

  static Floats e8m0_for_four_lanes(const uint8_t* bytes) {
    const Words codes = (Words{} + load<uint16_t>(bytes)) >> lane_numbers() / 4 * 8;
    return Floats((codes & 0xFF) << 23);
  }

  static Words q4_nibbles(const uint8_t* blocks) {
    return Words(_mm256_set_m128i(load<__m128i>(blocks + kQ4BlockBytes + 2), load<__m128i>(blocks + 2)));
  }

  static Floats q4_scales(const uint8_t* blocks) {
    return _mm256_cvtph_ps(_mm_blend_epi32(_mm_set1_epi16(load<int16_t>(blocks)),
                                           _mm_set1_epi16(load<int16_t>(blocks + kQ4BlockBytes)), 0b1100));
  }

  static Words dot_bytes(Words a, Words b) {
    return Words(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(a), __m256i(b)), _mm256_set1_epi16(1)));
  }
};

}  // namespace

void multiply_rows_avx2(const RowJob& job) { Rows<Avx2>::multiply(job); }

}  // namespace fmoe
