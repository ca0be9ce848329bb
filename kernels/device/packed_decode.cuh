#ifndef FMOE_PACKED_DECODE_CUH
#define FMOE_PACKED_DECODE_CUH

// Few routes for each expert, over packed weights. A block owns one or two pairs of weight tiles and 16
// routes, and its waves split the depth.

#include "packed_tiles.cuh"
#include "q4_slots.cuh"
#include "route_groups.cuh"

namespace fmoe::device {
namespace {

// What the formats share, unless they say otherwise.
template <typename F>
struct PlainDecodeTiles : Tiles<F> {
  static constexpr int kPairs = 1;

  // Ends what load_pairs() began.
  FMOE_DEVICE void receive(const MatrixArguments&, int /*start*/, typename Tiles<F>::Raw&) {}

  template <Stage S>
  FMOE_DEVICE float scale_of(const ExpertsArguments& a, const MatrixArguments& m, int pair, int half, int row,
                             int start, int step) {
    return Tiles<F>::result_scale(m, Tiles<F>::template row<S>(a, pair, half, row), start, step);
  }

  FMOE_DEVICE void load_pairs(const MatrixArguments& m, const LaneRows (&rows)[1], int start,
                              typename Tiles<F>::Raw (&raw)[1]) {
    raw[0] = Tiles<F>::load(m, rows[0], start);
  }
};

template <typename F>
struct DecodeTiles : PlainDecodeTiles<F> {};

// Q4_0's blocks are only 2-byte aligned, and loads that small leave most of the cache's bandwidth unused. So
// a wave copies the aligned packs that its rows touch into shared memory, after the partial sums.
template <>
struct DecodeTiles<Q4> : PlainDecodeTiles<Q4> {
  FMOE_DEVICE u8* slot_of(int half, int row) {
    u8* first = reinterpret_cast<u8*>(&partial_sum(kPairs, 0, 0, 0));
    return first + ((2 * wave_index() + half) * kTile + row) * kQ4SlotBytes;
  }

  FMOE_DEVICE u32 offset_of(const MatrixArguments& m, u32 row, u32 start) {
    return (row * (m.depth / 32) + start / 32) * Q4::kBlockBytes;
  }

  // Every tile starts on a pack, so a row's place in its tile says where it lies in its slot.
  FMOE_DEVICE const u8* blocks_of(const MatrixArguments& m, int half, int row, int start) {
    return slot_of(half, row) + offset_of(m, row, start) % sizeof(Pack);
  }

  FMOE_DEVICE void load_pairs(const MatrixArguments& m, const LaneRows (&rows)[1], int start, Raw (&)[1]) {
    if (start >= m.depth) return;
    const u32 bytes = smaller(m.depth - start, kDecodeDepth) / 32 * Q4::kBlockBytes;
    sync_wave();
    FMOE_UNROLL
    for (int i = 0; i < 4 * kOperandPacks; ++i) {
      const int half = i / 2 % 2;
      const u32 pack = i % 2 * 4 + my_quarter();
      const u32 first = offset_of(m, rows[0][half][i / 4], start);
      const u32 at = (first / 16 + pack) * 16;
      if (at >= first + bytes) continue;
      copy_async(reinterpret_cast<Pack*>(slot_of(half, operand_row(lane_index(), i / 4))) + pack,
                 reinterpret_cast<const bf16*>(m.data + at), true);
    }
    commit_copies();
  }

  FMOE_DEVICE void receive(const MatrixArguments& m, int start, Raw& raw) {
    wait_for_copies<0>();
    sync_wave();
    FMOE_UNROLL
    for (int i = 0; i < 2 * kOperandPacks; ++i)
      Q4Row::read(raw.rows[i % 2][i / 2], blocks_of(m, i % 2, operand_row(lane_index(), i / 2), start),
                  kDecodeDepth);
  }

  template <Stage S>
  FMOE_DEVICE float scale_of(const ExpertsArguments&, const MatrixArguments& m, int, int half, int row,
                             int start, int step) {
    return from_fp16(half_at(blocks_of(m, half, row, start), step * Q4::kBlockBytes / 2));
  }
};

// A lane's rows of two pairs are adjacent, and come in one load.
template <>
struct DecodeTiles<Mxfp4> : PlainDecodeTiles<Mxfp4> {
  static constexpr int kPairs = kMxfp4DecodePairs;

