#ifndef FMOE_SPARSE_Q4_0_CUH
#define FMOE_SPARSE_Q4_0_CUH

// Q4_0 in a sparse batch. A block has one route, so it leaves the matrix units alone and multiplies bytes.
// Its rows follow each other in memory, and it copies all of them to shared memory before its inputs exist.

#include "pipeline.cuh"
#include "quantize.cuh"
#include "route_groups.cuh"
#include "sparse_arguments.cuh"

namespace fmoe::device {
namespace {

// A thread for each eight values.
FMOE_DEVICE void share_q4_inputs(const bf16* row, int depth) {
  for (int first = wave_index() * kWave; first < depth / 8; first += thread_count()) {
    const int index = first + lane_index();
    const Pack values = index < depth / 8 ? reinterpret_cast<const Pack*>(row)[index] : Pack{};
    const float largest = largest_of_lanes<4>(largest_bits(values));
    u32 words[2] = {};
    FMOE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const float code = shifted_int8(element(values, i), largest, planted(KernelFault::q4_truncates_inputs));
      words[i / 4] |= (bits_of(code) & 0xFF) << i % 4 * 8;
    }
    int offset = -dot_bytes(0x08080808, words[0], dot_bytes(0x08080808, words[1], 0));
    FMOE_UNROLL
    for (int step = 1; step < 4; step *= 2) offset += static_cast<int>(shuffle(offset, lane_index() ^ step));
    if (index >= depth / 8) continue;
    Q4Inputs& inputs = shared_memory<Q4Inputs>()[index / 4];
    inputs.codes[index % 4 * 2] = words[0];
    inputs.codes[index % 4 * 2 + 1] = words[1];
    if (index % 4 != 0) continue;
    inputs.scale = input_scale<InputCodes::int8>(largest);
    inputs.offset = offset;
  }
}

// The block of weights starts `shift` bits into the first word, which is 0 or 16.
FMOE_DEVICE float q4_dot(const u32* words, u32 shift, const Q4Inputs& inputs) {
  int low = inputs.offset;
  int high = 0;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const u32 codes = static_cast<u32>((u64{words[i + 1]} << 32 | words[i]) >> (shift + 16));
    low = dot_bytes(codes & 0x0F0F0F0F, inputs.codes[i], low);
    high = dot_bytes(codes & 0xF0F0F0F0, inputs.codes[4 + i], high);
  }
  return static_cast<float>(low + (high >> 4)) * (from_fp16(words[0] >> shift & 0xFFFF) * inputs.scale);
}

// Two rows, which start at those bytes of `weights`. All of the lanes that share them get both sums.
FMOE_DEVICE void q4_rows(const u32* weights, const u32 (&starts)[2], int blocks, float (&sums)[2]) {
  const int mine = thread_index() % kQ4RowLanes;
  const u32* words[2];
  u32 shifts[2];
  FMOE_UNROLL
  for (int i = 0; i < 2; ++i) {
    const u32 at = starts[i] + mine * Q4::kBlockBytes;
    words[i] = weights + at / 4;
    shifts[i] = at % 4 * 8;
    sums[i] = 0;
  }
  for (int block = mine; block < blocks; block += kQ4RowLanes) {
    const Q4Inputs inputs = shared_memory<Q4Inputs>()[block];
    FMOE_UNROLL
    for (int i = 0; i < 2; ++i) {
      sums[i] += q4_dot(words[i], shifts[i], inputs);
      words[i] += kQ4RowLanes * Q4::kBlockBytes / 4;
    }
  }
  FMOE_UNROLL
  for (int step = kQ4RowLanes / 2; step > 0; step /= 2) {
    FMOE_UNROLL
    for (float& sum : sums) sum += float_from_bits(shuffle(bits_of(sum), lane_index() ^ step));
  }
}

template <Stage S>
FMOE_DEVICE void sparse_q4_0(const SparseArguments& s) {
  constexpr int kRowsOfUnit = S == Stage::gate_up ? 2 : 1;
  const ExpertsArguments& a = s.layer;
  S == Stage::down ? let_next_kernel_start() : take_turn();
  const int route = block_index() / a.tiles;
  if (a.ids[route] < 0) return leave_idle();
  const MatrixArguments m = matrix_of<S>(a, a.ids[route]);
  const int blocks = m.depth / 32;
  const u32 pitch = blocks * Q4::kBlockBytes;
  const int first = block_index() % a.tiles * s.units;
  const int units = smaller(s.units, width_of<S>(a) - first);
  // Eight rows are a whole number of packs.
  const u32 bytes = units * pitch;
  u8* weights = reinterpret_cast<u8*>(shared_memory<Q4Inputs>() + blocks);
  FMOE_KEEP_ROLLED
  for (u32 at = thread_index() * 16; at < bytes; at += thread_count() * 16) {
    FMOE_UNROLL
    for (int half = 0; half < kRowsOfUnit; ++half) {
      copy_async(reinterpret_cast<Pack*>(weights + half * bytes + at),
                 reinterpret_cast<const bf16*>(row_of(m.data + at, half * a.intermediate + first, pitch)),
                 true);
    }
  }
  commit_copies();
  const float weight = stage_weight<S>(a, route);
  if (S == Stage::down) wait_for_previous_kernel();
  share_q4_inputs(input_row<S>(a, route), m.depth);
  wait_for_copies<0>();
  sync_block();

  bf16* output = output_row<S>(a, route) + first;
  constexpr int kUnits = 2 / kRowsOfUnit;
  for (int unit = thread_index() / kQ4RowLanes * kUnits; unit < units;
       unit += thread_count() / kQ4RowLanes * kUnits) {
    float sums[2];
    q4_rows(reinterpret_cast<const u32*>(weights),
            {unit * pitch, unit * pitch + (S == Stage::gate_up ? bytes : pitch)}, blocks, sums);
    if (thread_index() % kQ4RowLanes != 0) continue;
    if (S == Stage::gate_up) {
      output[unit] = narrow(tuned_activation(a, sums[0] * weight, sums[1] * weight));
    } else {
      *reinterpret_cast<u32*>(output + unit) = narrow_pair(sums[0] * weight, sums[1] * weight);
    }
  }
}

}  // namespace
}  // namespace fmoe::device

#endif
