#pragma once

// The row kernels, written once over a vector width. Each unit that includes this gets its own copy.

#include <immintrin.h>

#include "kernels/cpu/rows.hpp"

// For a step that is called once for each stream, which the compiler would otherwise leave as a call.
#define FMOE_INLINED __attribute__((always_inline))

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
FMOE_INLINED inline void fetch_into_l2(const uint8_t* address) { __builtin_prefetch(address, 0, 2); }

// Unpacking fills the instruction window, which then cannot hide even a hit in L2.
FMOE_INLINED inline void read_ahead(const uint8_t* address) {
  fetch_into_l2(address + 2048);
  __builtin_prefetch(address + 512, 0, 3);
}

// Takes E4M3 codes in the high bytes. As fp16, each has 2^-8 of its value.
template <typename Halves>
Halves e4m3_as_fp16(Halves codes) {
  return codes >> 1 & ~0x407F;
}

using Halves8 = int16_t __attribute__((vector_size(16)));
using Halves16 = int16_t __attribute__((vector_size(32)));

constexpr int kStreams = 4;

// A core reads several pages at once faster than one, so a job's rows are split into runs that advance
// together. multiply(first row, step) takes one row of each. A row that is left over is taken by them all.
template <typename Multiply>
void in_streams(const RowJob& job, Multiply multiply) {
  const int64_t run = (job.end - job.first) / kStreams;
  const int64_t left_over = (job.end - job.first) % kStreams;
  for (int64_t i = 0; i < run + left_over; ++i)
    multiply(job.first + i + (i < run ? 0 : (kStreams - 1) * run), i < run ? run : 0);
}

inline int64_t nibble_swap(const RowJob& job) {
  return job.fault == KernelFault::simd_nibbles_swapped ? 1 : 0;
}

inline float plus_tail(float sum, const RowJob& job, int64_t row, int64_t from) {
  return from < job.shape.depth ? sum + row_tail(job, row, from) : sum;
}

// Transposed weights are read 16 lines at a time, from a job's first row to its last.
class TransposedWalk {
 public:
  TransposedWalk(const RowJob& job, int64_t end)
      : m_data(job.matrix.data), m_rows(job.shape.rows), m_end(end), m_width(end - job.first) {}

  // Where the first of the 16 lines will be read a little later.
  const uint8_t* ahead_of(int64_t row, int64_t column) const {
    for (row += 512; row >= m_end; row -= m_width) column += 32;
    return m_data + column / 2 * m_rows + row;
  }

 private:
  const uint8_t* m_data;
  int64_t m_rows;
  int64_t m_end;
  int64_t m_width;
};

// V gives kLanes, the vector types Floats and Words, and the conversions.
template <typename V>
struct Rows {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static constexpr int64_t kLanes = V::kLanes;
  static constexpr int64_t kPackedStep = 8 * kLanes;

