#ifndef FMOE_Q4_SLOTS_CUH
#define FMOE_Q4_SLOTS_CUH

namespace fmoe {

// Q4_0's blocks are only 2-byte aligned, so a row's slot in shared memory holds the aligned packs that four
// of them touch. This size also spreads a wave's rows over the banks.
constexpr int kQ4SlotBytes = 112;

}  // namespace fmoe

#endif
