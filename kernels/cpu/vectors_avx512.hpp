#pragma once

#include "kernels/cpu/rows_simd.hpp"

namespace fmoe {
inline namespace FMOE_SIMD_NAMESPACE {

struct Avx512 {
  static constexpr int64_t kLanes = 16;
  using Floats = __m512;
  using Words = uint32_t __attribute__((vector_size(64)));

  static Words lane_numbers() { return Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
  static float sum(Floats lanes) { return _mm512_reduce_add_ps(lanes); }
  static Floats from_integers(Words words) { return _mm512_cvtepi32_ps(__m512i(words)); }
  static Floats from_bf16(const uint8_t* bytes) {
    return Floats(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load<__m256i>(bytes)), 16));
  }

  // One shift serves two look-ups: of a lane's low half in fp32, and of its high half in bf16.
  class E2m1 {
   public:
    // low[b] and high[b] get the two nibbles of each lane's byte b.
    void unpack(Words codes, Floats (&low)[4], Floats (&high)[4]) const {
      look_up(codes, low[0], low[2]);
      look_up(codes >> 4, high[0], high[2]);
      look_up(codes >> 8, low[1], low[3]);
      look_up(codes >> 12, high[1], high[3]);
    }

   private:
    void look_up(Words codes, Floats& of_low_half, Floats& of_high_half) const {
      of_low_half = _mm512_permutexvar_ps(__m512i(codes), m_floats);
      of_high_half = Floats(_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, __m512i(codes), m_halves));
    }

    Floats m_floats = load<Floats>(e2m1_values());
    // The table stands twice, so the fifth bit of an index does not matter.
    __m512i m_halves = _mm512_broadcast_i64x4(_mm512_cvtepi32_epi16(__m512i(Words(m_floats) >> 16)));
  };

  static Floats from_e4m3_as_fp16(const uint8_t* bytes) {
    const __m256i signed_codes = _mm256_cvtepi8_epi16(load<__m128i>(bytes));
    return _mm512_cvtph_ps(_mm256_slli_epi16(signed_codes, 7) & _mm256_set1_epi16(~0x4000));
  }

  static Floats e4m3_as_fp16_for_two_lanes(const uint8_t* bytes) {
    const __m256i each_four_times = _mm256_setr_epi32(0, 0x01010101, 0x02020202, 0x03030303, 0x04040404,
                                                      0x05050505, 0x06060606, 0x07070707);
    const __m256i codes = _mm256_shuffle_epi8(_mm256_set1_epi64x(load<int64_t>(bytes)), each_four_times);
    return _mm512_cvtph_ps(__m256i(e4m3_as_fp16(Halves16(codes))));
  }

  static Floats e8m0_for_four_lanes(const uint8_t* bytes) {
    const Words codes = (Words{} + load<uint32_t>(bytes)) >> lane_numbers() / 4 * 8;
    return Floats((codes & 0xFF) << 23);
  }

  // Each block's 16 bytes start on a word of one of the two loads.
  static Words q4_nibbles(const uint8_t* blocks) {
    const Words places = {0, 1, 2, 3, 19, 20, 21, 22, 9, 10, 11, 12, 28, 29, 30, 31};
    return Words(
        _mm512_permutex2var_epi32(load<__m512i>(blocks + 2), __m512i(places), load<__m512i>(blocks + 8)));
  }

  static Floats q4_scales(const uint8_t* blocks) {
    const Halves16 places = {0, 0, 0, 0, 9, 9, 9, 9, 18, 18, 18, 18, 27, 27, 27, 27};
    return _mm512_cvtph_ps(_mm512_castsi512_si256(
        _mm512_permutexvar_epi16(_mm512_zextsi256_si512(__m256i(places)), load<__m512i>(blocks))));
  }

  static Words dot_bytes(Words a, Words b) {
    return Words(_mm512_madd_epi16(_mm512_maddubs_epi16(__m512i(a), __m512i(b)), _mm512_set1_epi16(1)));
  }
};

}  // namespace FMOE_SIMD_NAMESPACE
}  // namespace fmoe
