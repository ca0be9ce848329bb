#ifndef FMOE_FP8_WIDE_PREFILL_CUH
#define FMOE_FP8_WIDE_PREFILL_CUH

// FP8-block prefill on Hopper. The products of each 128 of the depth need registers beside the sums, so the
// weights wait in shared memory, and a wave multiplies one of its two tiles at a time. A block takes its
// routes through several pieces of the width, and its copies run ahead from one into the next.

#include "packed_tiles.cuh"
#include "prefill_block.cuh"

namespace fmoe::device {
namespace {

constexpr int kFp8Rows = 2 * Wide::kWaves * kTile;
constexpr int kFp8InputPacks = kScaledPrefillRoutes * kStagePacks;  // Of half a chunk.
constexpr int kFp8StagePacks = kFp8StageBytes / sizeof(Pack);

FMOE_DEVICE Fp8Routes& fp8_routes() {
  return *reinterpret_cast<Fp8Routes*>(shared_memory<Pack>() + kFp8Stages * kFp8StagePacks);
}

// Eight lanes read from two rows at once.
FMOE_DEVICE int fp8_pack(int row, int pack) { return row * kStagePacks + (pack ^ row % 2 * 4); }

// The rows are dealt out so that a lane's results are neighbours, which it stores itself.
template <Stage S>
FMOE_DEVICE int fp8_position(int pair, int half, int row) {
  return unit_of<S>(pair, 0, 0) + (S == Stage::gate_up ? row % 8 * 2 : row % 8 * 4 + 2 * half) + row / 8;
}

// Gate_up's positions are in the order of arrange_inputs(), which spares down that launch.
template <Stage S>
FMOE_DEVICE int fp8_row(const ExpertsArguments& a, int pair, int half, int row) {
  const u32 at = fp8_position<S>(pair, half, row);
  if (S == Stage::down) return static_cast<int>(at);
  const u32 unit = at / 64 * 64 + at / 2 % 4 * 16 + at / 16 % 4 * 4 + at % 2 * 2 + at / 8 % 2;
  return gate_up_row(a, static_cast<int>(unit), half);
}

template <Stage S, int RouteTiles>
FMOE_DEVICE void fetch_fp8_stage(const ExpertsArguments& a, const MatrixArguments& m, int piece, int chunk,
                                 Pack* stage) {
  const u32 thread = thread_index();
  const u32 slot = thread / (2 * kStagePacks);
  int sources[RouteTiles];
  FMOE_UNROLL
  for (int tile = 0; tile < RouteTiles; ++tile) sources[tile] = fp8_routes().sources[slot][tile];

  // The block copies two tiles of weights at once. Each thread's rows are the same distances apart.
  const u32 row = thread / kStagePacks;
  const int first_pair = piece * Wide::kWaves;
  const u8* codes = m.data + flat(m, fp8_row<S>(a, first_pair + row / kTile, 0, row % kTile),
                                  chunk * kDecodeDepth + thread % kStagePacks * 16);
  Pack* mine = stage + fp8_pack(row, thread % kStagePacks);
  FMOE_UNROLL
  for (int tile = 0; tile < 2 * Wide::kWaves; tile += 2) {
    const int pair = tile % Wide::kWaves;
    const u8* source = codes + flat(m, fp8_row<S>(a, pair, tile / Wide::kWaves, 0), 0);
    copy_async(mine + tile * kTile * kStagePacks, reinterpret_cast<const bf16*>(source),
               S == Stage::gate_up || unit_of<S>(first_pair + pair, 0, 0) < a.hidden);
  }

  const u32 pack = thread % (2 * kStagePacks);
  const bf16* inputs = (S == Stage::gate_up ? a.arranged : a.activations) + (chunk * kDecodeDepth + pack * 8);
  mine = stage + kFp8Rows * kStagePacks + pack / kStagePacks * kFp8InputPacks +
         shared_pack(slot, pack % kStagePacks);
  FMOE_UNROLL
  for (int tile = 0; tile < RouteTiles; ++tile) {
    copy_async(mine + tile * kTile * kStagePacks, inputs + i64{sources[tile]} * kDecodeDepth,
               sources[tile] >= 0);
  }
}

// One tile of weights with a whole stage. It has only started on return.
template <int RouteTiles>
FMOE_DEVICE void start_fp8_tile(Result (&products)[1][RouteTiles], const MatrixArguments& m,
                                const Pack* stage, int half) {
  Fp8Row::Raw raw[kOperandPacks];
  FMOE_UNROLL
  for (int step = 0; step < kPackedSteps; ++step) {
    Operand weights;
    FMOE_UNROLL
    for (int pack = 0; pack < kOperandPacks; ++pack) {
      const int row = (half * Wide::kWaves + wave_index()) * kTile + operand_row(lane_index(), pack);
      if (step % 2 == 0) raw[pack].codes[step / 2] = stage[fp8_pack(row, 2 * step + my_quarter())];
      FMOE_UNROLL
      for (int word = 0; word < 4; ++word)
        weights.packs[pack].words[word] = Fp8Row::unpack<false>(raw[pack], m, step, word);
    }
    Wide::start_one(products[0], weights, stage + kFp8Rows * kStagePacks + step / 2 * kFp8InputPacks, step);
    // With many routes there are registers for only one step's weights.
    if (RouteTiles * kTile == kScaledPrefillRoutes && step + 1 < kPackedSteps) Wide::finish(products);
  }
}

template <Stage S, int RouteTiles>
FMOE_DEVICE void store_fp8_piece(const ExpertsArguments& a, int pair, const Result (&sums)[2][RouteTiles]) {
  const int position = fp8_position<S>(pair, 0, result_row(lane_index(), 0));
  if (position >= width_of<S>(a)) return;
  // A lane has four routes in each tile. This value and the one two on are of its i-th.
  const auto value_of = [](int i) { return i / 2 % 2 * 4 + i % 2; };
  bf16* first = output_row<S>(a, 0) + position;
  u32 routes[RouteTiles * 4];
  float weights[RouteTiles * 4];
  FMOE_UNROLL
  for (int i = 0; i < RouteTiles * 4; ++i) {
    const int slot = i / 4 * kTile + result_column(lane_index(), value_of(i));
    routes[i] = fp8_routes().routes[slot];
    weights[i] = fp8_routes().weights[slot];
  }
  FMOE_UNROLL
  for (int i = 0; i < RouteTiles * 4; ++i) {
    if (routes[i] >= static_cast<u32>(a.routes)) continue;
    float v[4];
    FMOE_UNROLL
    for (int j = 0; j < 4; ++j) v[j] = sums[j / 2][i / 4].values[value_of(i) + j % 2 * 2] * weights[i];
    bf16* output = first + u64{routes[i]} * static_cast<u32>(width_of<S>(a));
    if (S == Stage::gate_up) {
      *reinterpret_cast<u32*>(output) =
          narrow_pair(tuned_activation(a, v[0], v[2]), tuned_activation(a, v[1], v[3]));
    } else {
      *reinterpret_cast<u64*>(output) = narrow_pair(v[0], v[1]) | u64{narrow_pair(v[2], v[3])} << 32;
    }
  }
}

template <Stage S, int RouteTiles>
FMOE_DEVICE void multiply_fp8_pieces(const ExpertsArguments& a, int expert) {
  const MatrixArguments m = matrix_of<S>(a, expert);
  const int first = block_index() % a.tiles * a.pieces;
  const int end = smaller(first + a.pieces, divide_up(width_of<S>(a), unit_of<S>(Wide::kWaves, 0, 0)));
  const int chunks = m.depth / kDecodeDepth;
  const auto stage = [](u32 turn) { return shared_memory<Pack>() + turn % kFp8Stages * kFp8StagePacks; };
  PieceCursor next{first};
  const auto fetch = [&](u32 turn) {
    if (next.piece < end) fetch_fp8_stage<S, RouteTiles>(a, m, next.piece, next.step, stage(turn));
    commit_copies();
    advance(next, chunks);
  };

  FMOE_KEEP_ROLLED
  for (u32 turn = 0; turn < kFp8Stages - 1; ++turn) fetch(turn);
  // The shuffle lets the compiler keep what follows from it out of the lanes' registers.
  const int wave = static_cast<int>(shuffle(wave_index(), 0));
  u32 turn = 0;
  FMOE_KEEP_ROLLED
  for (int piece = first; piece < end; ++piece) {
    const int pair = piece * Wide::kWaves + wave;
    Result sums[2][RouteTiles] = {};
    Result products[1][RouteTiles] = {};
    FMOE_KEEP_ROLLED
    for (int chunk = 0; chunk < chunks; ++chunk, ++turn) {
      wait_for_copies<kFp8Stages - 2>();
      Wide::publish_copies();
      sync_block();
      fetch(turn + kFp8Stages - 1);
      FMOE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const float scale = Tiles<Fp8Block>::result_scale(
            m, smaller(fp8_row<S>(a, pair, half, 0), m.rows - 1), chunk * kDecodeDepth, 0);
        start_fp8_tile(products, m, stage(turn), half);
        Wide::finish(products);
        FMOE_UNROLL
        for (int i = 0; i < RouteTiles * kResultValues; ++i) {
          sums[half][i / kResultValues].values[i % kResultValues] +=
              products[0][i / kResultValues].values[i % kResultValues] * scale;
        }
      }
    }
    store_fp8_piece<S>(a, pair, sums);
  }
}

template <Stage S>
FMOE_DEVICE void fp8_wide_prefill(const ExpertsArguments& a) {
  take_turn();
  const int index = block_index() / a.tiles;
  if (index * kScaledPrefillRoutes >= *a.num_post_pad) return;
  const int expert = a.expert_ids[index];
  if (thread_index() < kScaledPrefillRoutes) {
    const int route = a.sorted_ids[index * kScaledPrefillRoutes + thread_index()];
    const bool is_real = route < a.routes;
    fp8_routes().routes[thread_index()] = route;
    fp8_routes().sources[thread_index() % kTile][thread_index() / kTile] =
        is_real ? static_cast<int>(input_offset<S>(a, route) / kDecodeDepth) : -1;
    fp8_routes().weights[thread_index()] = is_real ? stage_weight<S>(a, route) : 0;
  }
  sync_block();
  // Padding comes last. The shuffle tells the compiler that a wave takes one side.
  constexpr int kRouteTiles = kScaledPrefillRoutes / kTile;
  if (shuffle(fp8_routes().routes[kScaledPrefillRoutes / 2] < a.routes ? 1 : 0, 0) != 0) {
    multiply_fp8_pieces<S, kRouteTiles>(a, expert);
  } else {
    multiply_fp8_pieces<S, kRouteTiles / 2>(a, expert);
  }
}

}  // namespace
}  // namespace fmoe::device

#endif
