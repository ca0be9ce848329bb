#define FMOE_SIMD_NAMESPACE avx512
#include "kernels/cpu/rows_simd.hpp"

namespace fmoe {
namespace {

struct Avx512 {
  static constexpr int64_t kLanes = 16;
  using Floats = __m512;
  using Words = uint32_t __attribute__((vector_size(64)));

  static float sum(Floats lanes) { return _mm512_reduce_add_ps(lanes); }
  static Floats halves(float low, float high) {
    return _mm512_mask_blend_ps(0xFF00, _mm512_set1_ps(low), _mm512_set1_ps(high));
  }
  static Words from_bytes(const uint8_t* bytes) {
    return __builtin_bit_cast(Words, _mm512_cvtepu8_epi32(load<__m128i>(bytes)));
  }
  static Floats from_bf16(const uint8_t* bytes) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load<__m256i>(bytes)), 16));
  }
  static Floats from_e2m1(Floats table, Words codes) {
    return _mm512_permutexvar_ps(__builtin_bit_cast(__m512i, codes), table);
  }

  static Floats e4m3_as_fp16(const uint8_t* bytes) {
    const __m256i signed_codes = _mm256_cvtepi8_epi16(load<__m128i>(bytes));
    return _mm512_cvtph_ps(_mm256_slli_epi16(signed_codes, 7) & _mm256_set1_epi16(~0x4000));
  }
};

}  // namespace

void multiply_rows_avx512(const RowJob& job) { Rows<Avx512>::multiply(job); }

[[gnu::target("avx512bf16")]] void multiply_bf16_rows_avx512_bf16(const RowJob& job) {
  for (int64_t row = job.first; row < job.end; ++row) {
    const uint8_t* weights = job.matrix.data + 2 * row * job.shape.depth;
    __m512 total = {};
    int64_t i = 0;
    for (; i + 32 <= job.shape.depth; i += 32) {
      read_ahead(weights + 2 * i);
      total = _mm512_dpbf16_ps(total, load<__m512bh>(weights + 2 * i), load<__m512bh>(job.input.halves + i));
    }
    job.sums[row] = plus_tail(Avx512::sum(total), job, row, i);
  }
}

[[gnu::target("avx512vnni")]] void multiply_q4_rows_avx512_vnni(const RowJob& job) {
  // Two blocks' scales lie at bytes 0 and 18.
  const __m256i spread_scales = _mm256_set_m128i(_mm_set1_epi16(0x0302), _mm_set1_epi16(0x0100));
  for (int64_t row = job.first; row < job.end; ++row) {
    const uint8_t* block = job.matrix.data + row * job.shape.depth / 32 * kQ4BlockBytes;
    __m512 total = {};
    int64_t i = 0;
    for (; i + 64 <= job.shape.depth; i += 64) {
      const uint8_t* next = block + kQ4BlockBytes;
      // Each block's bytes twice: for the low nibbles, and then for the high ones.
      const __m512i bytes = _mm512_mask_broadcast_i32x4(_mm512_broadcast_i32x4(load<__m128i>(block + 2)),
                                                        0xFF00, load<__m128i>(next + 2));
      const __m512i nibbles = _mm512_mask_srli_epi32(bytes, 0xF0F0, bytes, 4) & _mm512_set1_epi32(0x0F0F0F0F);
      const __m512i sums = _mm512_dpbusd_epi32(load<__m512i>(job.input.offsets + i / 4), nibbles,
                                               load<__m512i>(job.input.codes + i));
      const __m512 scales = _mm512_cvtph_ps(_mm256_shuffle_epi8(load<__m256i>(block), spread_scales));
      read_ahead(block);
      total += _mm512_cvtepi32_ps(sums) * (scales * load<__m512>(job.input.scales + i / 4));
      block = next + kQ4BlockBytes;
    }
    job.sums[row] = plus_tail(Avx512::sum(total), job, row, i);
  }
}

}  // namespace fmoe
