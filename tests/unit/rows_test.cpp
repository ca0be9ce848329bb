// The suites reach only the best kernel of each instruction set. These run every one that the processor can.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include <gtest/gtest.h>

#include "core/random.hpp"
#include "formats/weights.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/row_inputs.hpp"
#include "kernels/formats.hpp"
#include "spec/shapes.hpp"

namespace fmoe {
namespace {

std::vector<RowKernel> runnable_kernels(Format format) {
  std::vector<RowKernel> kernels;
  for (const Isa isa : {Isa::scalar, Isa::avx2, Isa::avx512}) {
    if (const auto path = row_path(isa, format)) kernels.push_back(path->multiply);
  }
#ifdef __x86_64__
  if (row_path(Isa::avx512, format)) kernels.push_back(multiply_rows_avx512);
#endif
  return kernels;
}

// A read past the last byte faults.
class FencedBytes {
 public:
  explicit FencedBytes(size_t size)
      : m_size(size),
        m_readable(ceil_div(size, m_page) * m_page),
        m_mapping(mmap(nullptr, m_readable + m_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (m_mapping == MAP_FAILED || mprotect(m_mapping, m_readable, PROT_READ | PROT_WRITE) != 0)
      throw std::bad_alloc();
  }
  FencedBytes(const FencedBytes&) = delete;
  ~FencedBytes() { munmap(m_mapping, m_readable + m_page); }

  std::span<uint8_t> bytes() const {
    return {static_cast<uint8_t*>(m_mapping) + m_readable - m_size, m_size};
  }

 private:
  size_t m_page = getpagesize();
  size_t m_size;
  size_t m_readable;
  void* m_mapping;
};

struct RandomProduct {
  RandomProduct(const MatrixShape& shape, Random& random)
      : shape(shape),
        data(shape.data_bytes()),
        scales(shape.scale_bytes()),
        input(own_format(shape.format).rows, shape.depth) {
    const auto draw = [&](std::span<uint8_t> bytes, size_t first, size_t step, int low, int high, bool sign) {
      for (size_t i = first; i < bytes.size(); i += step)
        bytes[i] = static_cast<uint8_t>(random.between(low, high) | (sign ? random.below(2) << 7 : 0));
    };
    draw(data.bytes(), 0, 1, 0, shape.format == Format::fp8_block ? 126 : 127, true);
    if (shape.format == Format::bf16) draw(data.bytes(), 1, 2, 0x3D, 0x40, true);
    if (shape.format == Format::q4_0) draw(data.bytes(), 1, kQ4BlockBytes, 0x30, 0x40, true);
    draw(scales.bytes(), 0, 1, 122, 130, false);
    if (shape.format == Format::nvfp4) draw(scales.bytes(), 0, 1, 0, 126, true);
    if (shape.format == Format::fp8_block) draw(scales.bytes(), 1, 2, 0x3D, 0x40, false);
    // Whole eighths with the largest in each block pass the activation quantisers unchanged.
    for (int64_t i = 0; i < shape.depth; ++i) {
      const int largest = shape.format == Format::ds_fp4 ? 15 : 127;
      values.push_back(static_cast<float>(i % 32 == 5 ? largest : random.between(-largest, largest)) / 8);
      input.halves()[i] = narrow_to_bf16(values.back());
    }
    input.prepare(0, shape.depth);
  }

  std::vector<float> multiply(RowKernel kernel, int64_t first, int64_t end) const {
    std::vector<float> sums(shape.rows, kUntouched);
    kernel({row_shape(shape),
            {data.bytes().data(), scales.bytes().data()},
            first,
            end,
            input.view(),
            sums.data(),
            {}});
    return sums;
  }

  void expect_row(int64_t row, float sum) const {
    const std::vector<uint16_t> fp16_ones(shape.rows, 0x3C00);
    std::vector<double> weights(shape.depth);
    decode_row(shape, {data.bytes().data(), scales.bytes().data(), fp16_ones.data()}, row, weights);
    double exact = 0;
    double size = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      exact += weights[i] * values[i];
      size += std::abs(weights[i] * values[i]);
    }
    ASSERT_NEAR(sum, exact, (4 + std::sqrt(shape.depth)) * 0x1p-23 * size) << "row " << row;
  }

  static constexpr float kUntouched = 12345;
  MatrixShape shape;
  FencedBytes data;
  FencedBytes scales;
  std::vector<float> values;
  PreparedInput input;
};

TEST(Rows, EveryKernelMatchesTheReferenceAndStaysInsideItsRows) {
  Random random(8);
  for (const Format format : own_formats()) {
    const int unit = size_multiple(format);
    const int row_unit = format == Format::mxfp4 ? 32 : 1;
    for (int round = 0; round < 40; ++round) {
      const int depth = unit * (1 + round * (unit == 1 ? 7 : 1) % (512 / unit));
      const int rows = format == Format::fp8_block ? 256 : row_unit * random.between(1, 11);
      const int first = row_unit * random.below(rows / row_unit);
      const int end =
          round % 2 == 0 ? rows : row_unit * random.between(first / row_unit + 1, rows / row_unit);
      SCOPED_TRACE(testing::Message() << name_of(format) << ", " << rows << " by " << depth);
      const RandomProduct product({format, false, rows, depth}, random);
      for (const RowKernel kernel : runnable_kernels(format)) {
        const std::vector<float> sums = product.multiply(kernel, first, end);
        for (int row = first; row < end; ++row) ASSERT_NO_FATAL_FAILURE(product.expect_row(row, sums[row]));
        ASSERT_EQ(std::ranges::count(sums, RandomProduct::kUntouched), rows - (end - first));
      }
    }
  }
}

TEST(Rows, ANaNScaleStaysOutOfTheRowBefore) {
  Random random(9);
  const RandomProduct product({Format::q4_0, false, 9, 160}, random);
  product.data.bytes()[5 * kQ4BlockBytes + 1] = 0x7E;
  for (const RowKernel kernel : runnable_kernels(Format::q4_0)) {
    const std::vector<float> sums = product.multiply(kernel, 0, 9);
    product.expect_row(0, sums[0]);
    EXPECT_TRUE(std::isnan(sums[1]));
  }
}

}  // namespace
}  // namespace fmoe
