#ifndef FMOE_WIDE_Q4_0_CUH
#define FMOE_WIDE_Q4_0_CUH

// Q4_0 in the wide kernel. Weights and inputs both have a scale for each 32 of the depth, so the matrix units
// multiply codes, and every block's products are scaled as they join the sums.

#include "packed_tiles.cuh"
#include "q4_slots.cuh"
#include "wide_experts.cuh"

namespace fmoe::device {
namespace {

// Rows are only 2-byte aligned, so a slot holds the aligned packs that a row's four blocks touch. The inputs'
// scales follow the slots, by block.
template <>
struct Wide<Q4> : WideFormat {
  static constexpr WideShape kShape = kWideQ4;
  static constexpr int kChunkBytes = kPackedSteps * Q4::kBlockBytes;
  static constexpr int kInputScalesAt = kWideRows * kQ4SlotBytes;

  FMOE_DEVICE u32 row_bytes(const MatrixArguments& m) { return m.depth / 32 * Q4::kBlockBytes; }

  // Packs past the expert's end repeat its last. No block that is multiplied lies in them.
  FMOE_DEVICE void fetch(const MatrixArguments& m, const Sources&, const Fetch& fetch) {
    constexpr int kPacks = 6;
    const u32 pack = fetch.thread % kPacks;
    const u32 first = fetch.chunk * kChunkBytes + 16 * pack;
    const u32 last = static_cast<u32>(m.data_bytes) - 16;
    u8* mine = fetch.weights + fetch.thread / kPacks * kQ4SlotBytes + 16 * pack;
    for_my_rows<kWideRows, kPacks>(fetch.rows, fetch.thread, [&](int further, u32 row) {
      copy_pack(mine + further * kQ4SlotBytes,
                fetch.data + smaller((row * row_bytes(m) + first) & ~15U, last), true);
    });
  }

  // The four routes that a lane has in each tile of them are put side by side.
  FMOE_DEVICE float* input_scale(u8* weights, u32 block, u32 route) {
    const u32 place = route / kTile * kTile + route / 2 % 4 * 4 + route / 8 % 2 * 2 + route % 2;
    return reinterpret_cast<float*>(weights + kInputScalesAt) + block * kShape.most_routes + place;
  }

  struct Task {
    u32 starts[2][2];  // Of the lane's rows, in a stage of an even chunk.
    int blocks;
  };

  FMOE_DEVICE Task begin(const WideProjection& p, int, int piece) {
    const MatrixArguments& m = p.matrix;
    Task task;
    task.blocks = static_cast<int>(shuffle(m.depth / 32, 0));
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int slot = my_slot(i / 2, i % 2);
      const u32 row = row_at<Q4>(p, piece, place_of(slot));
      task.starts[i / 2][i % 2] = slot * kQ4SlotBytes + row * row_bytes(m) % 16;
    }
    return task;
  }

  struct Block {
    Pack weights[2];
    float scales[2];
  };

  // Byte j of a block has weights j and j + 16, so two loads give a lane its eight in the order of the
  // inputs.
  FMOE_DEVICE Block unpack(const Task& task, const Chunk& chunk, int index, int tile) {
    Block block;
    FMOE_UNROLL
    for (int lower = 0; lower < 2; ++lower) {
      const u8* bytes =
          chunk.weights + (task.starts[tile][lower] ^ chunk.index % 2 * 8) + index * Q4::kBlockBytes;
      block.scales[lower] = from_fp16(half_at(bytes, 0));
      const u8* mine = bytes + 2 + lane_index() % 4 * 2;
      const u32 pairs = alternate_bytes(half_at(mine, 0), half_at(mine, 4));
      FMOE_UNROLL
      for (int i = 0; i < 4; ++i) {
        // 0x4300 is 128, whose last bit is worth one; 0xC308 is -136.
        block.weights[i % 2].words[i / 2 * 2 + lower] =
            fma_pairs(masked_into(pairs >> 4 * i, 0x000F000F, twice(0x4300)), twice(0x3F80), twice(0xC308));
      }
    }
    return block;
  }

  template <int Sums, typename Count>
  FMOE_DEVICE void multiply(const Task& task, const Chunk& chunk, Count routes, float (&sums)[2][Sums]) {
    const Pack* input_scales =
        reinterpret_cast<const Pack*>(chunk.weights + kInputScalesAt) + lane_index() % 4;
    const int blocks_here = smaller(task.blocks - chunk.index * kPackedSteps, kPackedSteps);
    Block blocks[2] = {unpack(task, chunk, 0, 0)};
    // Unrolled, the compiler would put off the scaling until it ran out of registers.
    FMOE_KEEP_ROLLED
    for (int index = 0; index < blocks_here; ++index, input_scales += kShape.most_routes / 4) {
      const SharedRows inputs = moved(chunk.inputs, index / 2 * chunk.half_rows, index % 2 * 32);
      float products[2][Sums];
      float scales[2][2];
      Pack mine[Sums / 8];
      const auto start = [&](int tile) {
        hold(blocks[tile].weights[0]);
        hold(blocks[tile].weights[1]);
        open_batch();
        start_first_product(products[tile], blocks[tile].weights[0], inputs, routes);
        start_product(products[tile], blocks[tile].weights[1], moved(inputs, 0, kTile), routes);
        close_batch();
        scales[tile][0] = blocks[tile].scales[0];
        scales[tile][1] = blocks[tile].scales[1];
      };
      const auto scale = [&](int tile) {
        hold_sums(products[tile], routes);
        FMOE_UNROLL
        for (int i = 0; i < routes.count / 2; ++i) {
          const float input_scale = float_from_bits(mine[i / 8].words[i / 4 % 2 * 2 + i % 2]);
          sums[tile][i] += products[tile][i] * scales[tile][i / 2 % 2] * input_scale;
        }
        hold_sums(sums[tile], routes);
      };
      start(0);
      FMOE_UNROLL
      for (int i = 0; i < routes.count / kTile; ++i) mine[i] = input_scales[4 * i];
      blocks[1] = unpack(task, chunk, index, 1);
      finish_batches<0>();
      scale(0);
      start(1);
      blocks[0] = unpack(task, chunk, index + 1, 0);
      finish_batches<0>();
      scale(1);
    }
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
