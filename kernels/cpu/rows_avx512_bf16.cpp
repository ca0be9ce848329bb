#define FMOE_SIMD_NAMESPACE avx512_bf16
#include "kernels/cpu/vectors_avx512.hpp"

namespace fmoe {
namespace {

using Floats = Avx512::Floats;
using Words = Avx512::Words;

// Multiplies one nibble of each 16-bit word by a bf16 value, and adds each lane's two products.
class NibbleDot {
 public:
  NibbleDot()
      : m_table(_mm512_broadcast_i64x4(_mm512_cvtepi32_epi16(__m512i(load<Words>(e2m1_values()) >> 16)))) {}

  // The table stands twice, so the fifth bit of an index does not matter.
  Floats operator()(Floats sum, Words codes, int nibble, Words inputs) const {
    return _mm512_dpbf16_ps(sum, __m512bh(_mm512_permutexvar_epi16(__m512i(codes >> 4 * nibble), m_table)),
                            __m512bh(inputs));
  }

 private:
  __m512i m_table;
};

void fp4_rows(const RowJob& job) {
  constexpr int64_t kPlane = kChunk / 4;
  const NibbleDot dot;
  const uint16_t* for_low = job.input.half_by_nibble + nibble_swap(job) * kPlane;
  const uint16_t* for_high = job.input.half_by_nibble + (1 - nibble_swap(job)) * kPlane;
  Rows<Avx512>::fp4_rows(job, [&](const uint8_t* bytes, uint64_t column) {
    const auto codes = load<Words>(bytes);
    Floats sum = dot(Floats{}, codes, 0, load<Words>(for_low + column));
    sum = dot(sum, codes, 1, load<Words>(for_high + column));
    sum = dot(sum, codes, 2, load<Words>(for_low + column + 2 * kPlane));
    return dot(sum, codes, 3, load<Words>(for_high + column + 2 * kPlane));
  });
}

// The sums of 64 rows. Of each 16 rows, part 0 has 0, 2, 4 and 6, part 1 the next odd ones, and parts 2 and 3
// the same from 8 on.
struct Strip {
  Floats parts[4];

  static int place_of(int row) { return (row / 8 % 2 * 2 + row % 2) * 16 + row / 16 * 4 + row % 8 / 2; }
};

// One scale block of a strip. Two lines are interleaved, so that a lane holds four columns of two rows.
void add_mxfp4_block(const RowJob& job, const NibbleDot& dot, int64_t row, int64_t first,
                     const uint8_t* ahead, float* totals) {
  const int64_t rows = job.shape.rows;
  const uint8_t* line = job.matrix.data + first / 2 * rows + row;
  const uint16_t* inputs = job.input.half_by_nibble + first;
  Strip low = {};
  Strip high = {};
#pragma GCC unroll 1
  for (int step = 0; step < 8; ++step, line += 2 * rows, ahead += 2 * rows, inputs += 4) {
    fetch_into_l2(ahead);
    fetch_into_l2(ahead + rows);
    const auto near = load<__m512i>(line);
    const auto far = load<__m512i>(line + rows);
    const Words codes[] = {Words(_mm512_unpacklo_epi16(near, far)), Words(_mm512_unpackhi_epi16(near, far))};
    const Words for_low = Words{} + load<uint32_t>(inputs);
    const Words for_high = Words{} + load<uint32_t>(inputs + 2);
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      low.parts[part] = dot(low.parts[part], codes[part / 2], part % 2 * 2, for_low);
      high.parts[part] = dot(high.parts[part], codes[part / 2], part % 2 * 2 + 1, for_high);
    }
  }
  const uint8_t* scale_bytes = job.matrix.scales + first / 32 * rows + row;
  fetch_into_l2(scale_bytes + 2 * rows);
  const auto bytes = load<__m512i>(scale_bytes);
  const Words scales[] = {Words(_mm512_unpacklo_epi16(bytes, bytes)),
                          Words(_mm512_unpackhi_epi16(bytes, bytes))};
#pragma GCC unroll 4
  for (int part = 0; part < 4; ++part) {
    Floats sum =
        (low.parts[part] + high.parts[part]) * Floats((scales[part / 2] >> part % 2 * 8 & 0xFF) << 23);
    if (first > 0) sum += load<Floats>(totals + 16 * part);
    __builtin_memcpy(totals + 16 * part, &sum, sizeof sum);
  }
}

void mxfp4_rows(const RowJob& job) {
  const NibbleDot dot;
  RowJob rest = job;
  rest.first = job.end - (job.end - job.first) % 64;
  const TransposedWalk walk(job, rest.first);
  for (int64_t first = 0; first < job.shape.depth; first += 32) {
    for (int64_t row = job.first; row < rest.first; row += 64)
      add_mxfp4_block(job, dot, row, first, walk.ahead_of(row, first), job.sums + row);
  }
  for (int64_t row = job.first; row < rest.first; row += 64) {
    float mixed[64];
    __builtin_memcpy(mixed, job.sums + row, sizeof mixed);
    for (int i = 0; i < 64; ++i) job.sums[row + i] = mixed[Strip::place_of(i)];
  }
  if (rest.first < rest.end) multiply_rows_avx512(rest);
}

}  // namespace

void multiply_rows_avx512_bf16(const RowJob& job) {
  switch (job.shape.format) {
    case RowFormat::bf16:
      return Rows<Avx512>::bf16_rows(job, [&](Floats sum, const uint8_t* weights, int64_t column) {
        return _mm512_dpbf16_ps(sum, load<__m512bh>(weights), load<__m512bh>(job.input.halves + column));
      });
    case RowFormat::mxfp4:
      return mxfp4_rows(job);
    case RowFormat::ds_fp4:
    case RowFormat::nvfp4:
      return fp4_rows(job);
    case RowFormat::q4_0:
    case RowFormat::fp8_block:
      return multiply_rows_avx512(job);
  }
}

}  // namespace fmoe
