#pragma once

// The row kernels, written once over a vector width. Each unit that includes this gets its own copy.

#include <immintrin.h>

#include "kernels/cpu/rows.hpp"

namespace fmoe {

inline namespace FMOE_SIMD_NAMESPACE {

template <typename T>
T load(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

inline float shifted_into_float(uint32_t bits, int shift) { return __builtin_bit_cast(float, bits << shift); }

// The processor's own prefetcher stops at each page, and one core has too few misses in flight without help.
inline void read_ahead(const uint8_t* address, int64_t bytes = 2048) {
  __builtin_prefetch(address + bytes, 0, 2);
}

template <typename Row>
void for_rows(const RowJob& job, Row sum_of_row) {
  for (int64_t row = job.first; row < job.end; ++row) job.sums[row] = sum_of_row(row);
}

inline float plus_tail(float sum, const RowJob& job, int64_t row, int64_t from) {
  return from < job.shape.depth ? sum + row_tail(job, row, from) : sum;
}

// The 32 nibbles of a Q4_0 block as bytes, in the order of their columns.
inline __m256i q4_nibbles(const uint8_t* block) {
  const auto bytes = load<__m128i>(block + 2);
  return _mm256_set_m128i(_mm_srli_epi16(bytes, 4), bytes) & _mm256_set1_epi8(15);
}

inline float sum_of_lanes(__m256 lanes) {
  __m128 sum = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
  sum += _mm_movehl_ps(sum, sum);
  return sum[0] + sum[1];
}

inline float q4_row(const RowJob& job, int64_t row) {
  const uint8_t* block = job.matrix.data + row * job.shape.depth / 32 * kQ4BlockBytes;
  __m256 total = {};
  for (int64_t i = 0; i < job.shape.depth; i += 32, block += kQ4BlockBytes) {
    const __m256i pairs = _mm256_maddubs_epi16(q4_nibbles(block), load<__m256i>(job.input.codes + i));
    const __m256i sums = _mm256_add_epi32(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)),
                                          load<__m256i>(job.input.offsets + i / 4));
    const __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16(load<int16_t>(block)));
    read_ahead(block);
    total += _mm256_cvtepi32_ps(sums) * (scale * load<__m256>(job.input.scales + i / 4));
  }
  return sum_of_lanes(total);
}

// V gives kLanes, the vector types Floats and Words, and the conversions.
template <typename V>
struct Rows {
  using Floats = typename V::Floats;
  static constexpr int64_t kLanes = V::kLanes;

  static float bf16_row(const RowJob& job, int64_t row) {
    const uint8_t* weights = job.matrix.data + 2 * row * job.shape.depth;
    const auto product = [&](int64_t i) {
      return V::from_bf16(weights + 2 * i) * load<Floats>(job.input.values + i);
    };
    Floats first = {};
    Floats second = {};
    int64_t i = 0;
    for (; i + 2 * kLanes <= job.shape.depth; i += 2 * kLanes) {
      read_ahead(weights + 2 * i);
      first += product(i);
      second += product(i + kLanes);
    }
    return plus_tail(V::sum(first + second), job, row, i);
  }