  FMOE_DEVICE int index_of(int pair, int row) {
    return pair / 2 * 2 * kTile + (position(row) / kOperandPacks * 2 + pair % 2) * kOperandPacks +
           position(row) % kOperandPacks;
  }

  // Rows past the end repeat earlier ones; their results are not stored.
  template <Stage S>
  FMOE_DEVICE int row(const ExpertsArguments& a, int pair, int half, int row) {
    const int index = index_of(pair, row) - (unit<S>(pair, 0, row) < width_of<S>(a) ? 0 : kTile);
    return S == Stage::gate_up && planted(KernelFault::interleaving_ignored) ? half * a.intermediate + index
                                                                             : 2 * index + half;
  }

  template <Stage S>
  FMOE_DEVICE int unit(int pair, int half, int row) {
    return S == Stage::gate_up ? index_of(pair, row) : 2 * index_of(pair, row) + half;
  }

  FMOE_DEVICE void split(const u8* first, int line, int pitch, u32& low, u32& high) {
    if (kOperandPacks == 2) {
      const u64 both = load_streaming_words(first, line, pitch);
      low = static_cast<u32>(both);
      high = static_cast<u32>(both >> 32);
    } else {
      low = load_streaming_word(first + i64{line} * pitch);
      high = low >> 16;
      low &= 0xFFFF;
    }
  }

