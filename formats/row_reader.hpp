#pragma once

#include "formats/format.hpp"

namespace fmoe {

// The numbers that one array has for one row of weights.
class RowReader {
 public:
  // Where the format has no such array, every number is `otherwise`.
  RowReader(const MatrixShape& shape, const Matrix& expert, int64_t row, ArrayRole role, double otherwise)
      : m_array(shape.format->find(role)), m_otherwise(otherwise) {
    if (m_array == nullptr) return;
    m_bytes = array_of(expert, role);
    m_places = m_array->places(shape.rows, shape.depth, row);
    if (code_bits(m_array->code) == 8) m_table = code_table(m_array->code);
  }

  // By the block along the depth.
  double operator[](int64_t block) const {
    if (m_table != nullptr) return m_table[m_bytes[m_places[block]]];
    if (m_array == nullptr) return m_otherwise;
    const double number = read_number(m_array->code, m_bytes, m_places[block]);
    return m_array->inverse ? 1 / number : number;
  }

 private:
  const FormatArray* m_array;
  double m_otherwise;
  const uint8_t* m_bytes = nullptr;
  const double* m_table = nullptr;
  RowPlaces m_places{};
};

// Which scale and zero each weight of a row takes.
class RowGroups {
 public:
  RowGroups(const MatrixShape& shape, const Matrix& expert, int64_t row)
      : m_scattered(shape.format->options.act_order),
        m_size(group_size(shape)),
        m_zero_offset(shape.format->zero_offset),
        m_groups(shape, expert, row, ArrayRole::groups, 0),
        m_zeros(shape, expert, row, ArrayRole::zeros, usual_zero(shape.format->codes().code)) {}

  // The code that means zero where no array says otherwise.
  static int usual_zero(NumberCode code) {
    return code == NumberCode::uint4 || code == NumberCode::uint8 ? 1 << (code_bits(code) - 1) : 0;
  }

  static int64_t group_size(const MatrixShape& shape) {
    const FormatArray* scales = shape.format->find(ArrayRole::scales);
    return scales == nullptr ? shape.depth : scales->block_in(shape.rows, shape.depth).depth;
  }

  int64_t size() const { return m_size; }
  // Whether the members of a group are not neighbours.
  bool scattered() const { return m_scattered; }
  int64_t of_input(int64_t input) const {
    return m_scattered ? static_cast<int64_t>(m_groups[input]) : input / m_size;
  }
  double zero(int64_t group) const { return m_zeros[group] + m_zero_offset; }

 private:
  bool m_scattered;
  int64_t m_size;
  int m_zero_offset;
  RowReader m_groups;
  RowReader m_zeros;
};

}  // namespace fmoe
