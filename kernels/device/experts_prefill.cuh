#include "experts_common.cuh"

// Many routes for each expert: a block multiplies 128 weight rows by 64 routes on the matrix units, fed by a
// pipeline of asynchronous copies. A stage holds 32 values of each row; at 64 bytes a row, a wave's 16-byte
// reads fall in distinct banks with no padding.

namespace fmoe::device {
namespace {

constexpr int kRowPacks = kTileDepth / 8;
constexpr int kStagePacks = (kPrefillRows + kPrefillRoutes) * kRowPacks;
constexpr int kPrefillThreads = kPrefillWaves * kWave;
constexpr int kCopiesPerThread = kStagePacks / kPrefillThreads;
constexpr int kBlockPairs = kPrefillRows / (2 * kTile);
// Waves form a 2 x 2 grid over the block's tiles.
constexpr int kWaveWeightTiles = kPrefillRows / kTile / 2;
constexpr int kWaveRouteTiles = kPrefillRoutes / kTile / 2;
constexpr int kOutputPitch = kPrefillRows + 8;

struct PrefillBlock {
  int expert;
  int first_pair;
  const int* routes;
};

using WaveResults = Result[kWaveWeightTiles][kWaveRouteTiles];

FMOE_DEVICE int first_weight_tile() { return wave_index() % 2 * kWaveWeightTiles; }
FMOE_DEVICE int first_route_tile() { return wave_index() / 2 * kWaveRouteTiles; }

FMOE_DEVICE Operand read_tile(const Pack* stage, int tile) {
  Operand operand;
  FMOE_UNROLL
  for (int pack = 0; pack < kOperandPacks; ++pack) {
    const int row = tile * kTile + operand_row(lane_index(), pack);
    operand.packs[pack] = stage[row * kRowPacks + operand_depth(lane_index()) / 8];
  }
  return operand;
}

FMOE_DEVICE void multiply_stage(const Pack* stage, WaveResults& sums) {
  Operand inputs[kWaveRouteTiles];
  FMOE_UNROLL
  for (int n = 0; n < kWaveRouteTiles; ++n)
    inputs[n] = read_tile(stage, kPrefillRows / kTile + first_route_tile() + n);
  FMOE_UNROLL
  for (int m = 0; m < kWaveWeightTiles; ++m) {
    const Operand weights = read_tile(stage, first_weight_tile() + m);
    FMOE_UNROLL
    for (int n = 0; n < kWaveRouteTiles; ++n) multiply_tiles(sums[m][n], weights, inputs[n]);
  }
}

template <Stage S>
FMOE_DEVICE void multiply_block(const ExpertsArguments& a, const PrefillBlock& block, WaveResults& sums) {
  const bf16* sources[kCopiesPerThread];
  FMOE_UNROLL
  for (int i = 0; i < kCopiesPerThread; ++i) {
    const int row = (i * kPrefillThreads + thread_index()) / kRowPacks;
    // Padding repeats the last route; its results are not stored.
    sources[i] = row < kPrefillRows
                     ? weight_row<S>(a, block.expert, block.first_pair + row / (2 * kTile), row / kTile % 2,
                                     row % kTile)
                     : input_row<S>(a, smaller(block.routes[row - kPrefillRows], a.routes - 1));
  }
  Pack* stages = shared_memory<Pack>();
  const int steps = divide_up(depth_of<S>(a), kTileDepth);
  const auto fetch = [&](int step) {
    const int at = step * kTileDepth + thread_index() % kRowPacks * 8;
    const bool present = at < depth_of<S>(a);
    if (step < steps) {
      FMOE_UNROLL
      for (int i = 0; i < kCopiesPerThread; ++i) {
        copy_async(stages + step % kPrefillStages * kStagePacks + i * kPrefillThreads + thread_index(),
                   sources[i] + (present ? at : 0), present);
      }
    }
    commit_copies();
  };
  // Routes come before padding, so a wave whose first slot is padding has nothing to multiply.
  const bool has_work = block.routes[first_route_tile() * kTile] < a.routes &&
                        unit_of<S>(block.first_pair + first_weight_tile() / 2, 0, 0) < width_of<S>(a);
  for (int step = 0; step < kPrefillStages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<kPrefillStages - 2>();
    sync_block();
    fetch(step + kPrefillStages - 1);
    if (has_work) multiply_stage(stages + step % kPrefillStages * kStagePacks, sums);
  }
}

// Goes through shared memory, so that global stores are 16 bytes wide.
template <Stage S>
FMOE_DEVICE void store_block(const ExpertsArguments& a, const PrefillBlock& block, const WaveResults& sums) {
  bf16* staged = shared_memory<bf16>();
  sync_block();
  FMOE_UNROLL
  for (int n = 0; n < kWaveRouteTiles; ++n) {
    FMOE_UNROLL
    for (int i = 0; i < kResultValues; ++i) {
      const int slot = (first_route_tile() + n) * kTile + result_column(lane_index(), i);
      const int route = block.routes[slot];
      if (route >= a.routes) continue;
      const float weight = stage_weight<S>(a, route);
      FMOE_UNROLL
      for (int m = 0; m < kWaveWeightTiles; m += 2) {
        const float first = sums[m][n].values[i] * weight;
        const float second = sums[m + 1][n].values[i] * weight;
        bf16* cell = staged + slot * kOutputPitch +
                     unit_of<S>((first_weight_tile() + m) / 2, 0, result_row(lane_index(), i));
        cell[0] = S == Stage::gate_up ? tuned_activation(a, first, second) : narrow(first);
        if (S == Stage::down) cell[kTile] = narrow(second);
      }
    }
  }
  sync_block();
  const int row_packs = unit_of<S>(kBlockPairs, 0, 0) / 8;
  for (int i = thread_index(); i < kPrefillRoutes * row_packs; i += kPrefillThreads) {
    const int slot = i / row_packs;
    const int offset = i % row_packs * 8;
    const int unit = unit_of<S>(block.first_pair, 0, 0) + offset;
    if (block.routes[slot] >= a.routes || unit >= width_of<S>(a)) continue;
    *reinterpret_cast<Pack*>(output_row<S>(a, block.routes[slot]) + unit) =
        *reinterpret_cast<const Pack*>(staged + slot * kOutputPitch + offset);
  }
}

template <Stage S>
FMOE_DEVICE void prefill_stage(const ExpertsArguments& a) {
  const int index = block_index() / a.tiles;
  if (index * kPrefillRoutes >= *a.num_post_pad) return;
  const PrefillBlock block{a.expert_ids[index], block_index() % a.tiles * kBlockPairs,
                           a.sorted_ids + index * kPrefillRoutes};
  WaveResults sums = {};
  multiply_block<S>(a, block, sums);
  store_block<S>(a, block, sums);
}

}  // namespace

FMOE_KERNEL(bf16_prefill_gate_up, kPrefillThreads, ExpertsArguments, a) { prefill_stage<Stage::gate_up>(a); }
FMOE_KERNEL(bf16_prefill_down, kPrefillThreads, ExpertsArguments, a) { prefill_stage<Stage::down>(a); }

}  // namespace fmoe::device
