#ifndef FMOE_WIDE_BF16_CUH
#define FMOE_WIDE_BF16_CUH

// bf16 in the wide kernel. The matrix units read the weights straight from the stage.

#include "weight_formats.cuh"
#include "wide_experts.cuh"

namespace fmoe::device {
namespace {

template <>
struct Wide<Bf16> : WideFormat {
  static constexpr WideShape kShape = kWideBf16;

  FMOE_DEVICE void fetch(const MatrixArguments& m, const Sources&, const Fetch& fetch) {
    const u32 pack = fetch.thread % kStagePacks;
    const int at = fetch.chunk * kStageDepth + pack * 8;
    for_my_rows<kWideRows, kStagePacks>(fetch.rows, fetch.thread, [&](int further, u32 row) {
      copy_pack(fetch.weights + 16 * swizzled(fetch.thread / kStagePacks, further, pack),
                row_of(fetch.data + 2 * at, row, 2 * m.depth), at < m.depth);
    });
  }

  template <int Sums, typename Count>
  FMOE_DEVICE void multiply(const Task&, const Chunk& chunk, Count routes, float (&sums)[2][Sums]) {
    // The shuffle tells the compiler that this is the same in every lane.
    const int first_slot = static_cast<int>(shuffle(wave_index() / 4, 0)) * 4 * kTile;
    open_batch();
    FMOE_UNROLL
    for (int i = 0; i < 2 * kStageDepth / kTile; ++i) {
      const SharedRows weights =
          moved(shared_rows(chunk.weights), i % 2 * kHalfSlots + first_slot, i / 2 * kTile);
      start_product(sums[i % 2], weights, inputs_at(chunk, i / 2 * kTile), routes);
    }
    close_batch();
    finish_batches<0>();
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
