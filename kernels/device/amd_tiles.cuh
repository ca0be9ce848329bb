#ifndef FMOE_AMD_TILES_CUH
#define FMOE_AMD_TILES_CUH

// multiply_tiles over AMD's 16x16x16 instructions. The HIP prelude supplies them, and the cpu back end models
// their documented lane layouts, so this indexing runs in both.

namespace fmoe::device {

#if FMOE_WAVE == 64

FMOE_DEVICE void multiply_amd_tiles(Result& result, const Operand& a, const Operand& b) {
  mfma(result, a.packs[0].words, b.packs[0].words);
  mfma(result, a.packs[0].words + 2, b.packs[0].words + 2);
}

#else

FMOE_DEVICE Pack either(bool second, const Pack& a, const Pack& b) {
  Pack chosen;
  FMOE_UNROLL
  for (int i = 0; i < 4; ++i) chosen.words[i] = second ? b.words[i] : a.words[i];
  return chosen;
}

// A lane holds two rows at one depth, and WMMA wants row lane % 16 alone. After a trade with the lane eight
// away, it has that row at two depths.
FMOE_DEVICE Operand one_row_per_lane(const Operand& operand) {
  const bool upper = (thread_index() & 8) != 0;
  const Pack received = from_lane_xor<8>(either(upper, operand.packs[1], operand.packs[0]));
  return {{either(upper, operand.packs[0], received), either(upper, received, operand.packs[1])}};
}

// On gfx11 each lane needs 16 depths, the same in both halves of the wave.
FMOE_DEVICE Operand in_both_halves(const Pack& mine) {
  const bool upper = (thread_index() & 16) != 0;
  const Pack theirs = from_lane_xor<16>(mine);
  return {{either(upper, mine, theirs), either(upper, theirs, mine)}};
}

FMOE_DEVICE void multiply_amd_tiles(Result& result, const Operand& a, const Operand& b) {
  const Operand rows = one_row_per_lane(a);
  const Operand columns = one_row_per_lane(b);
  FMOE_UNROLL
  for (int pack = 0; pack < 2; ++pack) {
    if (rdna_generation() == 12) {
      wmma_gfx12(result, rows.packs[pack], columns.packs[pack]);
    } else {
      const Operand left = in_both_halves(rows.packs[pack]);
      wmma_gfx11(result, left, in_both_halves(columns.packs[pack]));
    }
  }
}

#endif

}  // namespace fmoe::device

#endif
