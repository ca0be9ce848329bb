#ifndef FMOE_WIDE_FP4_CUH
#define FMOE_WIDE_FP4_CUH

// The FP4 formats in the wide kernel. Their scales go into the operands, which stay exact.

#include "packed_tiles.cuh"
#include "wide_experts.cuh"

namespace fmoe::device {
namespace {

// Multiplies a chunk, 16 of its depth at a time. unpack(step, tile, word) gives a word of an operand, and
// runs while the matrix units take the step before. Where the wave `needs_more`, further_factors() multiplies
// it.
template <int Sums, typename Count, typename Unpack, typename Factors>
FMOE_DEVICE void multiply_unpacked(const Chunk& chunk, Count routes, float (&sums)[2][Sums], Unpack unpack,
                                   bool needs_more, Factors further_factors) {
  // With few routes the products are too short to hide anything, and longer batches mean fewer waits.
  constexpr int kSteps = 2 * Sums == kFewWideRoutes ? 4 : 1;
  FMOE_UNROLL
  for (int first = 0; first < kDecodeDepth / kTile; first += kSteps) {
    Pack weights[2 * kSteps];
    FMOE_UNROLL
    for (int i = 0; i < 8 * kSteps; ++i)
      weights[i / 4].words[i % 4] = unpack(first + i / 8, i / 4 % 2, i % 4);
    if (needs_more) {
      FMOE_UNROLL
      for (int i = 0; i < 8 * kSteps; ++i) {
        u32& pair = weights[i / 4].words[i % 4];
        pair = times(pair, further_factors(first + i / 8, i / 4 % 2, i % 4));
      }
    }
    FMOE_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i) hold(weights[i]);
    open_batch();
    FMOE_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i)
      start_product(sums[i % 2], weights[i], inputs_at(chunk, (first + i / 2) * kTile), routes);
    close_batch();
    finish_batches<kSteps == 1 ? 1 : 0>();
  }
  if (kSteps == 1) finish_batches<0>();
}

// An E8M0 scale is applied as two factors. The first also makes up for tiny_pair()'s 2^-126, which leaves it
// room only for scales up to two. The second is the rest, which is left out unless a byte of `all_scales` may
// need it.
template <int Sums, typename Count, typename Scale, typename TinyPair>
FMOE_DEVICE void multiply_e8m0(const Chunk& chunk, Count routes, float (&sums)[2][Sums], u32 all_scales,
                               Scale scale, TinyPair tiny_pair) {
  const auto unpack = [&](int step, int tile, int word) {
    const u32 code = scale(step, tile, word) - (planted(KernelFault::scale_bias) ? 1 : 0);
    return times(tiny_pair(step, tile, word), twice((smaller(code, 128U) + 126) << 7));
  };
  const auto second_factors = [&](int step, int tile, int word) {
    return twice((larger(scale(step, tile, word), 128U) - 1) << 7);
  };
  multiply_unpacked(chunk, routes, sums, unpack, ballot((all_scales & 0x80808080) != 0) != 0, second_factors);
}

// DS-FP4 and NVFP4. As in the other kernels, a lane owns 32 consecutive weights of a row, and pairs each with
// the one four on. A stage has 64 bytes of codes for each slot. A copy costs the same however few its bytes,
// so the scales of several chunks follow the codes of the first: a pack for each slot.
template <int ValuesOfScale>
struct WideFp4Rows : WideFormat {
  static constexpr int kCodeBytes = kDecodeDepth / 2;
  static constexpr int kScalesAt = kWideRows * kCodeBytes;
  static constexpr int kScaledChunks = sizeof(Pack) * ValuesOfScale / kDecodeDepth;

  FMOE_DEVICE u32 depth_at(u32 position) {
    return position / 2 % 4 * 32 + position / 32 * 8 + position / 8 % 4 + position % 2 * 4;
  }

