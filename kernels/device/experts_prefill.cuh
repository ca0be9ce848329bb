#include "prefill_block.cuh"
#include "weight_formats.cuh"

// Many routes for each expert, in bf16. Weights and inputs both reach the matrix units through a pipeline of
// asynchronous copies. A stage holds the waves' first tiles, their second tiles, and the routes.

namespace fmoe::device {
namespace {

template <typename G, Stage S>
FMOE_DEVICE void bf16_prefill(const ExpertsArguments& a) {
  constexpr int kHalf = G::kWaves * kTile;
  constexpr int kRows = 2 * kHalf + G::kRoutes;
  constexpr int kRowsAtOnce = G::kWaves * kWave / kStagePacks;
  constexpr int kCopies = kRows / kRowsAtOnce;
  constexpr int kWeightCopies = 2 * kHalf / kRowsAtOnce;
  const PrefillBlock block = prefill_block<G, S, G::kRoutes>(a);
  if (block.expert < 0) return;
  const int first_row = thread_index() / kStagePacks;
  const int pack = thread_index() % kStagePacks;
  const bf16* sources[kCopies];
  int my_routes = 0;
  FMOE_UNROLL
  for (int i = 0; i < kCopies; ++i) {
    const int row = i * kRowsAtOnce + first_row;
    if (i < kWeightCopies) {
      sources[i] =
          weight_row<S>(a, block.expert, block.first_pair + row % kHalf / kTile, row / kHalf, row % kTile);
    } else {
      const int route = block.routes[row - 2 * kHalf];
      sources[i] = input_row<S>(a, smaller(route, a.routes - 1));
      my_routes += route < a.routes ? 1 : 0;
    }
    sources[i] += pack * 8;
  }
  const auto stage = [](int index) {
    return shared_memory<Pack>() + static_cast<u32>(index) % G::kStages * kRows * kStagePacks;
  };
  const int count = divide_up(depth_of<S>(a), kStageDepth);
  const int my_pack = shared_pack(first_row, pack);
  const auto fetch = [&](int index) {
    const bool present = index * kStageDepth + pack * 8 < depth_of<S>(a);
    Pack* mine = stage(index) + my_pack;
    if (index < count) {
      FMOE_UNROLL
      for (int i = 0; i < kCopies; ++i) {
        // Whatever a padding row holds reaches only its own sums, which are not stored.
        if (i < kWeightCopies || i - kWeightCopies < my_routes)
          copy_async(mine + i * kRowsAtOnce * kStagePacks, sources[i], present);
        sources[i] += kStageDepth;
      }
    }
    commit_copies();
  };

  Result sums[2][G::kRoutes / kTile] = {};
  FMOE_KEEP_ROLLED
  for (int index = 0; index < G::kStages - 1; ++index) fetch(index);
  FMOE_KEEP_ROLLED
  for (int index = 0; index < count; ++index) {
    wait_for_copies<G::kStages - 2>();
    G::publish_copies();
    sync_block();
    const Pack* const weights[2] = {stage(index), stage(index) + kHalf * kStagePacks};
    fetch(index + G::kStages - 1);
    G::start(sums, weights, stage(index) + 2 * kHalf * kStagePacks, block.live_tiles);
    G::finish(sums);
  }
  store_block<G, Bf16, PlainLayout, S>(a, block, sums);
}

}  // namespace

#define FMOE_BF16_PREFILL(name, F, G)                                                                        \
  FMOE_KERNEL(name##_gate_up, G::kWaves* kWave, ExpertsArguments, a) { bf16_prefill<G, Stage::gate_up>(a); } \
  FMOE_KERNEL(name##_down, G::kWaves* kWave, ExpertsArguments, a) { bf16_prefill<G, Stage::down>(a); }

FMOE_NARROW_KERNELS(FMOE_BF16_PREFILL, bf16, Bf16)

}  // namespace fmoe::device
