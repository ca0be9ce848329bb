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
  static Floats from_integers(Words words) { return _mm256_cvtepi32_ps(__m256i(words)); }
  static Floats from_bf16(const uint8_t* bytes) {
    return Floats(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load<__m128i>(bytes)), 16));
  }

  // Looks up the two bytes of each weight as bf16, 32 weights at a time.
  class E2m1 {
   public:
    // low[b] and high[b] get the two nibbles of each lane's byte b.
    void unpack(Words codes, Floats (&low)[4], Floats (&high)[4]) const {
      // Interleaving takes eight bytes at a time, and this order brings each back to its own lane.
      const auto dealt = Words(
          _mm256_shuffle_epi8(__m256i(codes), twice(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15)));
      look_up(dealt, low);
      look_up(dealt >> 4, high);
    }

   private:
    template <typename... Bytes>
    static __m256i twice(Bytes... bytes) {
      return _mm256_setr_epi8(static_cast<char>(bytes)..., static_cast<char>(bytes)...);
    }

    static void look_up(Words codes, Floats (&weights)[4]) {
      const auto nibbles = __m256i(codes & 0x0F0F0F0F);
      const __m256i first = _mm256_shuffle_epi8(
          twice(0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0, 0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0), nibbles);
      const __m256i second = _mm256_shuffle_epi8(
          twice(0, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x80, 0xBF, 0xBF, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0),
          nibbles);
      const Words pairs[] = {Words(_mm256_unpacklo_epi8(first, second)),
                             Words(_mm256_unpackhi_epi8(first, second))};
#pragma GCC unroll 4
      for (int b = 0; b < 4; ++b)
        weights[b] = Floats(b % 2 == 0 ? pairs[b / 2] << 16 : pairs[b / 2] & 0xFFFF0000);
    }
  };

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
