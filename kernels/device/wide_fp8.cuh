#ifndef FMOE_WIDE_FP8_CUH
#define FMOE_WIDE_FP8_CUH

// FP8-block in the wide kernel. A weight times its scale does not fit in bf16, so each chunk's products are
// scaled as they join the sums. There are registers for the products of one tile and half of the routes.

#include "packed_tiles.cuh"
#include "wide_experts.cuh"

namespace fmoe::device {
namespace {

template <>
struct Wide<Fp8Block> : WideFormat {
  static constexpr WideShape kShape = kWideFp8;
  static constexpr int kSteps = kDecodeDepth / kTile;
  static constexpr int kMostAtOnce = kShape.most_routes / 2;
  static constexpr int kScalesAt = kWideRows * kDecodeDepth;
  static constexpr int kScales = 4;  // For each tile of each four waves.

  struct alignas(8) Scale {
    u32 word;
    u32 shift;
  };

  // A lane owns two runs of 16 weights, and pairs every other byte of a word.
  FMOE_DEVICE u32 depth_at(u32 position) {
    return position / 64 * 64 + position / 2 % 4 * 16 + position / 16 % 4 * 4 + position % 2 * 2 +
           position / 8 % 2;
  }

  // Eight lanes read from two rows at once.
  FMOE_DEVICE u32 pack_at(u32 slot, u32 pack) { return slot * kStagePacks + (pack ^ slot % 2 * 4); }

  FMOE_DEVICE void fetch(const MatrixArguments& m, const Sources&, const Fetch& fetch) {
    const u32 pack = fetch.thread % kStagePacks;
    const u8* first = fetch.data + fetch.chunk * kDecodeDepth + 16 * pack;
    Pack* mine = reinterpret_cast<Pack*>(fetch.weights) + pack_at(fetch.thread / kStagePacks, pack);
    for_my_rows<kWideRows, kStagePacks>(fetch.rows, fetch.thread, [&](int further, u32 row) {
      copy_pack(mine + further * kStagePacks, row_of(first, row, m.depth), true);
    });
    // All of a tile's rows lie in one of the format's blocks. No copy is as small as a scale, so each takes
    // the word that holds one, and a note of which half that is.
    if (fetch.thread >= kScales) return;
    const u32 row = fetch.rows[fetch.thread * kWideRows / kScales];
    const u8* scale = fetch.scales + 2 * (row / 128 * (m.depth / kDecodeDepth) + fetch.chunk);
    const u32 past_word = static_cast<u32>(reinterpret_cast<u64>(scale)) % 4;
    Scale& place = reinterpret_cast<Scale*>(fetch.weights + kScalesAt)[fetch.thread];
    place.shift = 8 * past_word;
    copy_bytes<4>(&place.word, scale - past_word, static_cast<int>(past_word) + 2);
  }

  struct Task {
    bool fnuz;
  };

  FMOE_DEVICE Task begin(const WideProjection& p, int, int) { return {p.matrix.fnuz}; }

  struct Operands {
    Pack steps[kSteps];
    float scale;
  };

  FMOE_DEVICE void unpack(const Task& task, const Chunk& chunk, int tile, Operands& operands) {
    const u32 factor = two_to_the(task.fnuz || planted(KernelFault::fn_read_as_fnuz) ? 119 : 120);
    Pack codes[2][2];  // By row, then run.
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      codes[i % 2][i / 2] = reinterpret_cast<const Pack*>(
          chunk.weights)[pack_at(my_slot(tile, i % 2), i / 2 * 4 + lane_index() % 4)];
    }
    const Scale held = reinterpret_cast<const Scale*>(chunk.weights + kScalesAt)[2 * tile + wave_index() / 4];
    operands.scale = widen(static_cast<bf16>(held.word >> held.shift));
    FMOE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      FMOE_UNROLL
      for (int i = 0; i < 4; ++i)
        operands.steps[step].words[i] =
            times(extended_fp8_pair(codes[i % 2][step / 4].words[step % 4], i / 2), factor);
      hold(operands.steps[step]);
    }
  }

  template <typename Count>
  FMOE_DEVICE void start(float* products, const Operands& operands, const Chunk& chunk, int first,
                         Count part) {
    open_batch();
    FMOE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const SharedRows inputs = moved(inputs_at(chunk, step * kTile), first, 0);
      if (step > 0) {
        start_product(products, operands.steps[step], inputs, part);
      } else if (first > 0) {
        start_over(products, operands.steps[step], inputs, part);
      } else {
        start_first_product(products, operands.steps[step], inputs, part);
      }
    }
    close_batch();
  }

  template <typename Count>
  FMOE_DEVICE void add_products(float* sums, float* products, float scale, Count part) {
    hold_sums(products, part);
    FMOE_UNROLL
    for (int i = 0; i < part.count / 2; ++i) sums[i] += products[i] * scale;
    hold_sums(sums, part);
  }

  template <int Sums, typename Count>
  FMOE_DEVICE void multiply(const Task& task, const Chunk& chunk, Count routes, float (&sums)[2][Sums]) {
    const auto part = part_of<kMostAtOnce>(routes);
    FMOE_UNROLL
    for (int tile = 0; tile < 2; ++tile) {
      float products[kMostAtOnce / 2];
      Operands operands;
      unpack(task, chunk, tile, operands);
      FMOE_UNROLL
      for (int first = 0; first < routes.count; first += part.count) {
        start(products, operands, chunk, first, part);
        finish_batches<0>();
        add_products(sums[tile] + first / 2, products, operands.scale, part);
      }
    }
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
