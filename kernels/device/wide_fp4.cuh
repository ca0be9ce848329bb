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
  constexpr int kSteps = 2 * Sums <= kMostFewRoutes ? 2 : 1;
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

template <int Count, int Sums, typename Unpack>
FMOE_DEVICE void multiply_by_wave(const Chunk& chunk, float (&sums)[2][Sums], Unpack unpack) {
  FMOE_UNROLL
  for (int depth = 0; depth < kDecodeDepth; depth += kTileDepth) {
    Operand routes = {};
    FMOE_UNROLL
    for (int pack = 0; pack < Count / 8; ++pack)
      routes.packs[pack] =
          read_operand(chunk.inputs, depth / kStageDepth * chunk.half_rows + 8 * pack, depth % kStageDepth);
    FMOE_UNROLL
    for (int tile = 0; tile < 2; ++tile) {
      Operand weights;
      Result result = {};
      FMOE_UNROLL
      for (int i = 0; i < 8; ++i)
        weights.packs[i % 2].words[i / 2] = unpack(depth / kTile + i / 4, tile, i % 4);
      FMOE_UNROLL
      for (int i = 0; i < Count / 2; ++i) result.values[i] = sums[tile][i];
      multiply_columns<Count>(result, weights, routes);
      FMOE_UNROLL
      for (int i = 0; i < Count / 2; ++i) sums[tile][i] = result.values[i];
    }
  }
}

// The same with no wgmma, so that no wave waits for another or for its own products.
template <int Sums, int Count, typename Unpack, typename Factors>
FMOE_DEVICE void multiply_unpacked(const Chunk& chunk, WaveRoutes<Count>, float (&sums)[2][Sums],
                                   Unpack unpack, bool needs_more, Factors further_factors) {
  if (!needs_more) return multiply_by_wave<Count>(chunk, sums, unpack);
  multiply_by_wave<Count>(chunk, sums, [&](int step, int tile, int word) {
    return times(unpack(step, tile, word), further_factors(step, tile, word));
  });
}

// Whether a lane of the wave has an E8M0 scale of two or more, in any byte.
FMOE_DEVICE bool has_large_scale(u32 scales) { return ballot((scales & 0x80808080) != 0) != 0; }

// An E8M0 scale is applied as two factors. The first also makes up for tiny_pair()'s 2^-126, which leaves it
// room only for scales up to two. The second is the rest, which is left out unless the wave
// has_large_scale().
template <int Sums, typename Count, typename Scale, typename TinyPair>
FMOE_DEVICE void multiply_e8m0(const Chunk& chunk, Count routes, float (&sums)[2][Sums], bool has_large,
                               Scale scale, TinyPair tiny_pair) {
  const auto unpack = [&](int step, int tile, int word) {
    const u32 code = scale(step, tile, word) - (planted(KernelFault::scale_bias) ? 1 : 0);
    return times(tiny_pair(step, tile, word), twice((smaller(code, 128U) + 126) << 7));
  };
  const auto second_factors = [&](int step, int tile, int word) {
    return twice((larger(scale(step, tile, word), 128U) - 1) << 7);
  };
  multiply_unpacked(chunk, routes, sums, unpack, has_large, second_factors);
}

// DS-FP4 and NVFP4. As in the other kernels, a lane owns 32 consecutive weights of a row, and pairs each with
// the one four on. A stage has 64 bytes of codes for each slot. A copy costs the same however few its bytes,
// so the scales of several chunks follow the codes of the first: a pack for each slot.
template <int ValuesOfScale>
struct WideFp4Rows : WideFormat {
  static constexpr int kCodeBytes = kDecodeDepth / 2;
  static constexpr int kScalesAt = kWideRows * kCodeBytes;
  static constexpr int kScaledChunks = sizeof(Pack) * ValuesOfScale / kDecodeDepth;
  static constexpr bool kTakesWaveRoutes = true;

  FMOE_DEVICE u32 depth_at(u32 position) {
    return position / 2 % 4 * 32 + position / 32 * 8 + position / 8 % 4 + position % 2 * 4;
  }

  // Where a thread's packs of an array start, if it copies `Width` bytes of each row at a time. Unpacking
  // leaves the fetching waves few turns, so they work these out only once for a task.
  template <int Width>
  struct Offsets {
    static constexpr int kPacks = kWideRows * Width / sizeof(Pack);
    static constexpr int kCount = (kPacks + kFetchingThreads - 1) / kFetchingThreads;
    u32 bytes[kCount];
  };