  // `Width` bytes of each row of an array, from byte `first` on.
  template <int Width>
  FMOE_DEVICE void fetch_array(const Fetch& fetch, const u8* array, u32 pitch, u32 first, u8* slots) {
    constexpr int kSharers = Width / sizeof(Pack);
    if (pitch % sizeof(Pack) == 0) {
      const u32 at = first + fetch.thread % kSharers * 16;
      for_my_rows<kWideRows, kSharers>(fetch.rows, fetch.thread, [&](int further, u32 row) {
        copy_pack(slots + fetch.thread * 16 + further * Width, row_of(array + at, row, pitch), at < pitch);
      });
    } else if (pitch % 4 == 0) {
      fetch_unaligned<Width, 4>(fetch, array, pitch, first, slots);
    } else {
      fetch_unaligned<Width, 1>(fetch, array, pitch, first, slots);
    }
  }

  // No asynchronous copy is as small as a byte.
  template <int Width, int Bytes>
  FMOE_DEVICE void fetch_unaligned(const Fetch& fetch, const u8* array, u32 pitch, u32 first, u8* slots) {
    FMOE_KEEP_ROLLED
    for (u32 i = fetch.thread * Bytes; i < kWideRows * Width; i += kFetchingThreads * Bytes) {
      const u32 at = first + i % Width;
      const u8* source = row_of(array + at, fetch.rows[i / Width], pitch);
      if (Bytes == 1) {
        slots[i] = at < pitch ? *source : 0;
      } else {
        copy_bytes<4>(slots + i, source, at < pitch ? 4 : 0);
      }
    }
  }

  FMOE_DEVICE void fetch(const MatrixArguments& m, const Fetch& fetch) {
    const u32 depth = m.depth;
    const u32 chunk = fetch.chunk;
    fetch_array<kCodeBytes>(fetch, fetch.data, depth / 2, chunk * kCodeBytes, fetch.weights);
    if (chunk % kScaledChunks != 0) return;
    fetch_array<16>(fetch, fetch.scales, depth / ValuesOfScale, chunk / kScaledChunks * 16,
                    fetch.weights + kScalesAt);
  }

  struct Task {
    u32 scales[2][2];  // Of the lane's rows. Each chunk moves the next one's down by a byte.
  };

  FMOE_DEVICE Task begin(const WideProjection&, int, int) { return {}; }

  FMOE_DEVICE u32 tiny_pair(const Pack (&codes)[2][2], int step, int tile, int word) {
    return tiny_fp4_pair(codes[tile][word % 2].words[step / 2], step % 2 * 2 + word / 2);
  }

  // pick(pack) takes a lane's scales from a row's.
  template <typename Pick>
  FMOE_DEVICE void read_rows(Task& task, const Chunk& chunk, Pack (&codes)[2][2], Pick pick) {
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i) {
      codes[i / 2][i % 2] =
          reinterpret_cast<const Pack*>(chunk.weights)[my_slot(i / 2, i % 2) * 4 + lane_index() % 4];
      task.scales[i / 2][i % 2] >>= 8;
    }
    if (chunk.index % kScaledChunks != 0) return;
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i)
      task.scales[i / 2][i % 2] =
          pick(reinterpret_cast<const Pack*>(chunk.weights + kScalesAt)[my_slot(i / 2, i % 2)]);
  }
};

template <>
struct Wide<DsFp4> : WideFp4Rows<32> {
  static constexpr WideShape kShape = kWideDsFp4;

  template <int Sums, typename Count>
  FMOE_DEVICE void multiply(Task& task, const Chunk& chunk, Count routes, float (&sums)[2][Sums]) {
    Pack codes[2][2];
    read_rows(task, chunk, codes, [](const Pack& scales) { return column_of(scales, lane_index() % 4); });
    const auto scale = [&](int, int tile, int word) { return byte_of(task.scales[tile][word % 2], 0); };
    const u32 all_scales = task.scales[0][0] | task.scales[0][1] | task.scales[1][0] | task.scales[1][1];
    multiply_e8m0(chunk, routes, sums, all_scales, scale,
                  [&](int step, int tile, int word) { return tiny_pair(codes, step, tile, word); });
  }
};

