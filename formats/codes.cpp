#include "formats/codes.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace fmoe {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Sign, exponent and mantissa, with subnormals. The caller deals with the special codes.
double decode_minifloat(unsigned code, int exponent_bits, int mantissa_bits, int bias) {
  const int mantissa = static_cast<int>(code % (1U << mantissa_bits));
  const int exponent = static_cast<int>((code >> mantissa_bits) % (1U << exponent_bits));
  const auto unit =
      std::bit_cast<double>(uint64_t(1023 + std::max(exponent, 1) - bias - mantissa_bits) << 52);
  const double magnitude = (exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits)) * unit;
  return code >> (exponent_bits + mantissa_bits) != 0 ? -magnitude : magnitude;
}

template <typename Decode>
std::array<double, 256> table_of(Decode decode) {
  std::array<double, 256> table{};
  for (unsigned code = 0; code < table.size(); ++code) table[code] = decode(code);
  return table;
}

struct CodeTables {
  std::array<double, 256> e2m1 = table_of([](unsigned code) { return decode_e2m1(code % 16); });
  std::array<double, 256> unsigned_integers = table_of([](unsigned code) { return code; });
  std::array<double, 256> int8 = table_of([](unsigned code) { return static_cast<int8_t>(code); });
  std::array<double, 256> e8m0 = table_of(decode_e8m0);
  std::array<double, 256> fn = table_of([](unsigned code) { return decode_e4m3(code, false); });
  std::array<double, 256> fnuz = table_of([](unsigned code) { return decode_e4m3(code, true); });
};

template <typename T>
T load_element(const uint8_t* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof value, sizeof value);
  return value;
}

template <typename T>
void store_element(uint8_t* array, int64_t index, T value) {
  std::memcpy(array + index * sizeof value, &value, sizeof value);
}

}  // namespace

NumberCode code_of(DType dtype) {
  switch (dtype) {
    case DType::int32:
      return NumberCode::int32;
    case DType::float32:
      return NumberCode::fp32;
    case DType::bfloat16:
      return NumberCode::bf16;
    case DType::float16:
      return NumberCode::fp16;
    case DType::uint8:
      return NumberCode::uint8;
    case DType::int8:
      return NumberCode::int8;
    case DType::int64:
      return NumberCode::int64;
    case DType::float8_e4m3fn:
      return NumberCode::e4m3;
    case DType::float8_e8m0fnu:
      return NumberCode::e8m0;
  }
  throw std::logic_error("no such element type");
}

int code_bits(NumberCode code) {
  if (code == NumberCode::e2m1 || code == NumberCode::uint4) return 4;
  if (code == NumberCode::bf16 || code == NumberCode::fp16) return 16;
  if (code == NumberCode::fp32 || code == NumberCode::int32) return 32;
  return code == NumberCode::int64 ? 64 : 8;
}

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

const double* code_table(NumberCode code, bool fnuz) {
  static const CodeTables tables;
  if (code == NumberCode::e2m1) return tables.e2m1.data();
  if (code == NumberCode::uint4 || code == NumberCode::uint8) return tables.unsigned_integers.data();
  if (code == NumberCode::int8) return tables.int8.data();
  if (code == NumberCode::e4m3) return (fnuz ? tables.fnuz : tables.fn).data();
  return code == NumberCode::e8m0 ? tables.e8m0.data() : nullptr;
}

double read_number(NumberCode code, const uint8_t* array, int64_t index) {
  switch (code) {
    case NumberCode::bf16:
      return std::bit_cast<float>(uint32_t{load_element<uint16_t>(array, index)} << 16);
    case NumberCode::fp16:
      return decode_fp16(load_element<uint16_t>(array, index));
    case NumberCode::fp32:
      return load_element<float>(array, index);
    case NumberCode::int32:
      return load_element<int32_t>(array, index);
    case NumberCode::int64:
      return static_cast<double>(load_element<int64_t>(array, index));
    default:
      return code_table(code)[code_bits(code) == 4 ? read_nibble(array, index) : array[index]];
  }
}

void write_number(NumberCode code, uint8_t* array, int64_t index, float value) {
  switch (code) {
    case NumberCode::bf16:
      return store_element(array, index, cut_to_bf16(value));
    case NumberCode::fp16:
      return store_element(array, index, cut_to_fp16(value));
    case NumberCode::fp32:
      return store_element(array, index, value);
    case NumberCode::int32:
      return store_element(array, index, static_cast<int32_t>(value));
    case NumberCode::int64:
      return store_element(array, index, static_cast<int64_t>(value));
    default:
      throw std::logic_error("narrow numbers are written as codes");
  }
}

}  // namespace fmoe