  FMOE_DEVICE void load_pairs(const MatrixArguments& m, const LaneRows (&rows)[2], int start, Raw (&raw)[2]) {
    if (planted(KernelFault::interleaving_ignored)) {
      raw[0] = load(m, rows[0], start);
      raw[1] = load(m, rows[1], start);
      return;
    }
    const int block = start / 32 + my_quarter();
    if (block * 32 >= m.depth) {
      raw[0] = raw[1] = {};
      return;
    }
    split(m.scales + rows[0][0][0], block, m.rows, raw[0].scales, raw[1].scales);
    const u8* first = m.data + rows[0][0][0] + i64{block * 16} * m.rows;
    FMOE_UNROLL
    for (int line = 0; line < 16; ++line) split(first, line, m.rows, raw[0].lines[line], raw[1].lines[line]);
  }
};

// Whether the kernel before makes only this one's inputs, so that the first weights need not wait for it.
template <typename F, Stage S>
constexpr bool kStartsEarly = S == Stage::down || F::kInputs != InputCodes::none;

// Unpacking takes nearly as long as memory does, so the usual case is `Quick`: at most eight routes, and no
// scale of two or more. Returns false if that did not hold.
template <typename F, Stage S, bool Quick, int Pairs>
FMOE_DEVICE bool multiply_packed(const ExpertsArguments& a, const MatrixArguments& m, const RouteGroup& group,
                                 int first_pair, Result (&sums)[Pairs][2][1]) {
  using T = DecodeTiles<F>;
  constexpr int kColumns = Quick && kOperandPacks == 2 ? kTile / 2 : kTile;
  constexpr int kRoutePacks = Quick ? 1 : kOperandPacks;
  const int values = rdna_generation() == 0 ? kResultValues * kColumns / kTile : kResultValues;
  const int stride = wave_count() * kDecodeDepth;
  LaneRows rows[Pairs];
  FMOE_UNROLL
  for (int pair = 0; pair < Pairs; ++pair) {
    find_rows<T, S>(a, first_pair + pair, rows[pair]);
    sums[pair][0][0] = sums[pair][1][0] = {};
  }
  typename T::Raw raw[Pairs] = {};
  T::load_pairs(m, rows, wave_index() * kDecodeDepth, raw);
  // Padding takes the last route's; its results are not stored.
  const bf16* inputs[kOperandPacks];
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack)
    inputs[pack] = input_row<S>(a, smaller(group.routes[pack], a.routes - 1));
  // Q4_0 only: where each column's input scales start.
  const float* input_scales[kResultValues] = {};
  if (F::kInputs == InputCodes::int8) {
    FMOE_UNROLL
    for (int i = 0; i < values; ++i) {
      const int route = shared_memory<int>()[result_column(lane_index(), i)];
      input_scales[i] = a.input_scales + input_offset<S>(a, smaller(route, a.routes - 1)) / 32;
    }
  }
  if (kStartsEarly<F, S>) wait_for_previous_kernel();
  Result products[2][1] = {};
  u32 codes = 0;
  FMOE_KEEP_ROLLED
  for (int start = wave_index() * kDecodeDepth; start < m.depth; start += stride) {
    T::receive(m, start, raw[0]);
    FMOE_UNROLL
    for (int pair = 0; pair < Pairs; ++pair) codes |= T::e8m0_codes(raw[pair]);
    FMOE_UNROLL
    for (int step = 0; step < kPackedSteps; ++step) {
      const int at = start + step * kTileDepth;
      // There are no scales past the end.
      if (T::kScaledSteps == 1 && at >= m.depth) continue;
      Operand routes = {};
      FMOE_UNROLL
      for (int pack = 0; pack < kRoutePacks; ++pack)
        routes.packs[pack] = paired(T::inputs(inputs[pack], m.depth, start, my_quarter(), step));
      FMOE_UNROLL
      for (int pair = 0; pair < Pairs; ++pair) {
        Operand weights[2];
        unpack_step<F, Quick>(raw[pair], m, step, weights);
        FMOE_UNROLL
        for (int half = 0; half < 2; ++half)
          multiply_columns<kColumns>((T::kScaledSteps > 0 ? products : sums[pair])[half][0], weights[half],
                                     routes);
      }
      if (T::kScaledSteps == 1 || T::kScaledSteps == step + 1) {
        const auto input_scale = [&](int, int value) { return (input_scales[value] + (start >> 5))[step]; };
        const auto weight_scale = [&](int half, int row) {
          return T::template scale_of<S>(a, m, first_pair, half, row, start, step);
        };
        add_scaled<F>(weight_scale, input_scale, products, sums[0], values);
      }
    }
    // Loading earlier costs registers, and more waves hide the wait better.
    T::load_pairs(m, rows, start + stride, raw);
  }
  return !Quick || ballot((codes & 0x80808080) != 0) == 0;
}

template <typename F, Stage S>
FMOE_DEVICE void packed_decode(const ExpertsArguments& a) {
  using T = DecodeTiles<F>;
  kStartsEarly<F, S> ? let_next_kernel_start() : take_turn();
  const RouteGroup group = route_group(a, block_index() / a.tiles);
  if (group.expert < 0) return leave_idle();
  share_routes(group);
  if (F::kInputs == InputCodes::int8) sync_block();
  const MatrixArguments m = matrix_of<S>(a, group.expert);
  const int first_pair = block_index() % a.tiles * T::kPairs;
  // A thread finishes the same row of the same pair for every route, so its terms load early.
  const int my_pair = thread_index() / kTile % T::kPairs;
  const int my_row = thread_index() % kTile;
  int units[2];
  float terms[2];
  FMOE_UNROLL
  for (int half = 0; half < 2; ++half) {
    units[half] = T::template unit<S>(first_pair + my_pair, half, my_row);
    terms[half] = unit_term<F, T, S>(a, m, smaller(units[half], width_of<S>(a) - 1), half);
  }
  Result sums[T::kPairs][2][1];
  const bool few = kOperandPacks == 1 || ballot(group.routes[kOperandPacks - 1] < a.routes) == 0;
  if (!few || !multiply_packed<F, S, true>(a, m, group, first_pair, sums))
    multiply_packed<F, S, false>(a, m, group, first_pair, sums);
  FMOE_UNROLL
  for (int pair = 0; pair < T::kPairs; ++pair) share_partial_sums({sums[pair][0][0], sums[pair][1][0]}, pair);
  sync_block();
  constexpr int kThreadsOfRoute = T::kPairs * kTile;
  for (int slot = thread_index() / kThreadsOfRoute; slot < kTile; slot += thread_count() / kThreadsOfRoute) {
    const int route = shared_memory<int>()[slot];
    if (route >= a.routes || units[0] >= width_of<S>(a)) return;
    const float weight = stage_weight<S>(a, route);
    const float first = finished<F>(total_of_waves(0, slot * kTile + my_row, my_pair), terms[0], weight);
    const float second = finished<F>(total_of_waves(1, slot * kTile + my_row, my_pair), terms[1], weight);
    bf16* output = output_row<S>(a, route);
    output[units[0]] = narrow(S == Stage::gate_up ? tuned_activation(a, first, second) : first);
    if (S == Stage::down && units[1] < a.hidden) output[units[1]] = narrow(second);
  }
}

}  // namespace
}  // namespace fmoe::device

#endif
