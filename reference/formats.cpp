#include "reference/formats.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/wide_loops.hpp"
#include "reference/bf16.hpp"

namespace fmoe::reference {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Sign, exponent and mantissa, with subnormals. The caller deals with the special codes.
double decode_minifloat(unsigned code, int exponent_bits, int mantissa_bits, int bias) {
  const int mantissa = static_cast<int>(code % (1U << mantissa_bits));
  const int exponent = static_cast<int>((code >> mantissa_bits) % (1U << exponent_bits));
  const double magnitude = exponent == 0
                               ? std::ldexp(mantissa, 1 - bias - mantissa_bits)
                               : std::ldexp(mantissa + (1 << mantissa_bits), exponent - bias - mantissa_bits);
  return code >> (exponent_bits + mantissa_bits) != 0 ? -magnitude : magnitude;
}

double round_to_minifloat(double value, int mantissa_bits, int least_exponent) {
  if (value == 0) return value;
  const double step = std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - mantissa_bits);
  return std::nearbyint(value / step) * step;
}

template <typename Decode>
auto table_of(Decode decode) {
  std::array<decltype(decode(0U)), 256> table{};
  for (unsigned code = 0; code < table.size(); ++code) table[code] = decode(code);
  return table;
}

int low_nibble(unsigned byte) { return static_cast<int>(byte % 16); }
int high_nibble(unsigned byte) { return static_cast<int>(byte / 16); }

struct Tables {
  std::array<std::array<double, 2>, 256> e2m1_pairs = table_of([](unsigned byte) {
    return std::array{decode_e2m1(low_nibble(byte)), decode_e2m1(high_nibble(byte))};
  });
  std::array<double, 256> e8m0 = table_of(decode_e8m0);
  std::array<double, 256> fn = table_of([](unsigned code) { return decode_e4m3(code, false); });
  std::array<double, 256> fnuz = table_of([](unsigned code) { return decode_e4m3(code, true); });
};

FMOE_WIDE_LOOPS void widen(const uint16_t* bf16, double* values, int64_t size) {
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) values[i] = decode_bf16(bf16[i]);
}

uint16_t half_at(const uint8_t* bytes, int64_t index) {
  return bytes[2 * index] + 256 * bytes[2 * index + 1];
}

}  // namespace

double decode_e2m1(unsigned code) { return decode_minifloat(code, 2, 1, 1); }

double decode_e8m0(unsigned code) {
  return code == 255 ? kNotANumber : std::ldexp(1.0, static_cast<int>(code) - 127);
}

double decode_e4m3(unsigned code, bool fnuz) {
  if (fnuz ? code == 0x80 : code % 0x80 == 0x7F) return kNotANumber;
  return decode_minifloat(code, 4, 3, fnuz ? 8 : 7);
}

double decode_fp16(unsigned bits) {
  const double value = decode_minifloat(bits, 5, 10, 15);
  if (std::abs(value) < 65536) return value;
  return std::abs(value) == 65536 ? value * kInfinity : kNotANumber;
}

double round_to_e4m3(double value) { return round_to_minifloat(std::clamp(value, -448.0, 448.0), 3, -6); }

double round_to_fp16(double value) {
  const double rounded = round_to_minifloat(value, 10, -14);
  return std::abs(rounded) > 65504 ? rounded * kInfinity : rounded;
}

double q4_block_scale(const MatrixShape& shape, const Matrix& expert, int64_t row, int64_t block) {
  return decode_fp16(half_at(expert.data + (row * shape.depth / 32 + block) * kQ4BlockBytes, 0));
}

void decode_row(const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values) {
  static const Tables tables;
  const int64_t first = row * shape.depth;
  const uint8_t* scales = expert.scales;
  // Calls `decode` with the first column of each run of weights that share a scale.
  const auto for_groups = [&](int64_t size, auto decode) {
    for (int64_t i = 0; i < shape.depth; i += size) decode(i, values.subspan(i, size));
  };
  const auto fp4 = [&](std::span<double> group, const uint8_t* bytes, int64_t stride, double scale) {
    for (size_t i = 0; i < group.size(); i += 2, bytes += stride) {
      const auto [low, high] = tables.e2m1_pairs[*bytes];
      group[i] = low * scale;
      group[i + 1] = high * scale;
    }
  };
  switch (shape.format) {
    case Format::bf16:
      return widen(reinterpret_cast<const uint16_t*>(expert.data) + first, values.data(), shape.depth);
    case Format::mxfp4:
      return for_groups(32, [&](int64_t i, std::span<double> group) {
        fp4(group, expert.data + i / 2 * shape.rows + row, shape.rows,
            tables.e8m0[scales[i / 32 * shape.rows + row]]);
      });
    case Format::ds_fp4:
      return for_groups(32, [&](int64_t i, std::span<double> group) {
        fp4(group, expert.data + (first + i) / 2, 1, tables.e8m0[scales[(first + i) / 32]]);
      });
    case Format::nvfp4:
      return for_groups(
          16, [&, global = decode_fp16(expert.row_terms[row])](int64_t i, std::span<double> group) {
            fp4(group, expert.data + (first + i) / 2, 1, tables.fn[scales[(first + i) / 16]] * global);
          });
    case Format::q4_0:
      return for_groups(32, [&](int64_t i, std::span<double> group) {
        const double scale = q4_block_scale(shape, expert, row, i / 32);
        const uint8_t* bytes = expert.data + (first + i) / 32 * kQ4BlockBytes + 2;
        for (int j = 0; j < 16; ++j) {
          group[j] = (low_nibble(bytes[j]) - 8) * scale;
          group[j + 16] = (high_nibble(bytes[j]) - 8) * scale;
        }
      });
    case Format::fp8_block:
      return for_groups(
          128, [&, &codes = shape.fnuz ? tables.fnuz : tables.fn](int64_t i, std::span<double> group) {
            const double scale = decode_bf16(half_at(scales, row / 128 * (shape.depth / 128) + i / 128));
            const uint8_t* bytes = expert.data + first + i;
#pragma omp simd
            for (int j = 0; j < 128; ++j) group[j] = codes[bytes[j]] * scale;
          });
  }
}

}  // namespace fmoe::reference
