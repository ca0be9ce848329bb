#ifndef FMOE_WEIGHT_FORMATS_CUH
#define FMOE_WEIGHT_FORMATS_CUH

// Each weight format, one value at a time. A row's result is finish(the sum of weight * input, its row_term).

#include "prelude.cuh"

namespace fmoe::device {
namespace {

// Moved into fp32's fields, subnormals stay subnormal, so one product corrects the exponent's bias.
FMOE_DEVICE float from_e2m1(u32 code) {
  return float_from_bits((code & 8) << 28 | (code & 7) << 22) * 0x1p126F;
}
FMOE_DEVICE float from_e8m0(u32 code) { return float_from_bits(code << 23); }

FMOE_DEVICE float from_e4m3(u32 code, bool fnuz) {
  return float_from_bits((code & 0x80) << 24 | (code & 0x7F) << 20) * (fnuz ? 0x1p119F : 0x1p120F);
}

FMOE_DEVICE float from_fp16(u32 bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<u16>(bits)));
  return value;
#else
  const u32 special = (bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
  return float_from_bits((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | special) * 0x1p112F;
#endif
}

FMOE_DEVICE u32 half_at(const u8* bytes, i64 index) { return reinterpret_cast<const u16*>(bytes)[index]; }
FMOE_DEVICE i64 flat(const MatrixArguments& m, int row, int i) { return i64{row} * m.depth + i; }
FMOE_DEVICE float fp4_at(const u8* byte, int i) { return from_e2m1(*byte >> (i % 2 * 4)); }

enum class InputCodes { none, fp8, int8 };

struct PlainFormat {
  static constexpr InputCodes kInputs = InputCodes::none;
  FMOE_DEVICE float row_term(const MatrixArguments&, int) { return 0; }
  FMOE_DEVICE float finish(float sum, float) { return sum; }
};

struct Bf16 : PlainFormat {
  FMOE_DEVICE float weight(const MatrixArguments& m, int row, int i) {
    return widen(half_at(m.data, flat(m, row, i)));
  }
};

struct Mxfp4 : PlainFormat {
  FMOE_DEVICE float weight(const MatrixArguments& m, int row, int i) {
    return fp4_at(m.data + i64{i / 2} * m.rows + row, i) * from_e8m0(m.scales[i64{i / 32} * m.rows + row]);
  }
  FMOE_DEVICE float row_term(const MatrixArguments& m, int row) { return widen(m.row_terms[row]); }
  FMOE_DEVICE float finish(float sum, float bias) { return sum + bias; }
};

struct DsFp4 : PlainFormat {
  static constexpr InputCodes kInputs = InputCodes::fp8;
  FMOE_DEVICE float weight(const MatrixArguments& m, int row, int i) {
    return fp4_at(m.data + flat(m, row, i) / 2, i) * from_e8m0(m.scales[flat(m, row, i) / 32]);
  }
};

struct Q4 : PlainFormat {
  static constexpr InputCodes kInputs = InputCodes::int8;
  static constexpr int kBlockBytes = 18;
  FMOE_DEVICE const u8* block(const MatrixArguments& m, int row, int i) {
    return m.data + i64{row} * (m.depth / 32 * kBlockBytes) + (i >> 5) * i64{kBlockBytes};
  }
  FMOE_DEVICE float scale(const MatrixArguments& m, int row, int i) {
    return from_fp16(half_at(block(m, row, i), 0));
  }
  FMOE_DEVICE float weight(const MatrixArguments& m, int row, int i) {
    return static_cast<float>((block(m, row, i)[2 + i % 16] >> (i % 32 / 16 * 4) & 15) - 8) *
           scale(m, row, i);
  }
};

struct Nvfp4 : PlainFormat {
  FMOE_DEVICE float weight(const MatrixArguments& m, int row, int i) {
    return fp4_at(m.data + flat(m, row, i) / 2, i) * from_e4m3(m.scales[flat(m, row, i) / 16], false);
  }
  FMOE_DEVICE float row_term(const MatrixArguments& m, int row) { return from_fp16(m.row_terms[row]); }
  FMOE_DEVICE float finish(float sum, float global_scale) { return sum * global_scale; }
};

struct Fp8Block : PlainFormat {
  FMOE_DEVICE float scale(const MatrixArguments& m, int row, int i) {
    return widen(half_at(m.scales, row / 128 * (m.depth / 128) + i / 128));
  }
  FMOE_DEVICE float weight(const MatrixArguments& m, int row, int i) {
    return from_e4m3(m.data[flat(m, row, i)], m.fnuz) * scale(m, row, i);
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