  // A scale covers BlockBytes bytes, which is at least half a vector's worth.
  template <int64_t BlockBytes>
  static float fp4_row(const RowJob& job, int64_t row, const float* scale_of) {
    const int64_t bytes = job.shape.depth / 2;
    const uint8_t* weights = job.matrix.data + row * bytes;
    const uint8_t* scales = job.matrix.scales + row * bytes / BlockBytes;
    const bool swapped = job.fault == KernelFault::simd_nibbles_swapped;
    const float* low = swapped ? job.input.odds : job.input.evens;
    const float* high = swapped ? job.input.evens : job.input.odds;
    const auto table = load<Floats>(e2m1_values());
    const auto product = [&](uint64_t i) {
      const auto codes = V::from_bytes(weights + i);
      const Floats sum = V::from_e2m1(table, codes) * load<Floats>(low + i) +
                         V::from_e2m1(table, codes >> 4) * load<Floats>(high + i);
      return kLanes > BlockBytes
                 ? sum * V::halves(scale_of[scales[i / BlockBytes]], scale_of[scales[i / BlockBytes + 1]])
                 : sum * scale_of[scales[i / BlockBytes]];
    };
    Floats first = {};
    Floats second = {};
    int64_t i = 0;
    for (; i + 2 * kLanes <= bytes; i += 2 * kLanes) {
      read_ahead(weights + i);
      first += product(i);
      second += product(i + kLanes);
    }
    read_ahead(scales, 256);
    if (i + kLanes <= bytes) {
      first += product(i);
      i += kLanes;
    }
    return plus_tail(V::sum(first + second), job, row, 2 * i);
  }

  static float fp8_row(const RowJob& job, int64_t row) {
    const uint8_t* weights = job.matrix.data + row * job.shape.depth;
    const uint8_t* scales = job.matrix.scales + row / 128 * (job.shape.depth / 128) * 2;
    const float exponent_bias = job.shape.fnuz ? 128 : 256;
    Floats total = {};
    for (int64_t first = 0; first < job.shape.depth; first += 128, scales += 2) {
      Floats sum = {};
      read_ahead(weights + first);
      read_ahead(weights + first + 64);
      for (int64_t i = first; i < first + 128; i += kLanes)
        sum += V::e4m3_as_fp16(weights + i) * load<Floats>(job.input.values + i);
      total += sum * (shifted_into_float(load<uint16_t>(scales), 16) * exponent_bias);
    }
    return V::sum(total);
  }

  // The weights are transposed, so each lane takes a row.
  static void mxfp4_rows(const RowJob& job) {
    const int64_t rows = job.shape.rows;
    const auto table = load<Floats>(e2m1_values());
    for (int64_t first = 0; first < job.shape.depth; first += 32) {
      for (int64_t row = job.first; row < job.end; row += kLanes) {
        Floats sum = {};
        Floats odd_sum = {};
        const uint8_t* line = job.matrix.data + first / 2 * rows + row;
        const uint8_t* scales = job.matrix.scales + first / 32 * rows + row;
        read_ahead(scales, 2 * rows);
#pragma GCC unroll 16
        for (int64_t i = first; i < first + 32; i += 2, line += rows) {
          const auto codes = V::from_bytes(line);
          read_ahead(line, 32 * rows);
          sum += V::from_e2m1(table, codes) * job.input.values[i];
          odd_sum += V::from_e2m1(table, codes >> 4) * job.input.values[i + 1];
        }
        sum = (sum + odd_sum) * __builtin_bit_cast(Floats, V::from_bytes(scales) << 23);
        if (first > 0) sum += load<Floats>(job.sums + row);
        __builtin_memcpy(job.sums + row, &sum, sizeof sum);
      }
    }
  }

  static void multiply(const RowJob& job) {
    const float* e8m0 = e8m0_values();
    const float* e4m3 = e4m3_values(false);
    switch (job.shape.format) {
      case Format::bf16:
        return for_rows(job, [&](int64_t row) { return bf16_row(job, row); });
      case Format::mxfp4:
        return mxfp4_rows(job);
      case Format::ds_fp4:
        return for_rows(job, [&](int64_t row) { return fp4_row<16>(job, row, e8m0); });
      case Format::q4_0:
        return for_rows(job, [&](int64_t row) { return q4_row(job, row); });
      case Format::nvfp4:
        return for_rows(job, [&](int64_t row) { return fp4_row<8>(job, row, e4m3); });
      case Format::fp8_block:
        return for_rows(job, [&](int64_t row) { return fp8_row(job, row); });
    }
  }
};

}  // namespace FMOE_SIMD_NAMESPACE
}  // namespace fmoe
