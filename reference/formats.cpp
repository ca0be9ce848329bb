#include "reference/formats.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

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

template <size_t Codes, typename Decode>
std::array<double, Codes> table_of(Decode decode) {
  std::array<double, Codes> table{};
  for (unsigned code = 0; code < Codes; ++code) table[code] = decode(code);
  return table;
}

struct Tables {
  std::array<double, 16> e2m1 = table_of<16>(decode_e2m1);
  std::array<double, 256> e8m0 = table_of<256>(decode_e8m0);
  std::array<double, 256> fn = table_of<256>([](unsigned code) { return decode_e4m3(code, false); });
  std::array<double, 256> fnuz = table_of<256>([](unsigned code) { return decode_e4m3(code, true); });
};

unsigned nibble(uint8_t byte, int64_t which) { return which == 0 ? byte % 16 : byte / 16; }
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
  const uint8_t* data = expert.data;
  const uint8_t* scales = expert.scales;
  const auto fill = [&](auto weight) {
    for (int64_t i = 0; i < shape.depth; ++i) values[i] = weight(i);
  };
  const auto fp4 = [&](int64_t i) { return tables.e2m1[nibble(data[(first + i) / 2], i % 2)]; };
  switch (shape.format) {
    case Format::bf16:
      return fill([&](int64_t i) { return decode_bf16(half_at(data, first + i)); });
    case Format::mxfp4:
      return fill([&](int64_t i) {
        return tables.e2m1[nibble(data[i / 2 * shape.rows + row], i % 2)] *
               tables.e8m0[scales[i / 32 * shape.rows + row]];
      });
    case Format::ds_fp4:
      return fill([&](int64_t i) { return fp4(i) * tables.e8m0[scales[(first + i) / 32]]; });
    case Format::nvfp4:
      return fill([&, global = decode_fp16(expert.row_terms[row])](int64_t i) {
        return fp4(i) * tables.fn[scales[(first + i) / 16]] * global;
      });
    case Format::q4_0:
      return fill([&, scale = 0.0](int64_t i) mutable {
        if (i % 32 == 0) scale = q4_block_scale(shape, expert, row, i / 32);
        return (nibble(data[(first + i) / 32 * kQ4BlockBytes + 2 + i % 16], i % 32 / 16) - 8.0) * scale;
      });
    case Format::fp8_block:
      return fill([&, &codes = shape.fnuz ? tables.fnuz : tables.fn](int64_t i) {
        return codes[data[first + i]] *
               decode_bf16(half_at(scales, row / 128 * (shape.depth / 128) + i / 128));
      });
  }
}

}  // namespace fmoe::reference
