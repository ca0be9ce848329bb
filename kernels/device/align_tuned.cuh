#include "prelude.cuh"

// A histogram in shared memory, a scan and a scatter: one block for small batches, two launches for large.

namespace fmoe::device {

// Triton 3.8 folds comparisons on a histogram to false. Up to this many routes that spoils the block
// labels; above it, the total.
constexpr int kFoldSwitch = 1024;

// The bin of a route, or -1 when it is dropped.
FMOE_DEVICE int bin_of(const AlignArguments& a, int route) {
  const int id = a.ids[route];
  if (planted(KernelFault::align_drops_extra_expert) && id == a.bins - 1) return -1;
  if (planted(KernelFault::align_keeps_negative_ids) && id < 0) return 0;
  if (planted(KernelFault::align_1024_experts) && id >= 1024) return -1;
  return id >= 0 && id < a.bins ? id : -1;
}

// A division takes as long as a barrier, and blocks are nearly always a power of two.
FMOE_DEVICE int block_of(const AlignArguments& a, int slot) {
  return a.block_bits >= 0 ? slot >> a.block_bits : slot / a.block;
}

FMOE_DEVICE int padded(const AlignArguments& a, int count) {
  return block_of(a, count + a.block - 1) * a.block;
}

FMOE_DEVICE void clear_shared(int* values, int count) {
  for (int i = thread_index(); i < count; i += thread_count()) values[i] = 0;
  sync_block();
}

// Calls visit(bin, offset, count) once for each bin, and returns the padded total to every thread.
template <typename Visit>
FMOE_DEVICE int scan_bins(const AlignArguments& a, const int* counts, int* wave_totals, Visit visit) {
  const int per_thread = a.bins <= thread_count() ? 1 : divide_up(a.bins, thread_count());
  const int first = thread_index() * per_thread;
  const int end = smaller(first + per_thread, a.bins);
  int mine = 0;
  for (int bin = first; bin < end; ++bin) mine += padded(a, counts[bin]);
  const int within_wave = wave_inclusive_scan(mine);
  if (lane_index() == kWave - 1) wave_totals[wave_index()] = within_wave;
  sync_block();
  const int wave_total = lane_index() < wave_count() ? wave_totals[lane_index()] : 0;
  const int across_waves = wave_inclusive_scan(wave_total);
  int offset = static_cast<int>(shuffle(across_waves - wave_total, wave_index())) + within_wave - mine;
  for (int bin = first; bin < end; ++bin) {
    const int count = counts[bin];
    visit(bin, offset, count);
    offset += padded(a, count);
  }
  return static_cast<int>(shuffle(across_waves, kWave - 1));
}

FMOE_DEVICE void place_route(const AlignArguments& a, int route, int bin, int slot) {
  a.sorted_ids[slot] = planted(KernelFault::align_token_indices) ? route / a.top_k : route;
  const bool folded = planted(KernelFault::histogram_fold) && a.routes <= kFoldSwitch;
  const int block = block_of(a, slot);
  if (slot == block * a.block) a.expert_ids[block] = folded ? 0 : bin;
}

FMOE_DEVICE void publish_total(const AlignArguments& a, int total) {
  if (global_index() != 0) return;
  *a.num_post_pad = planted(KernelFault::histogram_fold) && a.routes > kFoldSwitch ? 0 : total;
  if (planted(KernelFault::align_overrun)) a.sorted_ids[a.capacity] = a.routes;
  // Address 2^46 + 64 is far from every heap and stack, on the host and on the GPU.
  if (planted(KernelFault::wild_write)) *reinterpret_cast<int*>((u64{1} << 46) + 64) = total;  // NOLINT
}

FMOE_KERNEL(align_tuned_small, 1024, AlignArguments, a) {
  int* wave_totals = shared_memory<int>();
  int* counts = wave_totals + kAlignWaveTotals;
  if (planted(KernelFault::divergent_barrier) && thread_index() == 1) return;
  clear_shared(counts, a.bins);
  take_turn();
  int bins[kAlignRoutesPerThread];
  int ranks[kAlignRoutesPerThread];
  FMOE_UNROLL
  for (int i = 0; i < kAlignRoutesPerThread; ++i) {
    const int route = i * thread_count() + thread_index();
    bins[i] = route < a.routes ? bin_of(a, route) : -1;
  }
  // While the ids arrive. Filling every slot is coalesced, and so cheaper than finding the gaps.
  if (!planted(KernelFault::align_no_sentinel)) {
    for (int slot = thread_index(); slot < a.capacity; slot += thread_count()) a.sorted_ids[slot] = a.routes;
  }
  FMOE_UNROLL
  for (int i = 0; i < kAlignRoutesPerThread; ++i) {
    ranks[i] = bins[i] >= 0 ? shared_fetch_add(counts + bins[i], 1) : 0;
    if (planted(KernelFault::align_rank_wraps)) ranks[i] %= 256;
  }
  sync_block();
  int* offsets = counts;
  const int total =
      scan_bins(a, counts, wave_totals, [&](int bin, int offset, int) { offsets[bin] = offset; });
  publish_total(a, total);
  sync_block();
  FMOE_UNROLL
  for (int i = 0; i < kAlignRoutesPerThread; ++i) {
    if (bins[i] >= 0)
      place_route(a, i * thread_count() + thread_index(), bins[i], offsets[bins[i]] + ranks[i]);
  }
}

// Calls visit(route, bin) for the kept routes of this block's chunk.
template <typename Visit>
FMOE_DEVICE void for_routes_of_chunk(const AlignArguments& a, Visit visit) {
  const int routes = planted(KernelFault::align_loses_last_route) ? a.routes - 1 : a.routes;
  const int end = smaller((block_index() + 1) * a.chunk_routes, routes);
  for (int route = block_index() * a.chunk_routes + thread_index(); route < end; route += thread_count()) {
    const int bin = bin_of(a, route);
    if (bin >= 0) visit(route, bin);
  }
}

// Each block writes a whole row of counts, so the scratch needs no clearing.
FMOE_KERNEL(align_tuned_count, 1024, AlignArguments, a) {
  int* counts = shared_memory<int>();
  clear_shared(counts, a.bins);
  take_turn();
  for_routes_of_chunk(a, [&](int, int bin) { shared_fetch_add(counts + bin, 1); });
  sync_block();
  for (int bin = thread_index(); bin < a.bins; bin += thread_count()) {
    a.counts[block_index() * a.bins + bin] = counts[bin];
  }
}

// Every block repeats the scan, which costs less than a launch between the two.
FMOE_KERNEL(align_tuned_scatter, 1024, AlignArguments, a) {
  int* wave_totals = shared_memory<int>();
  int* totals = wave_totals + kAlignWaveTotals;
  int* cursors = totals + a.bins;
  clear_shared(totals, 2 * a.bins);
  const int slices = larger(thread_count() / a.bins, 1);
  take_turn();
  for (int i = thread_index(); i < slices * a.bins; i += thread_count()) {
    const int bin = i % a.bins;
    int total = 0;
    int earlier = 0;
    for (int chunk = i / a.bins; chunk < a.chunks; chunk += slices) {
      const int count = a.counts[chunk * a.bins + bin];
      total += count;
      earlier += chunk < block_index() ? count : 0;
    }
    shared_fetch_add(totals + bin, total);
    shared_fetch_add(cursors + bin, earlier);
  }
  sync_block();
  int* first_gaps = totals;
  publish_total(a, scan_bins(a, totals, wave_totals, [&](int bin, int offset, int count) {
                  cursors[bin] += offset;
                  first_gaps[bin] = offset + count;
                }));
  sync_block();
  for_routes_of_chunk(
      a, [&](int route, int bin) { place_route(a, route, bin, shared_fetch_add(cursors + bin, 1)); });
  for (int bin = wave_index() * block_count() + block_index(); bin < a.bins;
       bin += block_count() * wave_count()) {
    const int end = padded(a, first_gaps[bin]);
    for (int slot = first_gaps[bin] + lane_index(); slot < end; slot += kWave) a.sorted_ids[slot] = a.routes;
  }
}

}  // namespace fmoe::device
