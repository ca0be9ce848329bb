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
inline void fetch_into_l2(const uint8_t* address) { __builtin_prefetch(address, 0, 2); }

// Unpacking fills the instruction window, which then cannot hide even a hit in L2.
inline void read_ahead(const uint8_t* address) {
  fetch_into_l2(address + 4096);
  __builtin_prefetch(address + 512, 0, 3);
}

// Takes E4M3 codes in the high bytes. As fp16, each has 2^-8 of its value.
template <typename Halves>
Halves e4m3_as_fp16(Halves codes) {
  return codes >> 1 & ~0x407F;
}

using Halves8 = int16_t __attribute__((vector_size(16)));
using Halves16 = int16_t __attribute__((vector_size(32)));

template <typename Row>
void for_rows(const RowJob& job, Row sum_of_row) {
  for (int64_t row = job.first; row < job.end; ++row) job.sums[row] = sum_of_row(row);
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

  template <int kCount, typename Add>
  static void bf16_rows_together(const RowJob& job, int64_t first_row, int64_t row_step, Add add) {
    const int64_t depth = job.shape.depth;
    const int64_t whole = depth - depth % 32;
    Floats sums[kCount] = {};
    for (int64_t column = 0; column < whole; column += 32) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        const uint8_t* weights = job.matrix.data + 2 * ((first_row + i * row_step) * depth + column);
        read_ahead(weights);
        sums[i] = add(sums[i], weights, column);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      const int64_t row = first_row + i * row_step;
      job.sums[row] = plus_tail(V::sum(sums[i]), job, row, whole);
    }
  }

  // add(sum, weights, column) takes one cache line. A core reads several pages at once faster than one.
  template <typename Add>
  static void bf16_rows(const RowJob& job, Add add) {
    constexpr int kStreams = 4;
    const int64_t part = (job.end - job.first) / kStreams;
    for (int64_t row = job.first; row < job.first + part; ++row)
      bf16_rows_together<kStreams>(job, row, part, add);
    for (int64_t row = job.first + kStreams * part; row < job.end; ++row)
      bf16_rows_together<1>(job, row, 0, add);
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

  // product(element, column) gives the lanes' sums for kPackedStep weights from that element of the matrix
  // on.
  template <typename Product>
  static void packed_rows(const RowJob& job, float factor, Product product) {
    const uint64_t depth = job.shape.depth;
    const uint64_t whole = depth - depth % kPackedStep;
    const uint64_t elements = job.shape.rows * depth;
    const auto in_row = V::lane_numbers() < static_cast<uint32_t>((depth - whole) / 8);
    for_rows(job, [&](int64_t row) {
      const uint64_t start = row * depth;
      Floats total = {};
      for (uint64_t i = 0; i < whole; i += kPackedStep) total += product(start + i, i);
      // A ragged end is read together with the next row's start, where there is one.
      if (whole < depth) {
        if (start + whole + kPackedStep > elements) return plus_tail(V::sum(total) * factor, job, row, whole);
        total += in_row ? product(start + whole, whole) : Floats{};
      }
      return V::sum(total) * factor;
    });
  }

  // dot(bytes, column) leaves out the scales.
  template <typename Dot>
  static void fp4_rows(const RowJob& job, Dot dot) {
    const uint8_t* data = job.matrix.data;
    const uint8_t* scales = job.matrix.scales;
    const auto with_scales = [&](uint64_t block, float factor, auto decode) {
      packed_rows(job, factor, [&](uint64_t element, uint64_t column) {
        read_ahead(data + element / 2);
        fetch_into_l2(scales + element / block + 512);
        return dot(data + element / 2, column) * decode(scales + element / block);
      });
    };
    if (job.shape.format == RowFormat::ds_fp4) {
      with_scales(32, 1, [](const uint8_t* codes) { return V::e8m0_for_four_lanes(codes); });
    } else {
      with_scales(16, 256, [](const uint8_t* codes) { return V::e4m3_as_fp16_for_two_lanes(codes); });
    }
  }

  static void fp4_rows(const RowJob& job) {
    const auto table = load<Floats>(e2m1_values());
    const int64_t swap = nibble_swap(job) * (kChunk / 8);
    fp4_rows(job, [&](const uint8_t* bytes, uint64_t column) {
      const float* inputs = job.input.by_nibble + column - column % kChunk + column % kChunk / 8;
      const auto codes = load<Words>(bytes);
      Floats low = {};
      Floats high = {};
#pragma GCC unroll 4
      for (int byte = 0; byte < 4; ++byte, inputs += kChunk / 4) {
        low += V::from_e2m1(table, codes >> 8 * byte) * load<Floats>(inputs + swap);
        high += V::from_e2m1(table, codes >> (8 * byte + 4)) * load<Floats>(inputs + kChunk / 8 - swap);
      }
      return low + high;
    });
  }

  // add(sums, unsigned bytes, signed bytes) adds four products to each lane.
  template <typename Add>
  static void q4_rows(const RowJob& job, Add add) {
    const uint8_t* data = job.matrix.data;
    const RowInput input = job.input;
    packed_rows(job, 1, [&](uint64_t element, uint64_t column) {
      const uint8_t* blocks = data + element / 32 * kQ4BlockBytes;
      const int8_t* codes = input.codes + column - column % kChunk / 2;
      read_ahead(blocks);
      if constexpr (kPackedStep / 32 * kQ4BlockBytes > 64) read_ahead(blocks + 64);
      const Words nibbles = V::q4_nibbles(blocks);
      Words sums = add(load<Words>(input.offsets + column / 8), nibbles & 0x0F0F0F0F, load<Words>(codes));
      sums = add(sums, nibbles >> 4 & 0x0F0F0F0F, load<Words>(codes + kChunk / 2));
      return V::from_integers(sums) * (V::q4_scales(blocks) * load<Floats>(input.scales + column / 8));
    });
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
        sum += V::from_e4m3_as_fp16(weights + i) * load<Floats>(job.input.values + i);
      total += sum * (shifted_into_float(load<uint16_t>(scales), 16) * exponent_bias);
    }
    return V::sum(total);
  }

  // The weights are transposed, so each lane takes a row.
  static void mxfp4_rows(const RowJob& job) {
    const int64_t rows = job.shape.rows;
    const auto table = load<Floats>(e2m1_values());
    const TransposedWalk walk(job, job.end);
    for (int64_t first = 0; first < job.shape.depth; first += 32) {
      for (int64_t row = job.first; row < job.end; row += kLanes) {
        // The vectors of one cache line share its prefetches out.
        const int64_t in_line = (row - job.first) % 64;
        const uint8_t* ahead = walk.ahead_of(row - in_line, first) + in_line / 4 * rows;
        for (int64_t i = 0; i < kLanes / 4; ++i) fetch_into_l2(ahead + i * rows);
        Floats sum = {};
        Floats odd_sum = {};
        const uint8_t* line = job.matrix.data + first / 2 * rows + row;
        const uint8_t* scales = job.matrix.scales + first / 32 * rows + row;
        fetch_into_l2(scales + 2 * rows);
#pragma GCC unroll 16
        for (int64_t i = first; i < first + 32; i += 2, line += rows) {
          const auto codes = V::from_bytes(line);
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
        return for_rows(job, [&](int64_t row) { return fp8_row(job, row); });
    }
  }
};

}  // namespace FMOE_SIMD_NAMESPACE
}  // namespace fmoe