  // add(sum, weights, column) takes one cache line.
  template <typename Add>
  static void bf16_rows(const RowJob& job, Add add) {
    const int64_t depth = job.shape.depth;
    const int64_t whole = depth - depth % 32;
    in_streams(job, [&](int64_t first_row, int64_t row_step) {
      Floats sums[kStreams] = {};
      for (int64_t column = 0; column < whole; column += 32) {
#pragma GCC unroll 4
        for (int i = 0; i < kStreams; ++i) {
          const uint8_t* weights = job.matrix.data + 2 * ((first_row + i * row_step) * depth + column);
          read_ahead(weights);
          sums[i] = add(sums[i], weights, column);
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < kStreams; ++i) {
        const int64_t row = first_row + i * row_step;
        job.sums[row] = plus_tail(V::sum(sums[i]), job, row, whole);
      }
    });
  }

  static void bf16_rows(const RowJob& job) {
    bf16_rows(job, [&](Floats sum, const uint8_t* weights, int64_t column) {
      Floats line = {};
#pragma GCC unroll 4
      for (int64_t i = 0; i < 32; i += kLanes)
        line += V::from_bf16(weights + 2 * i) * load<Floats>(job.input.values + column + i);
      return sum + line;
    });
  }

  // product(unit, column) gives the lanes' sums for kPackedStep weights, from that unit of the matrix on. A
  // unit is the kUnit weights that share a scale.
  template <int kUnit, typename Product>
  static void packed_rows(const RowJob& job, float factor, Product product) {
    const uint64_t depth = job.shape.depth;
    const uint64_t whole = depth - depth % kPackedStep;
    const uint64_t pitch = depth / kUnit;
    const auto in_row = V::lane_numbers() < static_cast<uint32_t>((depth - whole) / 8);
    in_streams(job, [&](int64_t first_row, int64_t row_step) {
      Floats sums[kStreams] = {};
      for (uint64_t column = 0, unit = first_row * pitch; column < whole;
           column += kPackedStep, unit += kPackedStep / kUnit) {
#pragma GCC unroll 4
        for (int i = 0; i < kStreams; ++i) sums[i] += product(unit + i * row_step * pitch, column);
      }
#pragma GCC unroll 4
      for (int i = 0; i < kStreams; ++i) {
        const int64_t row = first_row + i * row_step;
        // A ragged end is read together with the next row's start, where there is one.
        const bool reads_on = whole < depth && row * depth + whole + kPackedStep <= job.shape.rows * depth;
        if (reads_on) sums[i] += in_row ? product(row * pitch + whole / kUnit, whole) : Floats{};
        job.sums[row] = plus_tail(V::sum(sums[i]) * factor, job, row, reads_on ? depth : whole);
      }
    });
  }

  // dot(bytes, column) leaves out the scales.
  template <int kBlock, typename Dot, typename Decode>
  static void scaled_fp4_rows(const RowJob& job, float factor, Dot dot, Decode decode) {
    const uint8_t* data = job.matrix.data;
    const uint8_t* scales = job.matrix.scales;
    packed_rows<kBlock>(job, factor, [=](uint64_t block, uint64_t column) FMOE_INLINED {
      read_ahead(data + block * (kBlock / 2));
      __builtin_prefetch(scales + block + 256, 0, 3);
      return dot(data + block * (kBlock / 2), column) * decode(scales + block);
    });
  }

  template <typename Dot>
  static void fp4_rows(const RowJob& job, Dot dot) {
    if (job.shape.format == RowFormat::ds_fp4) {
      scaled_fp4_rows<32>(job, 1, dot, [](const uint8_t* codes) { return V::e8m0_for_four_lanes(codes); });
    } else {
      scaled_fp4_rows<16>(job, 256, dot,
                          [](const uint8_t* codes) { return V::e4m3_as_fp16_for_two_lanes(codes); });
    }
  }

  static void fp4_rows(const RowJob& job) {
    const typename V::E2m1 e2m1;
    const float* for_low = job.input.by_nibble + nibble_swap(job) * (kChunk / 8);
    const float* for_high = job.input.by_nibble + (1 - nibble_swap(job)) * (kChunk / 8);
    fp4_rows(job, [=](const uint8_t* bytes, uint64_t column) FMOE_INLINED {
      const uint64_t first = column - column % kChunk + column % kChunk / 8;
      Floats low[4];
      Floats high[4];
      e2m1.unpack(load<Words>(bytes), low, high);
      Floats sum = low[0] * load<Floats>(for_low + first);
#pragma GCC unroll 4
      for (int byte = 1; byte < 4; ++byte)
        sum += low[byte] * load<Floats>(for_low + first + byte * kChunk / 4);
#pragma GCC unroll 4
      for (int byte = 0; byte < 4; ++byte)
        sum += high[byte] * load<Floats>(for_high + first + byte * kChunk / 4);
      return sum;
    });
  }

  // add(sums, unsigned bytes, signed bytes) adds four products to each lane.
  template <typename Add>
  static void q4_rows(const RowJob& job, Add add) {
    const uint8_t* data = job.matrix.data;
    const RowInput input = job.input;
    packed_rows<32>(job, 1, [=](uint64_t block, uint64_t column) FMOE_INLINED {
      const uint8_t* blocks = data + block * kQ4BlockBytes;
      const int8_t* codes = input.codes + column - column % kChunk / 2;
      read_ahead(blocks);
      if constexpr (kPackedStep / 32 * kQ4BlockBytes > 64) read_ahead(blocks + 64);
      const Words nibbles = V::q4_nibbles(blocks);
      Words sums = add(load<Words>(input.offsets + column / 8), nibbles & 0x0F0F0F0F, load<Words>(codes));
      sums = add(sums, nibbles >> 4 & 0x0F0F0F0F, load<Words>(codes + kChunk / 2));
      return V::from_integers(sums) * (V::q4_scales(blocks) * load<Floats>(input.scales + column / 8));
    });
  }

  static void fp8_rows(const RowJob& job) {
    const int64_t depth = job.shape.depth;
    const float exponent_bias = job.shape.fnuz ? 128 : 256;
    in_streams(job, [&](int64_t first_row, int64_t row_step) {
      Floats totals[kStreams] = {};
      for (int64_t first = 0; first < depth; first += 128) {
#pragma GCC unroll 4
        for (int i = 0; i < kStreams; ++i) {
          const uint64_t row = first_row + i * row_step;
          const uint8_t* weights = job.matrix.data + row * depth + first;
          const uint8_t* scale = job.matrix.scales + (row / 128 * depth + first) / 64;
          read_ahead(weights);
          read_ahead(weights + 64);
          Floats sum = {};
#pragma GCC unroll 8
          for (int64_t j = 0; j < 128; j += kLanes)
            sum += V::from_e4m3_as_fp16(weights + j) * load<Floats>(job.input.values + first + j);
          totals[i] += sum * (shifted_into_float(load<uint16_t>(scale), 16) * exponent_bias);
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < kStreams; ++i) job.sums[first_row + i * row_step] = V::sum(totals[i]);
    });
  }

  // One scale block of kStrip rows. Vector b of the sums has every fourth row, from row b on.
  static void add_mxfp4_block(const RowJob& job, const typename V::E2m1& e2m1, int64_t row, int64_t first,
                              const uint8_t* ahead) {
    const int64_t rows = job.shape.rows;
    const uint8_t* line = job.matrix.data + first / 2 * rows + row;
    const uint8_t* scales = job.matrix.scales + first / 32 * rows + row;
    const float* inputs = job.input.values + first;
    fetch_into_l2(scales + rows);
    __builtin_prefetch(scales + 128, 0, 3);
    Floats sums[4] = {};
#pragma GCC unroll 1
    for (int i = 0; i < 32; i += 2, line += rows, ahead += rows) {
      fetch_into_l2(ahead);
      __builtin_prefetch(line + 128, 0, 3);
      Floats low[4];
      Floats high[4];
      e2m1.unpack(load<Words>(line), low, high);
#pragma GCC unroll 4
      for (int b = 0; b < 4; ++b) sums[b] = sums[b] + low[b] * inputs[i] + high[b] * inputs[i + 1];
    }
    const auto codes = load<Words>(scales);
#pragma GCC unroll 4
    for (int b = 0; b < 4; ++b) {
      float* totals = job.sums + row + b * kLanes;
      Floats total = sums[b] * Floats((codes >> 8 * b & 0xFF) << 23);
      if (first > 0) total += load<Floats>(totals);
      __builtin_memcpy(totals, &total, sizeof total);
    }
  }

  // The weights are transposed, so each lane takes four rows.
  static void mxfp4_rows(const RowJob& job) {
    constexpr int64_t kStrip = 4 * kLanes;
    const typename V::E2m1 e2m1;
    RowJob rest = job;
    rest.first = job.end - (job.end - job.first) % kStrip;
    const TransposedWalk walk(job, rest.first);
    for (int64_t first = 0; first < job.shape.depth; first += 32) {
      for (int64_t row = job.first; row < rest.first; row += kStrip)
        add_mxfp4_block(job, e2m1, row, first, walk.ahead_of(row, first));
    }
    for (int64_t row = job.first; row < rest.first; row += kStrip) {
      float mixed[kStrip];
      __builtin_memcpy(mixed, job.sums + row, sizeof mixed);
      for (int64_t i = 0; i < kStrip; ++i) job.sums[row + i] = mixed[i % 4 * kLanes + i / 4];
    }
    // Rows come in 32s, which is one strip with AVX2.
    if (rest.first < rest.end) multiply_rows_avx2(rest);
  }

  static void multiply(const RowJob& job) {
    switch (job.shape.format) {
      case RowFormat::bf16:
        return bf16_rows(job);
      case RowFormat::mxfp4:
        return mxfp4_rows(job);
      case RowFormat::ds_fp4:
      case RowFormat::nvfp4:
        return fp4_rows(job);
      case RowFormat::q4_0:
        return q4_rows(job, [](Words sums, Words a, Words b) { return sums + V::dot_bytes(a, b); });
      case RowFormat::fp8_block:
        return fp8_rows(job);
    }
  }
};

}  // namespace FMOE_SIMD_NAMESPACE
}  // namespace fmoe
