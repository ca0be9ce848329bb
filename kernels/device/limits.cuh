#include "prelude.cuh"

// What `bench` holds kernels against: reading memory, and multiplying on the matrix units, with nothing else
// to do.

#if FMOE_HAS_TILES
#include "shared_tiles.cuh"
#endif

namespace fmoe::device {

FMOE_KERNEL(limits_read, kLimitThreads, LimitArguments, a) {
  const Pack* mine = static_cast<const Pack*>(a.values) + i64{block_index()} * kLimitThreads * kLimitLoads;
  u32 mixed = 0;
  FMOE_UNROLL
  for (int i = 0; i < kLimitLoads; ++i) {
    const Pack pack = load_streaming(mine + i * kLimitThreads + thread_index());
    mixed += pack.words[0] ^ pack.words[1] ^ pack.words[2] ^ pack.words[3];
  }
  if (mixed == a.unlikely) *a.sink = mixed;
}

#if FMOE_HAS_TILES

// Over the caller's values: zeros draw less power, and so run faster than real data.
FMOE_KERNEL(limits_multiply, kLimitWaves* kWave, LimitArguments, a) {
#if FMOE_WIDE_TILES
  using Units = WideTiles;
#else
  using Units = WaveTiles<false>;
#endif
  Pack* inputs = shared_memory<Pack>();
  const Pack* values = static_cast<const Pack*>(a.values);
  for (int i = thread_index(); i < kLimitRoutes * kStagePacks; i += thread_count()) inputs[i] = values[i];
  Operand weights[2];
  FMOE_UNROLL
  for (int i = 0; i < 2 * kOperandPacks; ++i) weights[i % 2].packs[i / 2] = values[4 * thread_index() + i];
  Units::publish_copies();
  sync_block();
  Result sums[2][kLimitRoutes / kTile] = {};
  FMOE_KEEP_ROLLED
  for (int step = 0; step < a.steps; ++step) {
    Units::start(sums, weights, inputs, step % 2, kLimitRoutes / kTile);
    Units::finish(sums);
  }
  u32 mixed = 0;
  FMOE_UNROLL
  for (int i = 0; i < 2 * kLimitRoutes / kTile; ++i)
    mixed ^= bits_of(sums[i % 2][i / 2].values[0]) ^ bits_of(sums[i % 2][i / 2].values[kResultValues - 1]);
  if (mixed == a.unlikely) *a.sink = mixed;
}

#endif

}  // namespace fmoe::device