template <>
struct Wide<Nvfp4> : WideFp4Rows<16> {
  static constexpr WideShape kShape = kWideNvfp4;
  static constexpr float kTermScale = Tiles<Nvfp4>::kTermScale;

  template <int Sums, typename Count>
  FMOE_DEVICE void multiply(Task& task, const Chunk& chunk, Count routes, float (&sums)[2][Sums]) {
    Pack codes[2][2];
    read_rows(task, chunk, codes, [](const Pack& scales) {
      const u16* mine = reinterpret_cast<const u16*>(&scales) + lane_index() % 4;
      return alternate_bytes(mine[0], mine[4]);
    });
    const auto unpack = [&](int step, int tile, int word) {
      const u32 both = Nvfp4Row::factors(extended_fp8_pair(task.scales[tile][word % 2], 0));
      return times(tiny_pair(codes, step, tile, word),
                   step < 4 ? low_halves(both, both) : high_halves(both, both));
    };
    multiply_unpacked(chunk, routes, sums, unpack, false, [](int, int, int) { return 0U; });
  }
};

// MXFP4 is transposed. A stage has 64 lines of codes and four of scales, with a byte for each place. One word
// has a lane's four rows, and each byte is a pair of weights in the order of the inputs.
template <>
struct Wide<Mxfp4> : WideFormat {
  static constexpr WideShape kShape = kWideMxfp4;
  static constexpr int kCodeLines = kDecodeDepth / 2;
  static constexpr int kPitch = kWideRows + 32;  // Spreads a wave's four lines over the banks.

  FMOE_DEVICE void fetch(const MatrixArguments& m, const Fetch& fetch) {
    constexpr int kPacks = kWideRows / 16;
    const int first_line = fetch.thread / kPacks;
    const int place = fetch.thread % kPacks * 16;
    const int row = fetch.piece * kWideRows + place;
    if (row >= m.rows) return;
    u8* mine = fetch.weights + first_line * kPitch + place;
    FMOE_UNROLL
    for (int lines = 0; lines < kCodeLines; lines += kFetchingThreads / kPacks) {
      const int line = fetch.chunk * kCodeLines + first_line + lines;
      if (first_line + lines >= kCodeLines) continue;
      copy_pack(mine + lines * kPitch, row_of(fetch.data + row, line, m.rows), 2 * line < m.depth);
    }
    if (first_line >= kPackedSteps) return;
    const int block = fetch.chunk * kPackedSteps + first_line;
    copy_pack(mine + kCodeLines * kPitch, row_of(fetch.scales + row, block, m.rows), 32 * block < m.depth);
  }

  template <int Sums, typename Count>
  FMOE_DEVICE void multiply(const Task&, const Chunk& chunk, Count routes, float (&sums)[2][Sums]) {
    const u8* mine = chunk.weights + thread_index() / 4 * 4;
    const auto word_of = [&](int line) { return *reinterpret_cast<const u32*>(mine + line * kPitch); };
    u32 codes[kDecodeDepth / 8];
    u32 scales[kPackedSteps];
    FMOE_UNROLL
    for (int i = 0; i < kDecodeDepth / 8; ++i) codes[i] = word_of(4 * i + lane_index() % 4);
    FMOE_UNROLL
    for (int i = 0; i < kPackedSteps; ++i) scales[i] = word_of(kCodeLines + i);
    const auto scale = [&](int step, int tile, int word) {
      return byte_of(scales[step / 2], word % 2 * 2 + tile);
    };
    const auto tiny_pair = [&](int step, int tile, int word) {
      // A code at the top of its byte has its sign extended, and is then two places short of tiny_fp4_pair().
      const u32 bytes = codes[2 * step + word / 2];
      return extend_bytes(bytes << 4, bytes, word % 2 * 2 + tile) << 2 & 0x81C081C0;
    };
    multiply_e8m0(chunk, routes, sums, scales[0] | scales[1] | scales[2] | scales[3], scale, tiny_pair);
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
