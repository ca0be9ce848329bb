#include "lora_places.cuh"
#include "panels.cuh"

// Hopper: a kernel for each of the six products. H and dH lie between them as [padded row][rank]. A gradient
// does not need the kernel just before it, so the two run together.

namespace fmoe::device {
namespace {

// It follows the stages.
template <int Panels>
FMOE_DEVICE LoraPlace& shared_place() {
  return *reinterpret_cast<LoraPlace*>(shared_memory<Pack>() + Panels * kPanelPacks);
}

FMOE_DEVICE Window rows_of(const LoraSide& side, const LoraPlace& place, int first, int end) {
  return {side.values + first_value(side, place, first), side.width, end - first, side.width};
}

FMOE_DEVICE bf16* thin_row(const LoraArguments& a, const LoraSide& side, const LoraPlace& place, int row) {
  return side.thin + i64{place.first_padded + row} * a.rank;
}

template <bool Backward, int RankPanels>
FMOE_DEVICE void shrink_panels(const LoraArguments& a) {
  constexpr int kStages = kLoraShrinkPanels / (1 + RankPanels);
  take_turn();
  const LoraPlace place = place_of_rows(a, shared_place<kLoraShrinkPanels>(), block_index());
  if (place.expert < 0) return;
  const LoraSide& from = Backward ? a.output : a.input;
  const int row = (block_index() - place.first_block) * kLoraBlockRows;
  const bool leaks = Backward && from.padded && planted(KernelFault::lora_padding_leaks);
  const Window values = rows_of(from, place, row, leaks ? place.padded : place.real);
  if (values.rows <= 0) return;
  multiply_panels<false, Backward, 1, RankPanels, kStages, false>(
      {values, weights_of(a, Backward, place.expert), from.width, thin_row(a, from, place, row), values.rows,
       a.rank, from.scale},
      0, 1);
}

template <bool Backward>
FMOE_DEVICE void expand_panels(const LoraArguments& a) {
  take_turn();
  const int row_block = block_index() / a.spans;
  const LoraPlace place =
      place_of_rows(a, shared_place<(1 + kLoraExpandPanels) * kLoraExpandStages>(), row_block);
  if (place.expert < 0) return;
  const LoraSide& to = Backward ? a.input : a.output;
  const int row = (row_block - place.first_block) * kLoraBlockRows;
  const Window thin = {thin_row(a, Backward ? a.output : a.input, place, row), a.rank, place.real - row,
                       a.rank};
  multiply_panels<false, Backward, 1, kLoraExpandPanels, kLoraExpandStages, false>(
      {thin, weights_of(a, !Backward, place.expert), a.rank, to.results + first_value(to, place, row),
       (to.padded ? place.padded : place.real) - row, to.width, to.scale},
      block_index() % a.spans * a.span_pieces, a.span_pieces);
}

template <bool OfOutput, int RankPanels>
FMOE_DEVICE void gradient_panels(const LoraArguments& a) {
  let_next_kernel_start();
  const int expert = block_index() % a.experts;
  const int first = block_index() / a.experts * a.span_pieces;
  const LoraPlace place =
      place_of_expert(a, shared_place<(kLoraGradientPanels + RankPanels) * kLoraGradientStages>(), expert);
  const LoraSide& side = OfOutput ? a.output : a.input;
  const bool leaks = !OfOutput && a.output.padded && planted(KernelFault::lora_padding_leaks);
  const int rows = leaks ? smaller(place.padded, side.rows - place.first_real) : place.real;
  const Window values = rows_of(side, place, 0, rows);
  const Window thin = {thin_row(a, OfOutput ? a.input : a.output, place, 0), a.rank, rows, a.rank};
  bf16* gradient = side.gradient + i64{expert} * a.rank * side.width;
  const int count = rows == 0 && planted(KernelFault::lora_stale_gradient) ? 0 : a.span_pieces;
  if constexpr (OfOutput) {
    multiply_panels<true, true, kLoraGradientPanels, RankPanels, kLoraGradientStages, true>(
        {values, thin, rows, gradient, side.width, a.rank, side.scale}, first, count);
  } else {
    multiply_panels<true, true, RankPanels, kLoraGradientPanels, kLoraGradientStages, false>(
        {thin, values, rows, gradient, a.rank, side.width, side.scale}, first, count);
  }
  // A kernel that started early must not also end first.
  if (block_index() == block_count() - 1) wait_for_previous_kernel();
}

}  // namespace

#define FMOE_LORA_WIDE(name, ...) \
  FMOE_KERNEL(lora_wide_##name, kPanelWaves* kWave, LoraArguments, a) { __VA_ARGS__(a); }

FMOE_LORA_WIDE(h_64, shrink_panels<false, 1>)
FMOE_LORA_WIDE(h_128, shrink_panels<false, 2>)
FMOE_LORA_WIDE(y, expand_panels<false>)
FMOE_LORA_WIDE(dh_64, shrink_panels<true, 1>)
FMOE_LORA_WIDE(dh_128, shrink_panels<true, 2>)
FMOE_LORA_WIDE(db_64, gradient_panels<true, 1>)
FMOE_LORA_WIDE(db_128, gradient_panels<true, 2>)
FMOE_LORA_WIDE(dx, expand_panels<true>)
FMOE_LORA_WIDE(da_64, gradient_panels<false, 1>)
FMOE_LORA_WIDE(da_128, gradient_panels<false, 2>)

}  // namespace fmoe::device