  static constexpr bool kKeepsSources = true;
  struct Sources {
    Offsets<kCodeBytes> codes;
    Offsets<16> scales;
  };

  template <int Width>
  FMOE_DEVICE Offsets<Width> offsets_of(const int* rows, u32 pitch, u32 thread) {
    Offsets<Width> offsets;
    FMOE_UNROLL
    for (int i = 0; i < offsets.kCount; ++i) {
      const u32 at = 16 * (thread + i * kFetchingThreads);
      offsets.bytes[i] = rows[at / Width % kWideRows] * pitch + at % Width;
    }
    return offsets;
  }

  FMOE_DEVICE Sources sources(const MatrixArguments& m, const int* rows, u32 thread) {
    return {offsets_of<kCodeBytes>(rows, m.depth / 2, thread),
            offsets_of<16>(rows, m.depth / ValuesOfScale, thread)};
  }

  // `Width` bytes of each row of an array, from byte `first` on.
  template <int Width>
  FMOE_DEVICE void fetch_array(const Fetch& fetch, const Offsets<Width>& offsets, const u8* array, u32 pitch,
                               u32 first, u8* slots) {
    if (pitch % sizeof(Pack) == 0) {
      const bool present = first + 16 * fetch.thread % Width < pitch;
      FMOE_UNROLL
      for (int i = 0; i < offsets.kCount; ++i) {
        if (i + 1 < offsets.kCount || fetch.thread <= (offsets.kPacks - 1) % kFetchingThreads)
          copy_pack(slots + 16 * fetch.thread + 16 * i * kFetchingThreads, array + first + offsets.bytes[i],
                    present);
      }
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

  FMOE_DEVICE void fetch(const MatrixArguments& m, const Sources& sources, const Fetch& fetch) {
    const u32 depth = m.depth;
    const u32 chunk = fetch.chunk;
    fetch_array(fetch, sources.codes, fetch.data, depth / 2, chunk * kCodeBytes, fetch.weights);
    if (chunk % kScaledChunks != 0) return;
    fetch_array(fetch, sources.scales, fetch.scales, depth / ValuesOfScale, chunk / kScaledChunks * 16,
                fetch.weights + kScalesAt);
  }

  struct Task {
    u32 scales[2][2];  // Of the lane's rows, for kScaledChunks.
    bool has_large;    // DS-FP4 only.
  };

  FMOE_DEVICE Task begin(const WideProjection&, int, int) { return {}; }

  FMOE_DEVICE u32 tiny_pair(const Pack (&codes)[2][2], int step, int tile, int word) {
    return tiny_fp4_pair(codes[tile][word % 2].words[step / 2], step % 2 * 2 + word / 2);
  }

  // pick(pack) takes a lane's scales from a row's.
  template <typename Pick>
  FMOE_DEVICE void read_rows(Task& task, const Chunk& chunk, Pack (&codes)[2][2], Pick pick) {
    FMOE_UNROLL
    for (int i = 0; i < 4; ++i)
      codes[i / 2][i % 2] =
          reinterpret_cast<const Pack*>(chunk.weights)[my_slot(i / 2, i % 2) * 4 + lane_index() % 4];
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
    read_rows(task, chunk, codes, [](Pack scales) { return column_of(scales, lane_index() % 4); });
    const u32 place = static_cast<u32>(chunk.index) % kScaledChunks;
    if (place == 0)
      task.has_large =
          has_large_scale(task.scales[0][0] | task.scales[0][1] | task.scales[1][0] | task.scales[1][1]);
    const auto scale = [&](int, int tile, int word) {
      return chosen_byte(task.scales[tile][word % 2], place);
    };
    multiply_e8m0(chunk, routes, sums, task.has_large, scale,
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
      const u32 both = Nvfp4Row::factors(extended_fp8_pair(task.scales[tile][word % 2], chunk.index & 1));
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
  static constexpr bool kTakesWaveRoutes = true;
  static constexpr int kCodeLines = kDecodeDepth / 2;
  static constexpr int kPitch = kWideRows + 32;  // Spreads a wave's four lines over the banks.

  FMOE_DEVICE void fetch(const MatrixArguments& m, const Sources&, const Fetch& fetch) {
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
    multiply_e8m0(chunk, routes, sums, has_large_scale(scales[0] | scales[1] | scales[2] | scales[3]), scale,
                  tiny_pair);
  }
};

}  // namespace
}  // namespace fmoe::device

#endif
